"""Who owns which task. A server sees one credential, and would show any task to anyone."""

from collections import OrderedDict

from msgspec import Struct
from msgspec.structs import replace

from mantlet.engine.refusal import as_refusal
from mantlet.gateway.client import Client
from mantlet.gateway.methods.task_owners import TaskOwners
from mantlet.gateway.upstream.catalog import SEPARATOR
from mantlet.gateway.upstream.pool import ServerPool
from mantlet.gateway.upstream.supervisor import Server, Supervisor
from mantlet.model import Call, Json, object_at
from mantlet.protocol import jsonrpc
from mantlet.protocol.jsonrpc import RpcError
from mantlet.store import StoreError

_REMEMBERED = 10_000


class Task(Struct, frozen=True):
    supervisor: Supervisor
    client: Client
    call: Call
    """The call that started it."""


class Tasks:
    """For a task that other replicas can reach, the store alone says who owns it."""

    def __init__(self, owners: TaskOwners | None) -> None:
        self._owners = owners
        self._by_id: OrderedDict[str, list[Task]] = OrderedDict()

    async def note(self, supervisor: Supervisor, client: Client, call: Call, result: Json) -> None:
        """Remember the task that `result` announces, if it announces one."""
        announced = result if result.get("resultType") == "task" else object_at(result, "task")
        task_id = announced.get("taskId")
        if type(task_id) is not str:
            return
        started = replace(call, params={}, sent={}, resources=[])  # without what may be large
        self._remember(task_id, Task(supervisor, client, started))
        if self._owners and _travels(supervisor.server, client):
            try:
                await self._owners.put(supervisor.server, task_id, started)
            except StoreError as error:
                raise as_refusal(error) from None

    def at(self, supervisor: Supervisor, task_id: object) -> Task | None:
        return next((task for task in self._named(task_id) if task.supervisor is supervisor), None)

    async def of(self, client: Client, task_id: str, pool: ServerPool) -> Task:
        """A task that is another's looks like one that does not exist."""
        for server in pool.servers.values():
            if server.prefix and not task_id.startswith(server.prefix + SEPARATOR):
                continue
            if self._owners and _travels(server, client):
                try:
                    claim = await self._owners.claim(server, task_id, client.caller)
                except StoreError as error:
                    raise as_refusal(error) from None
                if claim is None:
                    continue
                if claim.origin is not None:
                    call = claim.origin.as_call(client.caller, server.name)
                    task = Task((await pool.open(server, client)).supervisor, client, call)
                    self._remember(task_id, task)  # for what the server says of it unasked
                    return task
            for task in self._named(task_id):
                mine = task.call.caller.id == client.caller.id and task.supervisor.server is server
                if mine and task.client.stateless == client.stateless:
                    return task
        raise RpcError.of(jsonrpc.INVALID_PARAMS, "Task not found.")

    def _remember(self, task_id: str, task: Task) -> None:
        # A server that has restarted may use an id again, and its old owner must lose it.
        others = [it for it in self._by_id.pop(task_id, []) if it.supervisor is not task.supervisor]
        self._by_id[task_id] = [task, *others]
        if len(self._by_id) > _REMEMBERED:
            self._by_id.popitem(last=False)

    def _named(self, task_id: object) -> list[Task]:
        return self._by_id.get(task_id, []) if type(task_id) is str else []


def _travels(server: Server, client: Client) -> bool:
    """A process, like a session, belongs to one replica."""
    return client.stateless and server.settings.url is not None
