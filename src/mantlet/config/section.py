"""What every table of the config file is made from."""

from typing import Annotated, ClassVar

from msgspec import Meta, Struct

Seconds = Annotated[float, Meta(gt=0)]
Count = Annotated[int, Meta(gt=0)]


class Section(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A table of the config file."""

    hints: ClassVar[dict[str, str]] = {}
    """By key, the remedy to give when that key is unknown here or has the wrong type."""
