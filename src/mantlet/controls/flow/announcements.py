"""Tells which conversation an MCP call comes from, by what a hook announced just before it.

Nothing in the call says so, and two conversations can make the same call at once. So the answer is
every conversation that could be meant.
"""

import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from msgspec import Struct

from mantlet.model import Json, Request

MAX_ANNOUNCED = 128
"""Calls of one caller. Beyond that, one that has arrived is dropped, or else the oldest."""
FRESH_SECONDS = 600
"""After this long, a call that has not arrived was probably declined at the client."""
_SHORTENED = 60
"""Clients cut a name to about 64 characters, each in its own way."""
_NOT_IN_A_NAME = re.compile(r"[^a-z0-9]")

Digest = Callable[[object], str]


class Announcement(Struct, array_like=True):
    """A call that a hook has seen a client about to make."""

    conversations: list[str]
    tool: str
    """As the client spells it, with its server's name in front. Empty if it may be shortened."""
    arguments: str
    """Their keyed digest."""
    at: float
    taken_by: int = 0
    """Once the call has arrived, the `started_ns` of its request."""

    def names(self, tool: str) -> bool:
        """Whether it may be for the tool that its server calls so."""
        return not self.tool or f"_{self.tool}".endswith(f"_{_folded(tool)}")


def announce(announced: list[Announcement], name: str, tool: str, digest: str, now: float) -> None:
    """Add a call of the conversation `name`."""
    spelling = _folded(tool) if len(tool) < _SHORTENED else ""
    announced.append(Announcement([name], spelling, digest, now))
    if len(announced) > MAX_ANNOUNCED:
        announced.remove(next((call for call in announced if call.taken_by), announced[0]))


def take(
    announced: list[Announcement], request: Request, digest: str, now: float, *, continues: bool
) -> tuple[list[str], bool]:
    """The conversations that announced this call, and whether they did so of late.

    A call that `continues` an earlier one, with the answer to a question, is not announced again.
    """
    same = [call for call in announced if call.arguments == digest and call.names(request.name)]
    for call in same:
        if call.taken_by == request.started_ns:  # it was held, and a person has now answered
            return call.conversations, True
    same = [call for call in same if bool(call.taken_by) == continues]
    fresh = [call for call in same if now - call.at < FRESH_SECONDS]
    meant = fresh or same
    names = sorted({name for call in meant for name in call.conversations})
    if meant and not continues:
        # We may have taken the wrong one, so those that are left inherit the doubt.
        for call in meant:
            call.conversations = names
        meant[0].taken_by, meant[0].at = request.started_ns, now
    return names, bool(fresh)


def digest_of(arguments: Json, digest: Digest) -> str:
    """The same for arguments that a client has only written differently."""
    return digest(["announced", _as_any_client_writes(arguments)])[:16]


def _as_any_client_writes(value: Any) -> Any:
    """A client in JavaScript rounds every number to a double, and may leave out what is null."""
    if type(value) is dict:
        return {key: _as_any_client_writes(v) for key, v in value.items() if v is not None}
    if type(value) is list:
        return [_as_any_client_writes(item) for item in value]
    if type(value) in (int, float, Decimal):
        return ["number", repr(float(Decimal(value)) + 0.0)]
    return value


def _folded(tool: str) -> str:
    return _NOT_IN_A_NAME.sub("_", tool.lower())
