"""One admitted call's dealings with its server, up to the answer."""

import asyncio
import contextlib
import os
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from decimal import Decimal
from typing import Any

from mantlet.engine import Engine
from mantlet.gateway.client import ClientChannel, McpClient, cannot_answer
from mantlet.gateway.upstream.link import Crashed, NotSignedIn, ServerFailure, SessionEnded
from mantlet.gateway.upstream.supervisor import Upstream
from mantlet.mcp_calls import release_interim
from mantlet.model import Admission, Json, Refused, object_at
from mantlet.protocol import jsonrpc, revisions
from mantlet.protocol.jsonrpc import Notification, Response, RpcError, RpcRequest

Ask = Callable[[str, Json], Awaitable[Response]]

_MAX_ROUNDS = 32
_POLL_MS = 10, 1000, 30_000
"""The shortest, the default and the longest pause between two looks at a task."""


class UpstreamCall:
    """Forwards one call, and translates where client and server differ in generation."""

    __slots__ = ("_call", "_channel", "_client", "_connection", "_engine", "_timeout")

    def __init__(
        self, engine: Engine, upstream: Upstream, call: Admission, channel: ClientChannel
    ) -> None:
        self._engine = engine
        self._connection = upstream.connection
        self._timeout = upstream.server.timeout
        self._call = call
        self._channel = channel
        self._client = channel.client

    def run(self) -> Awaitable[Json]:
        """The server's answer, not yet released, in a form that the client's generation has."""
        if self._connection.stateless and not self._client.stateless:
            return self._for_handshake_client()
        if self._client.stateless and not self._connection.stateless:
            return self._for_stateless_client()
        return self._request(self._call.request.method, self._call.request.params)

    # A stateless client and a handshake server. A `SuspendedCall` carries the server's questions.

    async def _for_stateless_client(self) -> Json:
        call = self._call.request
        params = {k: v for k, v in call.params.items() if k not in ("task", "inputResponses")}
        if object_at(call.definition or {}, "execution").get("taskSupport") != "required":
            return await self._request(call.method, params)
        # This client cannot ask for a task, so we ask for one and wait for it.
        result = await self._request(call.method, {**params, "task": {}})
        task = {"taskId": object_at(result, "task").get("taskId")}
        if task["taskId"] is None:
            return result
        try:
            return await self._request("tasks/result", task)
        except (SessionEnded, NotSignedIn) as failure:  # either would have the call made again
            raise ServerFailure(call.server, f"began the task, but then {failure.cause}") from None
        except (asyncio.CancelledError, ServerFailure):
            self._connection.request_unheeded("tasks/cancel", task)
            raise

    # A handshake client and a stateless server: we retry and poll in the client's place.

    async def _for_handshake_client(self) -> Json:
        try:
            return await self._rounds(())
        except RpcError as error:
            wanted = object_at(object_at(error.error, "data"), "requiredCapabilities")
            needs_task = revisions.TASKS_EXTENSION in object_at(wanted, "extensions")
            if error.code != jsonrpc.MISSING_CAPABILITY or not needs_task:
                raise
        return await self._rounds([revisions.TASKS_EXTENSION])

    async def _rounds(self, extensions: Sequence[str]) -> Json:
        first = {key: value for key, value in self._call.request.params.items() if key != "task"}
        params = first
        for _ in range(_MAX_ROUNDS):
            try:
                result = await self._request(self._call.request.method, params, extensions)
            except NotSignedIn as failure:
                if params is first:
                    raise
                cause = f"began the call, but then {failure.cause}"  # so it is not made again
                raise ServerFailure(failure.server, cause) from None
            if result.get("resultType") == "task":
                return await self._wait_for(result)
            if result.get("resultType") in (None, "complete"):
                return result
            if result["resultType"] != "input_required":  # the client would take it for complete
                raise ServerFailure(self._call.request.server, "gave an unknown resultType")
            params = dict(first)
            if questions := object_at(result, "inputRequests"):
                params["inputResponses"] = await self._collect(questions)
            else:  # the server only wants time
                await asyncio.sleep(0.25)
            if result.get("requestState") is not None:
                params["requestState"] = result["requestState"]
        raise ServerFailure(
            self._call.request.server, f"asked for input more than {_MAX_ROUNDS} times"
        )

    async def _wait_for(self, task: Json) -> Json:
        about, tasks = {"taskId": task.get("taskId")}, [revisions.TASKS_EXTENSION]
        answered: set[str] = set()
        try:
            while True:
                task = await self._request("tasks/get", about, tasks)
                if task.get("status") not in ("working", "input_required"):
                    break
                asked = object_at(task, "inputRequests")
                if questions := {key: asked[key] for key in asked if key not in answered}:
                    answered.update(questions)
                    update = {**about, "inputResponses": await self._collect(questions)}
                    await self._request("tasks/update", update, tasks)
                await asyncio.sleep(_pause(task))
        except NotSignedIn as failure:  # which would have the call made again
            raise ServerFailure(
                failure.server, f"began the task, but then {failure.cause}"
            ) from None
        except (asyncio.CancelledError, Refused, RpcError):
            self._connection.request_unheeded("tasks/cancel", about, tasks)
            raise
        if task.get("status") == "completed":
            return object_at(task, "result")
        if type(object_at(task, "error").get("code")) is int:
            raise RpcError(task["error"])
        raise ServerFailure(self._call.request.server, "ended the task without a result")

    async def _collect(self, questions: Json) -> Json:
        answers = {}
        for key in questions:
            question = object_at(questions, key)
            method, params = str(question.get("method")), object_at(question, "params")
            if method not in revisions.INPUT_CAPABILITY:
                raise cannot_answer(method[:64])
            if params.get("mode") == "url":
                params = {"elicitationId": os.urandom(8).hex(), **params}
            answers[key] = (await self._ask(method, params)).unwrap()
        return answers

    # Any pairing.

    async def _request(self, method: str, params: Json, extensions: Sequence[str] = ()) -> Json:
        connection = self._connection
        pending = connection.start(method, params, self._call, self._client, extensions=extensions)
        questions: list[asyncio.Task[None]] = []
        reason = ""
        try:
            while not isinstance(event := await pending.next(self._timeout), Response):
                if isinstance(event, Notification):
                    await self._tell(event)
                elif isinstance(event, RpcRequest):
                    questions.append(connection.reply(event, self._ask(event.method, event.params)))
                elif not await self._may_be_silent(method, params, questions):
                    raise connection.silent(self._timeout)
        except BaseException as error:
            if isinstance(error, asyncio.CancelledError) and error.args:
                reason = str(error.args[0])
            # A session can still answer, and the question may be that of a call beside this one.
            for question in questions if self._client.stateless else ():
                question.cancel()
            if isinstance(error, Crashed) and connection.is_private:  # else it may be another's
                raise await self._with_last_output(error) from None
            raise
        finally:
            connection.finish(pending, reason)
        result = event.unwrap()
        if not connection.stateless:
            result.pop("resultType", None)  # it has no meaning there, and must not gain one
        return result

    async def _with_last_output(self, crash: Crashed) -> ServerFailure:
        try:
            shown = await release_interim(self._engine, self._call, {"data": crash.last_output})
        except Refused:
            return crash
        return ServerFailure(self._call.request.server, f"{crash.cause}{shown['data']}")

    async def _may_be_silent(
        self, method: str, params: Json, questions: list[asyncio.Task[None]]
    ) -> bool:
        """A person may take any time to answer, and so may a task that says it is at work."""
        if not all(question.done() for question in questions):
            return True
        if method != "tasks/result":
            return False
        task = await self._connection.request(
            "tasks/get", {"taskId": params.get("taskId")}, self._timeout
        )
        return task.get("status") in ("working", "input_required")

    async def _tell(self, notification: Notification) -> None:
        method, params = notification.method, notification.params
        if method == "notifications/message" and not self._client.wants_log(params.get("level")):
            return
        with contextlib.suppress(Refused):  # it is withheld, and the call goes on
            self._channel.notify(method, await release_interim(self._engine, self._call, params))

    def _ask(self, method: str, params: Json) -> Coroutine[Any, Any, Response]:
        return ask_client(self._engine, self._call, self._client, self._channel.ask, method, params)


async def ask_client(
    engine: Engine, call: Admission, client: McpClient, ask: Ask, method: str, params: Json
) -> Response:
    """Put a server's question to a client. The engine checks the question and its answer."""
    if not client.can_answer(method, params):
        raise cannot_answer(method)
    try:
        answer = await ask(method, await release_interim(engine, call, params))
        if answer.result is not None:
            answer.result = await engine.admit_input(call, answer.result)
    except Refused as refused:
        raise RpcError.refusing(refused) from None
    return answer


def _pause(task: Json) -> float:
    shortest, default, longest = _POLL_MS
    asked = task.get("pollIntervalMs")
    wanted = float(asked) if isinstance(asked, int | Decimal) and asked < longest else default
    return max(shortest, wanted) / 1000
