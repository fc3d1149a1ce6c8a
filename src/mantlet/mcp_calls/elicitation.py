"""Asks the person at the client about a held call, with a form."""

from collections.abc import Awaitable, Callable

from msgspec import Struct
from msgspec.structs import replace

from mantlet.controls.approvals import Approval
from mantlet.controls.approvals.stage import A_WHILE_MINUTES, Verdict, can_last
from mantlet.model import Json, Request, object_at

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


class Person(Struct, frozen=True):
    """Whoever sits at a client that can show a form."""

    elicit: Callable[[Json], Awaitable[Json]] | None
    """Sends `elicitation/create`. A stateless client has none, and is asked by a result."""


def form(approval: Approval, advice: str = "") -> Json:
    """The parameters of `elicitation/create`."""
    fields = _ONCE | _A_WHILE if can_last(approval) else _ONCE
    return {
        "message": approval.describe(advice=advice),
        "requestedSchema": {"type": "object", "properties": fields},
    }


def question(approval: Approval, advice: str = "") -> Json:
    """The result that asks a stateless client, which then repeats the call with the answer."""
    asking = {_KEY: {"method": "elicitation/create", "params": form(approval, advice)}}
    state = APPROVAL_STATE + approval.id
    return {"resultType": "input_required", "inputRequests": asking, "requestState": state}


def is_answer(request: Request) -> bool:
    """Whether the request comes back from a `question`."""
    state = request.params.get("requestState")
    return type(state) is str and state.startswith(APPROVAL_STATE)


def take_answer(request: Request) -> tuple[Request, Verdict | None]:
    """The request without any trace of our question, and the answer that it has brought."""
    params = dict(request.params)
    approval = params.pop("requestState").removeprefix(APPROVAL_STATE)
    answer = object_at(object_at(params, "inputResponses"), _KEY)
    params.pop("inputResponses", None)
    return replace(request, params=params), verdict_of(approval, answer)


def verdict_of(approval: str, answer: Json) -> Verdict | None:
    """What a filled-in form says. A form that was dismissed says nothing."""
    if answer.get("action") == "accept":
        content = object_at(answer, "content")
        approve = content.get("approve", True) is True
        return Verdict(approval, approve, approve and content.get("for_a_while") is True)
    return Verdict(approval, False) if answer.get("action") == "decline" else None
