"""An argument that is the id of a record."""

from typing import Literal

from mantlet.guards.contract import Check, GuardSettings, ServerScope
from mantlet.model import Refused, Resource

MAX_LENGTH = 512


class RecordArgument(GuardSettings, frozen=True, kw_only=True, tag="record"):
    """The record guard takes the argument as a record's id, so that the policy can decide by that
    record's attributes."""

    type: str
    """The kind of record, which must be the name of a table under `records`."""
    access: Literal["read", "write"] = "read"
    """Whether the tool reads the record or changes it."""

    def checker(self, scope: ServerScope) -> Check:
        return lambda record_id, beside: (record_id, [record(self.type, record_id, self.access)])


def record(kind: str, record_id: object, access: Literal["read", "write"]) -> Resource:
    """The resource `KIND/ID`. A kind's name holds no slash, though an id may."""
    text = str(record_id)
    # A server that trims an id would open another record than the one that was looked up.
    plain = 0 < len(text) <= MAX_LENGTH and text.isprintable() and text == text.strip()
    if type(record_id) not in (str, int) or not plain:
        raise Refused(
            "schema.record_id",
            f"a record's id must be an integer, or text of at most {MAX_LENGTH} printable "
            "characters with no space at either end.",
        )
    return Resource("record", f"{kind}/{text}", access)
