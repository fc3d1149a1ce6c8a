"""A refused call, as the state remembers it."""

import re
from typing import Any

import msgspec
from msgspec import Struct

from mantlet.admin.explain.past import explain_entry
from mantlet.audit import AuditLog
from mantlet.config.sandbox import TierName
from mantlet.config.settings import Settings
from mantlet.controls.approvals import ApprovalLedger
from mantlet.dlp.tokens import PLACEHOLDER
from mantlet.dlp.walk import walk
from mantlet.model import Caller, Finding, Json, Refused, SetupError, object_at
from mantlet.store import Store

HIDDEN = "mantlet-hidden"
"""Stands for a token, and for a value that the log has masked."""
_APPROVAL = re.compile(r"`mantlet approvals approve ([0-9a-f]+)`, and then repeat exactly")


class Origin(Struct, frozen=True):
    """What `ServerRules.origin` has put in the record."""

    config: str | None = None
    profile: str | None = None
    infer: bool | None = None
    own_name: str | None = None
    roots: tuple[str, ...] = ()
    cwd: str | None = None
    egress: tuple[str, ...] | None = None
    sandbox: TierName | None = None
    pins: str | None = None


class RecordedCall(Struct, frozen=True, kw_only=True):
    """All that is needed to judge a call again."""

    id: str
    caller: Caller
    server: str
    method: str
    name: str
    arguments: Json
    logged_arguments: Json
    """With their tokens and masks."""
    is_whole: bool
    """Whether `arguments` are those that were sent."""
    labels: frozenset[str]
    signals: frozenset[str]
    refusal: Finding | None
    was_held: bool
    is_late: bool
    """It was refused by what the server did or answered, and not by what the call asked."""
    approval: str
    """The id of its approval, if it still waits for one."""
    origin: Origin | None

    @property
    def is_hook(self) -> bool:
        """Whether it is a call of a coding agent's own tool."""
        return self.method == "hook"


async def recorded_call(store: Store, entry: Json) -> RecordedCall:
    """`entry` is a decision with its result, as the log's readers join them."""
    told, audit = explain_entry(entry, None), await AuditLog.open(store)
    origin = entry.get("origin", object_at(entry, "result").get("origin"))
    who = told.caller
    try:
        known = msgspec.convert(origin, Origin | None)
        caller = msgspec.convert({**who, "id": f"allow:{who.get('subject')}"}, Caller)
    except msgspec.ValidationError:
        raise SetupError("that decision's record is damaged. Run `mantlet audit verify`.") from None
    logged = object_at(entry, "arguments")
    arguments = walk({"arguments": logged}, _without_tokens)["arguments"]
    is_whole = audit.digest(arguments) == entry.get("digest") or "arguments" not in entry

    # While a call waits, its approval has the values that the log has masked.
    approval = "".join(_APPROVAL.findall(told.message or "")[-1:])
    try:
        held = await ApprovalLedger(store, audit, Settings()).find(approval) if approval else None
    except Refused:
        held = None
    if held and held.details and "uri" not in held.details.arguments.keys() - logged.keys():
        arguments, is_whole = held.details.arguments, True
    return RecordedCall(
        id=told.id or "",
        caller=caller,
        server=told.server,
        method=told.method,
        name=told.name,
        arguments=arguments,
        logged_arguments=logged,
        is_whole=is_whole,
        labels=frozenset(told.labels),
        signals=frozenset(told.signals),
        refusal=Finding(told.rule, told.message or "", told.detail or "") if told.rule else None,
        was_held=told.outcome == "hold",
        is_late=told.outcome == "allow" or told.method == "egress",
        approval=approval if held and held.status == "pending" else "",
        origin=known,
    )


def _without_tokens(value: Any, field: str) -> Any:
    return PLACEHOLDER.sub(HIDDEN, value) if type(value) is str else value
