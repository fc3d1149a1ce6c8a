"""Among several servers, a task's id starts with its server's name, as a tool's does."""

from collections.abc import Callable

from mantlet.gateway.upstream.catalog import SEPARATOR
from mantlet.gateway.upstream.link import LinkFactory, Receiver
from mantlet.model import Admission, Caller, Json, object_at, objects_at
from mantlet.protocol import revisions
from mantlet.protocol.jsonrpc import Id, Message, Notification, Response, RpcRequest, with_meta

Rename = Callable[[str], str]


class PrefixedTasks:
    """Stands between a link and its receiver, so that nothing above sees the server's own ids."""

    def __init__(
        self, receiver: Receiver, *, connect: LinkFactory, prefix: Callable[[], str | None]
    ) -> None:
        """`prefix` is asked each time, since a reload may leave a server alone or among others."""
        self._receiver = receiver
        self._prefix = prefix
        self.failed, self.lost = receiver.failed, receiver.lost
        self._link = link = connect(self)
        self.cancel, self.opened, self.close = link.cancel, link.opened, link.close

    @property
    def caller(self) -> Caller | None:
        return self._receiver.caller

    def send(self, message: Message, call: Admission | None = None) -> None:
        if name := self._prefix():
            message = _renamed(message, lambda task_id: task_id.removeprefix(name + SEPARATOR))
        self._link.send(message, call)

    def received(self, message: Message, related: Id | None = None) -> None:
        if name := self._prefix():
            message = _renamed(message, (name + SEPARATOR).__add__)
        self._receiver.received(message, related)


def _renamed(message: Message, rename: Rename) -> Message:
    if isinstance(message, Response):
        if message.result is None:
            return message
        is_task = "status" in message.result
        return Response(message.id, _within(message.result, rename, is_task=is_task))
    params = _within(message.params, rename, is_task="tasks" in message.method.split("/"))
    if isinstance(message, RpcRequest):
        return RpcRequest(message.id, message.method, params)
    return Notification(message.method, params)


def _within(body: Json, rename: Rename, *, is_task: bool) -> Json:
    def task(holder: Json) -> Json:
        task_id = holder.get("taskId")
        return {**holder, "taskId": rename(task_id)} if type(task_id) is str else holder

    if is_task:
        body = task(body)
    if nested := object_at(body, "task"):
        body = {**body, "task": task(nested)}
    if listed := objects_at(body, "tasks"):
        body = {**body, "tasks": [task(item) for item in listed]}
    if related := object_at(body.get("_meta", {}), revisions.RELATED_TASK):
        body = with_meta(body, {revisions.RELATED_TASK: task(related)})
    wanted = object_at(body, "notifications")
    if type(wanted.get("taskIds")) is list:
        renamed = [rename(str(task_id)) for task_id in wanted["taskIds"]]
        body = {**body, "notifications": {**wanted, "taskIds": renamed}}
    return body
