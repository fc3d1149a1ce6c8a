"""The format of a record: all that the writer and the verifier share."""

import hashlib
from typing import NamedTuple

from mantlet.model import Json, SetupError
from mantlet.protocol.strict import canonical

VERSION = 1
START = "0" * 64
"""The `prev` of a chain's first record."""
ENVELOPE = frozenset({"v", "chain", "seq", "time", "event", "prev", "hash"})
CHECKPOINT = "checkpoint"
"""The `event` of a record that is signed."""
NAME_LENGTH = 2048
"""Where a record cuts the name of a tool, prompt or resource."""


class Head(NamedTuple):
    """A record, which stands for its chain up to there."""

    seq: int
    hash: str


def heads_in(checkpoint: Json, member: str) -> dict[str, Head]:
    """A checkpoint's `heads` or `pruned`, by chain. What has another shape states nothing."""
    table = checkpoint.get(member)
    return {
        chain: Head(head["seq"], head["hash"])
        for chain, head in (table.items() if type(table) is dict else ())
        if type(head) is dict and type(head.get("seq")) is int and type(head.get("hash")) is str
    }


def seal(record: Json) -> tuple[str, bytes]:
    """The hash of a record that has no `hash` yet, and its line with that added."""
    body = canonical(record)
    digest = hashlib.sha256(body).hexdigest()
    return digest, b'%b,"hash":"%b"}' % (body[:-1], digest.encode())


def refuse_newer(record: Json) -> None:
    version = record.get("v")
    if type(version) is int and version > VERSION:
        raise SetupError(
            f"the audit log has a record in format {version}, from a newer Mantlet; this one "
            f"reads up to {VERSION}. Upgrade Mantlet."
        )
