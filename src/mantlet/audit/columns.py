"""Compares with the records all else that the state says of them.

A record's hash covers only the record. Readers also trust the columns beside it, the spelling of
its line, and the tables that point into the log: a change to those could hide a call.
"""

import hashlib
import operator
from functools import partial

import msgspec

from mantlet.audit import ids
from mantlet.audit.feed import Stretch
from mantlet.audit.record import CHECKPOINT
from mantlet.audit.stored import ChainRange, line_of, spans_in
from mantlet.audit.verify import Tampered
from mantlet.model import Json
from mantlet.store import Store, Transaction

_BATCH = 1000
_ROWS = f"""SELECT a.seq, a.hash, a.record, c.time, c.prunes FROM audit a
    LEFT JOIN audit_checkpoints c ON c.chain = a.chain AND c.seq = a.seq
    WHERE a.chain = ? AND a.seq >= ? AND a.seq <= ? ORDER BY a.seq LIMIT {_BATCH + 1}"""  # noqa: S608
_LISTS = """SELECT first_seq, last_seq, ids FROM audit_ids
    WHERE chain = ? AND last_seq >= ? AND first_seq <= ?"""
_NUMBERS = "SELECT number, chain, last_seq, records FROM audit_numbers ORDER BY number"


class _Record(msgspec.Struct):
    chain: str
    seq: int
    time: str
    event: str
    pruned: Json | None = None


_record = msgspec.json.Decoder(_Record).decode
_ids = msgspec.json.Decoder(set[str]).decode


async def check_columns(store: Store) -> None:
    """Raise `Tampered` at the first that disagrees. The records must have been verified."""
    spans = await spans_in(store)
    has_lists = await store.has_table("audit_ids")  # a read-only copy may be of an earlier format
    for span in spans:
        rest: ChainRange | None = span
        while rest is not None:
            rest = await store.read(partial(_check_batch, span=rest, has_lists=has_lists))
    if await store.has_table("audit_numbers"):
        stretches = [Stretch(*row) for row in await store.look_up(_NUMBERS)]
        _check_numbers(stretches, await spans_in(store))  # both may have grown meanwhile


def _check_batch(tx: Transaction, span: ChainRange, has_lists: bool) -> ChainRange | None:
    """Returns what is left of `span`."""
    rows = tx.execute(_ROWS, span)
    found = []
    for seq, digest, text, time, prunes in rows[:_BATCH]:
        line = line_of(text)
        try:
            record = _record(line)
        except ValueError:
            raise Tampered("unreadable", 0) from None
        # The line is the very text that was hashed, with the hash put last.
        body, _, end = line.rpartition(b',"hash":')
        own = hashlib.sha256(body + b"}").hexdigest()
        if end != b'"%b"}' % own.encode():
            raise Tampered("respelt", 0, record.chain, record.seq)
        if (span.chain, seq, digest) != (record.chain, record.seq, own):
            raise Tampered("columns", 0, record.chain, record.seq)
        is_checkpoint = record.event == CHECKPOINT
        if time != (record.time if is_checkpoint else None) or (prunes and not record.pruned):
            raise Tampered("misfiled", 0, record.chain, record.seq)
        found.append((seq, ids.ids_in(text)))
    if has_lists and found:
        _check_lists(tx, span.chain, found)
    return span._replace(first=rows[-1][0]) if len(rows) > _BATCH else None


def _check_lists(tx: Transaction, chain: str, found: list[tuple[int, list[str]]]) -> None:
    """Up to where the chain is listed, each record's ids must be in the list of its stretch."""
    try:
        listed = operator.index(ids.listed_up_to(tx, chain))
        rows = tx.execute(_LISTS, (chain, found[0][0], found[-1][0]))
        lists = [(range(first, last + 1), _ids(text), text) for first, last, text in rows]
    except (TypeError, ValueError):  # SQLite takes any type
        raise Tampered("misfiled", 0, chain, found[0][0]) from None
    sound = [(stretch, known) for stretch, known, text in lists if text == ids.written(known)]
    for seq, own in found:
        if seq <= listed and not any(seq in at and known.issuperset(own) for at, known in sound):
            raise Tampered("misfiled", 0, chain, seq)


def _check_numbers(stretches: list[Stretch], spans: list[ChainRange]) -> None:
    """The numbers of `export --after` must leave no record out, and give none twice."""
    ends = {span.chain: span for span in spans}
    number, reached = 0, dict[str, int]()
    for stretch in stretches:
        span = ends.get(stretch.chain)
        due = reached.get(stretch.chain, span.first - 1 if span else 0)
        if span is None or not all(type(n) is int for n in (stretch.number, *stretch[2:])):
            raise Tampered("misfiled", 0, str(stretch.chain), due + 1)
        before = stretch.last_seq - stretch.records
        follows = before == due if stretch.chain in reached else before <= due
        fits = stretch.number - stretch.records >= number and stretch.last_seq <= span.last
        if not (follows and fits):
            raise Tampered("misfiled", 0, stretch.chain, due + 1)
        number, reached[stretch.chain] = stretch.number, stretch.last_seq
