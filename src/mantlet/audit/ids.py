"""Finds a call's records by its id, without reading the log.

An index would cost every call a write. Instead, a gateway lists the ids of each stretch of records
once that is complete, which takes about 20 bytes for a call. A look-up reads those lists, the
stretches that they point to, and whatever is not listed yet.
"""

import asyncio
from collections.abc import AsyncIterator, Iterable
from functools import partial
from operator import methodcaller

import msgspec

from mantlet.audit import checkpoints
from mantlet.audit.stored import (
    NEXT_SEQ,
    RANGE,
    ChainRange,
    StoredEntry,
    holds,
    in_json,
    line_of,
    records,
    spans_in,
)
from mantlet.protocol.strict import dumps
from mantlet.store import Store, StoreError, Transaction

STRETCH = 1000
"""The records that one list covers, at most."""
_PAUSE_SECONDS = 0.005  # lets calls through while a long log is caught up with

_LISTED = "SELECT chain, MAX(last_seq) FROM audit_ids GROUP BY chain"
_LISTED_IN = "SELECT MAX(last_seq) FROM audit_ids WHERE chain = ?"
_ADD = """INSERT INTO audit_ids (chain, first_seq, last_seq, ids) VALUES (?, ?, ?, ?)
    ON CONFLICT (chain, last_seq) DO NOTHING"""
_STRETCHES = "SELECT chain, first_seq, last_seq FROM audit_ids WHERE"


class _Identified(msgspec.Struct):
    id: object = None
    approval: object = None
    """The hold whose approval let the call pass."""


_identified = msgspec.json.Decoder(_Identified).decode


async def list_new(store: Store, *, of_every_chain: bool) -> None:
    """List this process's complete stretches, and perhaps all that other chains hold."""
    for chain, head in (await store.read(checkpoints.heads)).items():
        is_own = chain == store.replica
        least = STRETCH if is_own else 1
        while is_own or of_every_chain:
            listed = await store.read(partial(_next_list, chain=chain, last=head.seq, least=least))
            if listed is None:
                break
            await store.write(methodcaller("execute", _ADD, listed))
            await asyncio.sleep(_PAUSE_SECONDS)


def _next_list(
    tx: Transaction, chain: str, last: int, least: int
) -> tuple[str, int, int, str] | None:
    listed = listed_up_to(tx, chain)
    if type(listed) is not int or last - listed < least:
        return None
    [(first,)] = tx.execute(NEXT_SEQ, (chain, listed))  # what lay before may be pruned
    if type(first) is not int:
        return None
    rows = tx.execute(RANGE, (chain, first, min(first + STRETCH - 1, last)))
    if not rows or type(end := rows[-1][0]) is not int:
        return None
    return chain, listed + 1, end, written({id for _, line in rows for id in ids_in(line)})


def listed_up_to(tx: Transaction, chain: str) -> int:
    """The last record of `chain` that a list covers, or 0."""
    return tx.execute(_LISTED_IN, (chain,))[0][0] or 0


def written(ids: Iterable[str]) -> str:
    """A list as it is stored."""
    return dumps(sorted(ids)).decode()


def ids_in(line: object) -> list[str]:
    """The ids that a stored line is listed under."""
    try:
        record = _identified(line_of(line))
    except (ValueError, RecursionError):  # damage, which `audit verify` reports
        return []
    return [id for id in (record.id, record.approval) if type(id) is str]


def forget(tx: Transaction, chain: str, seq: int) -> None:
    """A chain is pruned up to `seq`."""
    tx.execute("DELETE FROM audit_ids WHERE chain = ? AND last_seq <= ?", (chain, seq))


async def stretches_with(
    store: Store, prefix: str, spans: Iterable[ChainRange], unlisted: int | None = None
) -> list[ChainRange]:
    """The parts of `spans` that may have an id with that start, each chain's oldest first.

    Of the records that are not listed yet, the first `unlisted` of a span count, or else all.
    """
    has_id = holds(f'"{in_json(prefix)}', "ids")

    def look_up(tx: Transaction) -> tuple[list[ChainRange], dict[str, int]]:
        rows = tx.execute(f"{_STRETCHES} {has_id.sql} ORDER BY first_seq", has_id.params)
        return [ChainRange(*row) for row in rows], dict(tx.execute(_LISTED))

    has_lists = await store.has_table("audit_ids")
    stretches, listed = await store.read(look_up) if has_lists else ([], {})
    found: list[ChainRange] = []
    try:
        for chain, first, last in spans:
            rest = max(first, listed.get(chain, 0) + 1)
            tail = ChainRange(chain, rest, last if unlisted is None else rest + unlisted)
            for part in (*(part for part in stretches if part.chain == chain), tail):
                found.append(ChainRange(chain, max(part.first, first), min(part.last, last)))
                first = max(first, part.last + 1)  # lists may overlap, or lie in one another
    except TypeError:  # SQLite takes any type
        raise StoreError("the audit log is damaged. Run `mantlet audit verify`.") from None
    return [part for part in found if part.first <= part.last]


async def records_with(
    store: Store, prefix: str, spans: Iterable[ChainRange], *, backwards: bool = True
) -> AsyncIterator[StoredEntry]:
    """The records in `spans` whose id has that start. They are all read: narrow them first."""
    has_id = holds(f'"id":"{in_json(prefix)}')
    for span in spans:
        async for found in records(store, span, has_id, backwards=backwards):
            if type(call := found.entry.get("id")) is str and call.startswith(prefix):
                yield found


async def mentions(store: Store, id: str) -> AsyncIterator[StoredEntry]:
    """The records that have this id, or name it as their approval. Each chain's oldest first."""
    for span in await stretches_with(store, id, await spans_in(store)):
        async for found in records(store, span, holds(f'"{in_json(id)}"'), backwards=False):
            if id in (found.entry.get("id"), found.entry.get("approval")):
                yield found
