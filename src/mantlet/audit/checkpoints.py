"""Writes checkpoints, and finds them again. Each function is a part of one transaction."""

from collections.abc import Mapping

from mantlet.audit.log import append_record, head_of
from mantlet.audit.record import CHECKPOINT, Head
from mantlet.audit.signing import Signer
from mantlet.audit.stored import ChainRange, line_of
from mantlet.model import Json
from mantlet.store import Transaction

# Hops along the primary key from one chain to the next. GROUP BY would read every record.
_CHAINS = """WITH RECURSIVE chains (name) AS (
    SELECT MIN(chain) FROM audit
    UNION ALL
    SELECT (SELECT MIN(chain) FROM audit WHERE chain > name) FROM chains WHERE name IS NOT NULL
) SELECT a.chain, a.seq, a.hash FROM chains CROSS JOIN audit a
WHERE a.chain = name AND a.seq = (SELECT MAX(seq) FROM audit WHERE chain = name)"""
_INDEX = """INSERT INTO audit_checkpoints (chain, seq, time, prunes) VALUES (?, ?, ?, ?)
ON CONFLICT (chain, seq) DO UPDATE SET time = excluded.time, prunes = excluded.prunes"""
_LAST = "SELECT MAX(seq) FROM audit_checkpoints WHERE chain = ? AND seq <= ?"
_LAST_AT = "SELECT MAX(seq) FROM audit_checkpoints WHERE chain = ? AND time <= ?"
_FIRST_AFTER = "SELECT MIN(seq) FROM audit_checkpoints WHERE chain = ? AND seq > ? AND time > ?"
_NEWEST = """SELECT a.record FROM audit_checkpoints c
JOIN audit a ON a.chain = c.chain AND a.seq = c.seq
WHERE c.chain = ? AND c.seq <= ? AND c.time <= ? ORDER BY c.seq DESC LIMIT 1"""


def write(
    tx: Transaction, chain: str, signer: Signer, pruned: Mapping[str, Head] | None = None
) -> bytes:
    """Append a checkpoint to `chain`, and return its line."""
    others = {name: head._asdict() for name, head in heads(tx).items() if name != chain}
    fields: Json = {"heads": others}
    if pruned:
        fields["pruned"] = {name: last._asdict() for name, last in pruned.items()}
    record, line = append_record(tx, chain, CHECKPOINT, fields, signer.sign)
    tx.execute(_INDEX, (chain, record["seq"], record["time"], int(bool(pruned))))
    return line


def heads(tx: Transaction) -> dict[str, Head]:
    """The last record of every chain."""
    return {
        chain: Head(seq, digest)
        for chain, seq, digest in tx.execute(_CHAINS)
        if (type(chain), type(seq), type(digest)) == (str, int, str)  # SQLite takes any type
    }


def progress(tx: Transaction, chain: str) -> tuple[int, int]:
    """The numbers of a chain's last checkpoint and of its last record; 0 for none."""
    last = head_of(tx, chain).seq
    return tx.execute(_LAST, (chain, last))[0][0] or 0, last


def last_at(tx: Transaction, chain: str, time: str) -> int:
    """The number of the checkpoint that was a chain's last at `time`; 0 for none."""
    seq = tx.execute(_LAST_AT, (chain, time))[0][0]
    return seq if type(seq) is int else 0


def around(tx: Transaction, span: ChainRange, since: str, until: str) -> ChainRange:
    """The part of `span` that was written between two times, by the checkpoints around it."""
    first = last_at(tx, span.chain, since)
    last = tx.execute(_FIRST_AFTER, (span.chain, first, until))[0][0]
    return ChainRange(span.chain, max(span.first, first), last if type(last) is int else span.last)


def newest(tx: Transaction, chain: str, seq: int, time: str) -> bytes | None:
    """The line of a chain's last checkpoint that is later than neither `seq` nor `time`."""
    rows = tx.execute(_NEWEST, (chain, seq, time))
    return line_of(rows[0][0]) if rows else None
