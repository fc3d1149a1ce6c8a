"""Asks the person at the client about a held call, with a form."""

from collections.abc import Awaitable, Callable

from msgspec import Struct
from msgspec.structs import replace

from mantlet.controls.approvals import Approval
from mantlet.controls.approvals.headline import headline
from mantlet.controls.approvals.stage import A_WHILE_MINUTES, Verdict, can_last
from mantlet.model import Json, Request, object_at

APPROVAL_STATE = "mantlet-approval."
"""Starts the `requestState` of our own question. A server's is never let through in this form."""
_KEY = "mantlet-approval"
# Both are preset to no, since Codex would otherwise start on "True". Claude Code cuts a title
# at about 45 characters.
_ONCE = {"approve": {"type": "boolean", "title": "Allow this call once", "default": False}}
_A_WHILE = {
    "for_a_while": {
        "type": "boolean",
        "title": f"Also allow sending there for {A_WHILE_MINUTES} minutes",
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
    first = [*headline(approval.details), ""] if approval.details else []
    return {
        "message": "\n".join([*first, approval.describe(advice=advice)]),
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
    """What a filled-in form says. One that was dismissed, or sent back empty, says nothing."""
    if answer.get("action") != "accept":
        return Verdict(approval, False) if answer.get("action") == "decline" else None
    if "content" not in answer:  # a program's plain yes: a client that shows the form sends it back
        return Verdict(approval, True)
    content = object_at(answer, "content")
    lasts = content.get("for_a_while") is True
    if "approve" not in content and not lasts:
        return None
    approve = content.get("approve", True) is True
    return Verdict(approval, approve, approve and lasts)
