"""What became of a held call. The log has the steps, and the ledger knows what still stands."""

import re
from collections.abc import AsyncIterator
from datetime import datetime
from functools import partial
from typing import Literal, NamedTuple

from mantlet.admin.callers import suspended_among
from mantlet.admin.console.state import Opened
from mantlet.audit import checkpoints, ids
from mantlet.audit.callers import CALLER_HASH
from mantlet.audit.stored import StoredEntry, holds, in_json, records, spans_in
from mantlet.controls.approvals import Approval, ApprovalLedger
from mantlet.model import Json, Refused, object_at
from mantlet.store import Store
from mantlet.system.text import utc_time

Fate = Literal["waiting", "approved", "used", "denied", "revoked", "expired", "unused"]
"""`expired` was never decided. `unused` was approved, and was not repeated in time."""


class HoldHistory(NamedTuple):
    """One hold, however often its call was tried."""

    id: str
    fate: Fate
    held: StoredEntry | None
    """The first try, unless it has been pruned."""
    answers: list[Json]
    """The records of what people decided, oldest first."""
    passed: StoredEntry | None
    is_suspended: bool
    """Whether the hold still stands, but its caller's calls are all refused."""


async def history_of(opened: Opened, decision: Json) -> HoldHistory | None:
    """For a call that was held, or that passed with an approval."""
    id = decision.get("id" if decision.get("outcome") == "hold" else "approval")
    if type(id) is not str:
        return None
    standing = await _standing(opened.approvals.ledger, id) if _is_plain(id) else None
    found = await _by_time(ids.mentions(opened.store, id))
    held = _first(found, event="decision", outcome="hold", id=id)
    passed = _first(found, event="decision", outcome="allow", approval=id)
    answers = [one.entry for one in found if _has(one.entry, event="approval", id=id)]
    statuses = [answer.get("status") for answer in answers]
    if not passed and (lasting := [answer for answer in answers if "for_seconds" in answer]):
        passed = await _repeated(opened.store, decision, lasting[0])

    fate: Fate = "expired"
    if passed:
        fate = "used"
    elif "denied" in statuses:
        fate = "denied"
    elif "revoked" in statuses:
        fate = "revoked"
    elif "approved" in statuses:
        fate = "approved" if standing else "unused"
    elif standing:
        fate = "waiting"
    callers = [standing.caller] if standing and fate in ("waiting", "approved") else []
    is_suspended = bool(await suspended_among(opened.store, callers))
    return HoldHistory(id, fate, held, answers, passed, is_suspended)


async def _standing(ledger: ApprovalLedger, id: str) -> Approval | None:
    """An approval of a destination outlasts that of its call."""
    try:
        return await ledger.find(id)
    except Refused:
        return next((approval for approval in await ledger.lasting() if approval.id == id), None)


async def _repeated(store: Store, held: Json, answer: Json) -> StoredEntry | None:
    """Once its destination is approved, the same call passes without naming an approval."""
    try:
        since = str(answer["time"])
        until = utc_time(datetime.fromisoformat(since).timestamp() + answer["for_seconds"])
    except (KeyError, TypeError, ValueError, OverflowError):  # the record is damaged
        return None
    same = {key: held.get(key) for key in ("digest", "server", "tool", CALLER_HASH)}
    who = {key: object_at(held, "caller").get(key) for key in ("subject", "client")}
    later = [
        one
        for one in await _by_time(_with_digest(store, str(held.get("digest")), since, until))
        if since <= str(one.entry.get("time")) <= until
        and _has(object_at(one.entry, "caller"), **who)
    ]
    # Another hold of the same call means that this approval had ended by then.
    tries = [one for one in later if _has(one.entry, event="decision", **same)]
    return _first(tries[:1], outcome="allow", approval=None)


async def _by_time(found: AsyncIterator[StoredEntry]) -> list[StoredEntry]:
    return sorted([one async for one in found], key=lambda one: str(one.entry.get("time")))


async def _with_digest(
    store: Store, digest: str, since: str, until: str
) -> AsyncIterator[StoredEntry]:
    for whole in await spans_in(store):
        span = await store.read(partial(checkpoints.around, span=whole, since=since, until=until))
        async for found in records(store, span, holds(in_json(digest)), backwards=False):
            yield found


def _is_plain(word: str) -> bool:
    return bool(re.fullmatch(r"[\w:-]+", word))


def _has(record: Json, **fields: object) -> bool:
    return all(record.get(key) == value for key, value in fields.items())


def _first(found: list[StoredEntry], **fields: object) -> StoredEntry | None:
    return next((one for one in found if _has(one.entry, **fields)), None)
