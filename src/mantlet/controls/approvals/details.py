"""What a person must see of a held call, and how it is kept encrypted meanwhile."""

from decimal import Decimal
from typing import Self

import msgspec
from msgspec import Struct

from mantlet.model import CALLER_ITSELF, Decision, Finding, Json, Resource
from mantlet.protocol import strict
from mantlet.store import StoreError, sealing

_VERSION = "1"


class HeldCall(Struct, frozen=True):
    """All that a person is shown of a held call, with its real values."""

    subject: str
    client: str
    server: str
    method: str
    name: str
    """The tool, the prompt or the resource's URI."""
    reasons: list[Finding]
    resources: list[Resource]
    arguments: Json
    restored: list[tuple[str, str]]
    """The kind and the real value of each token in the arguments."""
    destinations: list[str] = []
    """Where it sends, if that is why it is held."""
    kind: str = ""
    """Of the request. Earlier versions did not store it."""
    conversation: str = ""
    """Whose the destinations become, if they are approved for a while. Empty for the caller's."""

    @classmethod
    def of(cls, call: Decision) -> Self:
        request = call.request
        uri = {"uri": request.params["uri"]} if "uri" in request.params else {}
        # Between conversations that made the same call, nobody can say whose they would become.
        has_owner = not request.candidates or CALLER_ITSELF in request.candidates
        return cls(
            request.caller.subject,
            request.caller.client,
            request.server,
            request.method,
            request.name,
            list(call.holds),
            list(dict.fromkeys(call.resources)),
            request.arguments or uri,
            [(kind, value) for value, (kind, _) in call.restored.items()],
            list(call.destinations)
            if has_owner and any(hold.rule.startswith("flow.") for hold in call.holds)
            else [],
            request.kind,
            request.conversation,
        )

    def __repr__(self) -> str:
        return "HeldCall(...)"  # real values stay out of logs and tracebacks


_decode = msgspec.json.Decoder(HeldCall, float_hook=Decimal).decode


def seal(key: bytes, details: HeldCall, binding: bytes) -> str:
    """It opens only with the same `binding`, so one call cannot be shown in another's place."""
    return f"{_VERSION}:{sealing.seal(key, strict.dumps(details), binding)}"


def unseal(key: bytes, sealed: str, binding: bytes) -> HeldCall:
    version, _, text = sealed.partition(":")
    if version != _VERSION and version.isdecimal():
        raise StoreError("a held call was stored by a newer Mantlet. Upgrade this one.")
    try:
        return _decode(sealing.unseal(key, text, binding))
    except ValueError:
        raise StoreError("a held call is damaged. Deny it, or let it expire.") from None
