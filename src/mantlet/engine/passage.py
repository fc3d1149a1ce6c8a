"""A whole call, from its admission to the release of its answer."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from msgspec import Struct

from mantlet.engine.engine import Engine
from mantlet.engine.holding import A_WHILE_MINUTES, ForAWhile, Pending, Verdict, can_last
from mantlet.engine.refusal import refusal
from mantlet.model import Call, Json, Refused, object_at
from mantlet.protocol import revisions
from mantlet.protocol.jsonrpc import DECISION, RpcError
from mantlet.system.background import Background
from mantlet.telemetry import Ending

APPROVAL_STATE = "mantlet-approval."
"""Starts the `requestState` of our own question. A server's is never let through in this form."""
_KEY = "mantlet-approval"
_ONCE = {"approve": {"type": "boolean", "title": "Allow this call once", "default": True}}
_A_WHILE = {
    "for_a_while": {
        "type": "boolean",
        "title": f"Also allow sending anything to the same place for {A_WHILE_MINUTES} minutes",
        "default": False,
    }
}
_ANSWERED = Ending("allow")
_TOOL_ERROR = Ending("allow", error="tool_error")
_RPC_ERROR = Ending("allow", error="rpc_error")
_FAILED = Ending("allow", error="failed")
_CANCELLED = Ending("allow", error="cancelled")
_questions = Background(expected=(RpcError, Refused))


class Person(Struct, frozen=True):
    """Whoever sits at a client that can show a form."""

    elicit: Callable[[Json], Awaitable[Json]] | None
    """Sends `elicitation/create`. A stateless client has none, and is asked by a result."""


FindPerson = Callable[[], Person | None]


async def checked(
    engine: Engine,
    call: Call,
    forward: Callable[[], Awaitable[Json]],
    person: FindPerson | None = None,
) -> Json:
    """Nothing reaches a server but inside `forward`, and nothing leaves it but from here.

    `forward` sends `call.params`, and raises `RpcError` for the server's own error.
    """
    meter, tracing = engine.telemetry.meter, engine.telemetry.tracing
    target, ending = meter.begin(call), _FAILED
    span = None if tracing is None else tracing.begin(call, target)
    code = None
    try:
        sending = forward if span is None else span.around(forward)
        result = await _through(engine, call, sending, person)
        ending = _ending_of(call, result)
        return result
    except RpcError as error:
        ending, code = _refusal_in(error.error, "data") or _RPC_ERROR, error.error.get("code")
        raise
    except asyncio.CancelledError:
        ending = _unsettled(call) if call.holds and not call.approval else _CANCELLED
        raise
    finally:
        meter.end(call, target, ending)
        if span is not None:
            span.end(ending, code)


def _ending_of(call: Call, result: Json) -> Ending:
    if result.get("isError") is True:
        return _refusal_in(result, "_meta") or _TOOL_ERROR
    return _unsettled(call) if call.holds and not call.approval else _ANSWERED


def _refusal_in(message: Json, key: str) -> Ending | None:
    """A decision here is ours, since `release` removes any that a server wrote."""
    decision = object_at(object_at(message, key), DECISION)
    return Ending(decision["outcome"], decision["rule"], "refused") if decision else None


def _unsettled(call: Call) -> Ending:
    """The person has been asked, and has not answered."""
    return Ending("hold", call.holds[0].rule)


async def _through(
    engine: Engine, call: Call, forward: Callable[[], Awaitable[Json]], find: FindPerson | None
) -> Json:
    limiter = engine.standings.limiter
    try:
        places = limiter.enter(call)
    except Exception as error:  # as a rule, too many at once
        return refusal(call, await engine.deny(call, error))
    try:
        is_answer = "requestState" in call.params and _take_answer(call, _person(engine, find))
        try:
            await engine.admit(call)
        except Pending as pending:
            if is_answer or (person := _person(engine, find)) is None:
                raise
            if question := await _admit_by_asking(engine, call, pending, person):
                return question
        try:
            result = await forward()
        except RpcError as error:
            raise RpcError(await engine.release(call, error.error, "error")) from None
        except Refused as refused:
            raise await engine.withhold(call, refused) from None
        except Exception as error:
            await engine.end(call, "failed", error)
            raise
        return await engine.release(call, result)
    except Refused as refused:
        return refusal(call, refused)
    except asyncio.CancelledError:
        await engine.end(call, "cancelled")
        raise
    finally:
        limiter.leave(places)


def _person(engine: Engine, find: FindPerson | None) -> Person | None:
    return find() if find is not None and engine.holding.approvals.elicit else None


def _take_answer(call: Call, person: Person | None) -> bool:
    """Whether the call comes back from a question of ours, whose traces are then removed."""
    state = call.params["requestState"]
    if type(state) is not str or not state.startswith(APPROVAL_STATE):
        return False
    if person is not None:
        answer = object_at(object_at(call.params, "inputResponses"), _KEY)
        call.verdict = _verdict(state.removeprefix(APPROVAL_STATE), answer)
    call.params = {
        k: v for k, v in call.params.items() if k not in ("requestState", "inputResponses")
    }
    return True


async def _admit_by_asking(
    engine: Engine, call: Call, pending: Pending, person: Person
) -> Json | None:
    """Admit a held call if the person agrees. A stateless client gets a question back."""
    fields = _ONCE | _A_WHILE if can_last(pending.approval) else _ONCE
    form = {"type": "object", "properties": fields}
    params = {"message": pending.approval.describe(), "requestedSchema": form}
    if person.elicit is None:
        if call.method not in revisions.MAY_ASK or "requestState" in call.params:
            raise pending
        asking = {_KEY: {"method": "elicitation/create", "params": params}}
        state = APPROVAL_STATE + pending.approval.id
        return {"resultType": "input_required", "inputRequests": asking, "requestState": state}
    # The client may give up on the call first. The answer then counts for its retry.
    asked = _questions.spawn(_ask(engine, call, pending, person.elicit(params)))
    try:
        is_decided = await asyncio.shield(asked)
    except Exception as error:
        raise await engine.deny(call, error) from None
    if not is_decided:
        raise pending
    call.start_again()
    await engine.admit(call)
    return None


async def _ask(engine: Engine, call: Call, pending: Pending, answer: Awaitable[Json]) -> bool:
    """Whether the person has decided."""
    with contextlib.suppress(RpcError, Refused, TimeoutError):
        async with asyncio.timeout(pending.approval.seconds_left):
            verdict = _verdict(pending.approval.id, await answer)
        if verdict is not None:
            await engine.holding.decide(call, pending.approval, verdict)
            return True
    return False


def _verdict(approval: str, answer: Json) -> Verdict | None:
    if answer.get("action") == "accept":
        content = object_at(answer, "content")
        approve = content.get("approve", True) is True
        lasts = approve and content.get("for_a_while") is True
        return (ForAWhile if lasts else Verdict)(approval, approve)
    return Verdict(approval, False) if answer.get("action") == "decline" else None
