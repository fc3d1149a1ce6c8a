"""Who owns which task. A server sees one credential, and would show any task to anyone."""

from collections import OrderedDict

from msgspec import Struct
from msgspec.structs import replace

from mantlet.model import Call, Caller, Json
from mantlet.relay.client import Client
from mantlet.relay.slot import Slot
from mantlet.wire import jsonrpc
from mantlet.wire.jsonrpc import RpcError, object_at

_REMEMBERED = 10_000


class Task(Struct, frozen=True):
    slot: Slot
    client: Client
    call: Call
    """The call that started it."""


class Tasks:
    def __init__(self) -> None:
        self._by_id: OrderedDict[str, list[Task]] = OrderedDict()

    def note(self, slot: Slot, client: Client, call: Call, result: Json) -> None:
        """Remember the task that `result` announces, if it announces one."""
        announced = result if result.get("resultType") == "task" else object_at(result, "task")
        task_id = announced.get("taskId")
        if type(task_id) is not str:
            return
        # A server that has restarted may use an id again, and its old owner must lose it.
        others = [task for task in self._by_id.pop(task_id, []) if task.slot is not slot]
        started = replace(call, params={}, sent={}, resources=[])  # without what may be large
        self._by_id[task_id] = [Task(slot, client, started), *others]
        if len(self._by_id) > _REMEMBERED:
            self._by_id.popitem(last=False)

    def at(self, slot: Slot, task_id: object) -> Task | None:
        return next((task for task in self._named(task_id) if task.slot is slot), None)

    def of(self, caller: Caller, client: Client, task_id: object) -> Task:
        """A task that is another's looks like one that does not exist."""
        for task in self._named(task_id):
            if task.call.caller.id == caller.id and task.client.stateless == client.stateless:
                return task
        raise RpcError.of(jsonrpc.INVALID_PARAMS, "Task not found.")

    def _named(self, task_id: object) -> list[Task]:
        return self._by_id.get(task_id, []) if type(task_id) is str else []
