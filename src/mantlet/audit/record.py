"""The format of a record: all that the writer and the verifier share."""

import hashlib

from mantlet.model import Json, SetupError
from mantlet.wire.strict import canonical

VERSION = 1
START = "0" * 64
"""The `prev` of a chain's first record."""
ENVELOPE = frozenset({"v", "chain", "seq", "time", "event", "prev", "hash"})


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
