"""A whole MCP call, from its admission to the release of its answer."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import Literal

from msgspec.structs import replace

from mantlet.controls.approvals.stage import Pending
from mantlet.engine import Engine
from mantlet.mcp_calls import elicitation
from mantlet.mcp_calls.elicitation import Person
from mantlet.mcp_calls.results import refusal, result_of
from mantlet.model import Admission, Json, Refused, Request, object_at
from mantlet.protocol import revisions
from mantlet.protocol.jsonrpc import DECISION, RpcError
from mantlet.system.background import Background
from mantlet.telemetry import Ending

Forward = Callable[[Admission], Awaitable[Json]]
"""Sends `admission.request` to its server. It raises `RpcError` for the server's own error."""
FindPerson = Callable[[], Person | None]

_ANSWERED = Ending("allow")
_TOOL_ERROR = Ending("allow", error="tool_error")
_RPC_ERROR = Ending("allow", error="rpc_error")
_FAILED = Ending("allow", error="failed")
_CANCELLED = Ending("allow", error="cancelled")
_questions = Background(expected=(RpcError, Refused))


async def run_call(
    engine: Engine, request: Request, forward: Forward, find_person: FindPerson | None = None
) -> Json:
    """Nothing reaches a server but inside `forward`, and nothing leaves it but from here."""
    meter, tracing = engine.telemetry.meter, engine.telemetry.tracing
    target, ending, code = meter.begin(request), _FAILED, None
    span = None if tracing is None else tracing.begin(request, target)
    call = _Call(engine, request, find_person if engine.may_ask_at_client else None)
    try:
        result = await call.run(forward if span is None else span.around(forward))
        if result.get("isError") is True:
            ending = _refusal_in(result, "_meta") or _TOOL_ERROR
        else:
            ending = call.waiting or _ANSWERED
        return result
    except RpcError as error:
        ending, code = _refusal_in(error.error, "data") or _RPC_ERROR, error.error.get("code")
        raise
    except asyncio.CancelledError:
        ending = call.waiting or _CANCELLED
        raise
    finally:
        meter.end(request, target, ending)
        if span is not None:
            span.end(ending, code)


def _refusal_in(message: Json, key: str) -> Ending | None:
    """A decision here is ours, since any that a server wrote has been removed."""
    decision = object_at(object_at(message, key), DECISION)
    return Ending(decision["outcome"], decision["rule"], "refused") if decision else None


class _Call:
    __slots__ = ("_engine", "_find_person", "_request", "waiting")

    def __init__(self, engine: Engine, request: Request, find_person: FindPerson | None) -> None:
        self._engine = engine
        self._request = request
        self._find_person = find_person
        self.waiting: Ending | None = None
        """Set while a person has been asked, and has not answered."""

    async def run(self, forward: Forward) -> Json:
        engine, admission = self._engine, None
        try:
            places = engine.enter(self._request)
        except Exception as error:  # as a rule, too many at once
            return self._refusal(self._request, await engine.reject(self._request, error))
        try:
            if not isinstance(admitted := await self._admit(), Admission):
                return admitted
            admission = admitted
            try:
                message = await forward(admission)
            except RpcError as error:
                raise RpcError(await self._release(admission, error.error, "error")) from None
            except Refused as refused:
                raise await engine.withhold(admission, refused) from None
            except Exception as error:
                await engine.end(admission, "failed", error)
                raise
            return await self._release(admission, message, "result")
        except Pending as pending:
            # Also after a dismissed form: a client with no screen dismisses every one.
            engine.desktop.tell_of_hold(self._request, pending)
            return self._refusal(replace(self._request, id=pending.approval.id), pending)
        except Refused as refused:
            return self._refusal(self._request, refused)
        except asyncio.CancelledError:
            if admission is not None:
                await engine.end(admission, "cancelled")
            raise
        finally:
            engine.leave(places)

    def _refusal(self, request: Request, refused: Refused) -> Json:
        return refusal(request, self._engine.contact.refusal(request.caller, refused))

    async def _release(
        self, admission: Admission, message: Json, part: Literal["result", "error"]
    ) -> Json:
        try:
            result = result_of(admission.request, message, part)
        except Exception as error:
            raise await self._engine.withhold(admission, error) from None
        return await self._engine.release(admission, result)

    async def _admit(self) -> Admission | Json:
        """Admit the call, or a held one if the person agrees. A stateless client is asked back."""
        request = self._request
        if "requestState" in request.params and elicitation.is_answer(request):
            self._request, verdict = elicitation.take_answer(request)
            verdict = verdict if self._person() else None
            return await self._engine.admit(self._request, verdict, is_repeat=True)
        try:
            return await self._engine.admit(request)
        except Pending as held:
            if held.approval.teams or (person := self._person()) is None:
                raise
            pending = held
        self._request = request = replace(request, id=pending.approval.id)
        self.waiting = Ending("hold", pending.rule)
        advice = self._engine.contact.advice(request.caller)
        if person.elicit is None:
            if request.method not in revisions.MAY_ASK or "requestState" in request.params:
                raise pending
            return elicitation.question(pending.approval, advice)
        # The client may give up on the call first. The answer then counts for its retry.
        asked = _questions.spawn(
            self._ask(pending, person.elicit(elicitation.form(pending.approval, advice)))
        )
        try:
            is_decided = await asyncio.shield(asked)
        except Exception as error:
            raise await self._engine.reject(request, error) from None
        if not is_decided:
            raise pending
        self.waiting = None
        return await self._engine.admit(request)

    async def _ask(self, pending: Pending, answer: Awaitable[Json]) -> bool:
        """Whether the person has decided."""
        with contextlib.suppress(RpcError, Refused, TimeoutError):
            async with asyncio.timeout(pending.approval.seconds_left):
                verdict = elicitation.verdict_of(pending.approval.id, await answer)
            if verdict is not None:
                await self._engine.take_verdict(self._request, pending, verdict)
                return True
        return False

    def _person(self) -> Person | None:
        return None if self._find_person is None else self._find_person()
