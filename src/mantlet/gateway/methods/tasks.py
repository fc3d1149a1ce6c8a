"""Who owns which task. A server sees one credential, and would show any task to anyone."""

import hashlib
from collections import OrderedDict

from msgspec import Struct

from mantlet.engine.admissions import Admissions, without_arguments
from mantlet.engine.refusal import as_refusal
from mantlet.gateway.client import McpClient
from mantlet.gateway.upstream.catalog import SEPARATOR
from mantlet.gateway.upstream.pool import ServerPool
from mantlet.gateway.upstream.supervisor import Server, Supervisor
from mantlet.model import Admission, Json, object_at
from mantlet.protocol import jsonrpc, strict
from mantlet.protocol.jsonrpc import RpcError
from mantlet.store import StoreError

_REMEMBERED = 10_000


class Task(Struct, frozen=True):
    """A call that goes on at its server in the background."""

    supervisor: Supervisor
    client: McpClient
    call: Admission
    """The call that started it."""

    @property
    def owner(self) -> str:
        """The id of the caller that started it."""
        return self.call.request.caller.id


class Tasks:
    """For a task that other replicas can reach, the store alone says who owns it."""

    def __init__(self, shared: Admissions | None) -> None:
        self._shared = shared
        self._by_id: OrderedDict[str, list[Task]] = OrderedDict()

    async def note(
        self, supervisor: Supervisor, client: McpClient, call: Admission, result: Json
    ) -> None:
        """Remember the task that `result` announces, if it announces one."""
        announced = result if result.get("resultType") == "task" else object_at(result, "task")
        task_id = announced.get("taskId")
        if type(task_id) is not str:
            return
        started = without_arguments(call)
        self._remember(task_id, Task(supervisor, client, started))
        if self._shared and _travels(supervisor.server, client):
            try:
                await self._shared.keep(_key(supervisor.server, task_id), started)
            except StoreError as error:
                raise as_refusal(error) from None

    def at(self, supervisor: Supervisor, task_id: object) -> Task | None:
        return next((task for task in self._named(task_id) if task.supervisor is supervisor), None)

    async def of(self, client: McpClient, task_id: str, pool: ServerPool) -> Task:
        """A task that is another's looks like one that does not exist."""
        for server in pool.servers.values():
            if server.prefix and not task_id.startswith(server.prefix + SEPARATOR):
                continue
            if self._shared and _travels(server, client):
                try:
                    is_owner, call = await self._shared.find(
                        _key(server, task_id), client.caller, server.name
                    )
                except StoreError as error:
                    raise as_refusal(error) from None
                if not is_owner:
                    continue
                if call is not None:
                    task = Task((await pool.open(server, client)).supervisor, client, call)
                    self._remember(task_id, task)  # for what the server says of it unasked
                    return task
            for task in self._named(task_id):
                mine = task.owner == client.caller.id and task.supervisor.server is server
                if mine and task.client.stateless == client.stateless:
                    return task
        raise RpcError.of(jsonrpc.INVALID_PARAMS, "Task not found.")

    def _remember(self, task_id: str, task: Task) -> None:
        # A server that has restarted may use an id again, and its old owner must lose it.
        others = [
            old for old in self._by_id.pop(task_id, []) if old.supervisor is not task.supervisor
        ]
        self._by_id[task_id] = [task, *others]
        if len(self._by_id) > _REMEMBERED:
            self._by_id.popitem(last=False)

    def _named(self, task_id: object) -> list[Task]:
        return self._by_id.get(task_id, []) if type(task_id) is str else []


def _travels(server: Server, client: McpClient) -> bool:
    """A process, like a session, belongs to one replica."""
    return client.stateless and server.settings.url is not None


def _key(server: Server, task_id: str) -> str:
    """Configs that share a state may give one name to different servers."""
    return hashlib.sha256(strict.dumps([server.name, server.settings.url, task_id])).hexdigest()
