"""One pinned or withheld definition, and when two definitions are the same."""

import hashlib
from typing import Literal

from msgspec import Struct

from mantlet.model import Finding, Json, object_at
from mantlet.protocol import strict

Kind = Literal["command", "instructions", "tool", "prompt"]
Status = Literal["pinned", "changed", "new", "flagged", "removed"]
NAMED: tuple[Kind, ...] = ("tool", "prompt")

# The stateless generation has no `execution`. These values hold no text of the server's own.
_EXECUTIONS = [{"taskSupport": word} for word in ("forbidden", "optional", "required")]


class PinEntry(Struct, frozen=True):
    """A command and instructions have the name "". Instructions are `{"description": text}`."""

    scope: str
    server: str
    kind: Kind
    name: str
    pinned: Json | None
    offered: Json | None
    """What is withheld, if anything is. Empty if the server no longer offers this one."""
    findings: tuple[Finding, ...] = ()

    @property
    def status(self) -> Status:
        """A changed definition may have findings too."""
        if self.offered is None:
            return "pinned"
        if not self.offered and self.kind in NAMED:
            return "removed"
        if self.pinned is not None and not matches(self.pinned, self.offered):
            return "changed"
        return "flagged" if self.findings else "new"

    @property
    def digest(self) -> str:
        return digest_of(self.pinned if self.offered is None else self.offered)


def text_of(definition: Json | None) -> str:
    return strict.canonical(definition).decode()


def digest_of(definition: Json | None) -> str:
    return hashlib.sha256(strict.canonical(definition)).hexdigest()


def matches(pinned: Json, offered: Json) -> bool:
    """Equal, but for what one generation of the protocol cannot carry."""
    ignored = set()
    for one, other in ((pinned, offered), (offered, pinned)):
        if "execution" not in one and other.get("execution") in _EXECUTIONS:
            ignored.add("execution")
    # A handshake revision has only object schemas. One may go missing, but never appear unseen.
    if "outputSchema" not in offered and object_at(pinned, "outputSchema").get("type") != "object":
        ignored.add("outputSchema")
    # As text, because Python holds that 1 equals true.
    first, second = (
        {k: v for k, v in side.items() if k not in ignored} for side in (pinned, offered)
    )
    return text_of(first) == text_of(second)
