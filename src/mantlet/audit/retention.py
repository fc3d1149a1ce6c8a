"""Removes old records, so that what is left still verifies.

A chain is cut just before one of its checkpoints. The cut is signed first and made afterwards,
oldest records first, so the log verifies wherever this is interrupted.
"""

import asyncio
import logging
from datetime import UTC, datetime, timedelta
from functools import partial

from msgspec import Struct

from mantlet.audit import checkpoints, feed, ids
from mantlet.audit.record import CHECKPOINT, Head, heads_in
from mantlet.audit.signing import Signer, signed_by
from mantlet.audit.stored import line_of
from mantlet.audit.verify import Tampered, parse
from mantlet.model import Json
from mantlet.store import Store, StoreError, Transaction, notes
from mantlet.system.clock import Clock, boot, wall

log = logging.getLogger("mantlet")

_BATCH = 200
_PAUSE_SECONDS = 0.005  # lets calls, and other processes, have the lock between batches
_FIRST = "SELECT MIN(seq) FROM audit WHERE chain = ?"
_STATEMENTS = """SELECT c.chain, c.seq, a.record FROM audit_checkpoints c
JOIN audit a ON a.chain = c.chain AND a.seq = c.seq WHERE c.prunes = 1 ORDER BY c.chain, c.seq"""
_REPEATED = "UPDATE audit_checkpoints SET prunes = 0 WHERE chain = ? AND seq = ?"
_FIRST_YOUNG = "SELECT MIN(seq) FROM audit_checkpoints WHERE chain = ? AND time > ? AND time <= ?"
_AGEING = "audit.ageing.1"
_BELIEVED_SECONDS = 7200
_BELIEVED_PART = 0.1
"""A gap across a restart is believed up to this part of the retention, or the seconds above."""
_DOUBTS = 32


class _Ageing(Struct):
    clock: Clock
    doubts: list[tuple[float, float]] = []
    """Time that may not have passed: when all before it is old even without it, and how much."""


def old_before(tx: Transaction, age: timedelta) -> datetime:
    """The time up to which records are surely `age` old. A leap of the clock ages nothing."""
    seconds = age.total_seconds()
    ageing = notes.read(tx, _AGEING, _Ageing) or _Ageing(Clock(_last_signed(tx)))
    clock = ageing.clock
    then, is_measured = clock.at, boot() in clock.starts
    leap = moved = jump.restrictions if (jump := clock.read()) else 0
    believed = max(_BELIEVED_SECONDS, seconds * _BELIEVED_PART)
    if then and not is_measured and clock.at - then > believed:
        leap = clock.at - then
    # Only a measured jump puts earlier doubts off, or time switched off would never count.
    doubts = [(until + moved, size) for until, size in ageing.doubts if until + moved > clock.at]
    if leap > 0:
        log.warning(
            "%.1f days by the clock may not have passed, so audit records are kept that much "
            "longer for now. `mantlet audit prune --before` prunes at once.",
            leap / 86400,
        )
        merged = doubts.pop()[1] if len(doubts) >= _DOUBTS else 0
        doubts.append((clock.at + seconds, leap + merged))
    notes.write(tx, _AGEING, _Ageing(clock, doubts))
    return datetime.fromtimestamp(max(0, clock.at - seconds - sum(size for _, size in doubts)), UTC)


def _last_signed(tx: Transaction) -> float:
    [(time,)] = tx.execute("SELECT MAX(time) FROM audit_checkpoints")
    try:
        return datetime.fromisoformat(time).timestamp()
    except (TypeError, ValueError):
        return 0


def _text(time: datetime) -> str:
    return time.astimezone(UTC).replace(tzinfo=None).isoformat(timespec="microseconds") + "Z"


async def prune(store: Store, signer: Signer, before: datetime, *, is_uploading: bool) -> int:
    """Remove what precedes each chain's last checkpoint up to `before`. Returns how many."""
    time = _text(before)
    cuts = await store.write(lambda tx: _declare(tx, store.replica, signer, time, is_uploading))
    total = 0
    for chain, last in cuts.items():
        while count := await store.write(partial(_remove, chain=chain, last=last.seq)):
            total += count
            await asyncio.sleep(_PAUSE_SECONDS)
    return total


def _declare(
    tx: Transaction, own: str, signer: Signer, time: str, is_uploading: bool
) -> dict[str, Head]:
    """By chain, the last record that may go, once a signature says so."""
    # Earlier statements are repeated, since the records that hold them will go in their turn.
    # Nothing unsigned is believed: whoever edits the state could have it signed here.
    declared: dict[str, Head] = {}
    statements = tx.execute(_STATEMENTS)
    for _, _, line in statements:
        record = _genuine(line_of(line), signer) or {}
        for chain, last in heads_in(record, "pruned").items():
            declared[chain] = max(last, declared.get(chain, last))

    cuts, now = dict(declared), _text(datetime.fromtimestamp(wall(), UTC))
    heads = checkpoints.heads(tx)
    for chain, head in heads.items():
        limit = _uploaded(tx, chain) if is_uploading else head.seq
        # What follows a young checkpoint is young too, even if a clock that was behind dated it.
        [(young,)] = tx.execute(_FIRST_YOUNG, (chain, time, now))
        newest = min(limit, young) if type(young) is int else limit
        found = _genuine(checkpoints.newest(tx, chain, newest, time), signer)
        if found and found["chain"] == chain and found["time"] <= time:
            done = cuts[chain].seq if chain in cuts else 0
            if done < found["seq"] - 1 < limit:
                cuts[chain] = Head(found["seq"] - 1, found["prev"])
    if cuts == declared:
        return cuts

    for chain in heads:
        if _first(tx, chain) - 1 > (cuts[chain].seq if chain in cuts else 0):
            raise StoreError(
                f"the start of audit chain {chain!r} is missing, and this key did not sign for "
                "that, so nothing was pruned. Run `mantlet audit verify`."
            )
    for chain, seq, _ in statements:
        tx.execute(_REPEATED, (chain, seq))
    checkpoints.write(tx, own, signer, cuts)
    return cuts


def _genuine(line: bytes | None, signer: Signer) -> Json | None:
    try:
        record, intact = parse(line or b"", 0)
    except Tampered:
        return None
    signed = intact and record["event"] == CHECKPOINT and signed_by(record, [signer.public()])
    return record if signed else None


def _uploaded(tx: Transaction, chain: str) -> int:
    from mantlet.audit.s3.upload import uploaded_up_to

    return uploaded_up_to(tx, chain)


def _first(tx: Transaction, chain: str) -> int:
    first = tx.execute(_FIRST, (chain,))[0][0]
    return first if type(first) is int else 0


def _remove(tx: Transaction, chain: str, last: int) -> int:
    first = _first(tx, chain)
    if not 0 < first <= last:
        return 0
    end = min(first + _BATCH - 1, last)
    tx.execute("DELETE FROM audit WHERE chain = ? AND seq <= ?", (chain, end))
    tx.execute("DELETE FROM audit_checkpoints WHERE chain = ? AND seq <= ?", (chain, end))
    feed.forget(tx, chain, end)
    ids.forget(tx, chain, end)
    return end - first + 1
