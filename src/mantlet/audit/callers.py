"""Says whose a record is. A subject cannot, since two accounts may have the same one."""

import hashlib
from functools import lru_cache

from mantlet.model import Json

CALLER_HASH = "caller_hash"


@lru_cache(1024)
def caller_hash(caller_id: str) -> str:
    """It stands for the id, whose issuer a search would otherwise find in every record."""
    return hashlib.sha256(caller_id.encode(errors="replace")).hexdigest()[:32]


def owner_fields(caller_id: str) -> Json:
    """For a record of that caller. Only a token's holder can sign in to ask for their own."""
    return {CALLER_HASH: caller_hash(caller_id)} if caller_id.startswith("oauth:") else {}
