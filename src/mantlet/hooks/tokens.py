"""What becomes of a masked secret that the agent writes back.

A token is never restored for a built-in tool: a command could print the value in another form.
"""

import os
import re
from collections.abc import Iterator

from mantlet.dlp.tokens import PLACEHOLDER
from mantlet.hooks.event import Event, as_text
from mantlet.hooks.tools import commands_in, tool_named
from mantlet.model import Held, Refused, Resource

NOTICE = (
    "The tool has run. Mantlet has put <REDACTED_...> tokens in place of the secrets in its "
    "output. Files still hold the real values, so edit around a token, and never write one."
)

_NOT_ADDED = re.compile(r"^[ -].*", re.MULTILINE)
_SEARCHED_BYTES = 1024 * 1024


def objections(event: Event, touched: list[Resource], *, is_opaque: bool) -> Iterator[Refused]:
    """Refuse an edit that cannot match, and ask before a token takes a secret's place."""
    written = [file.name for file in touched if file.action == "write"]
    if not (written or is_opaque) or not (sent := _tokens(event.arguments)):
        return
    # A file may really hold such text, as a test's fixture or after an earlier mistake.
    new = sent - {token for path in written for token in _tokens_in(path)}
    is_patch = tool_named(event.tool).takes == "patch"
    quoted = _NOT_ADDED.findall("\n".join(commands_in(event))) if is_patch else []
    if new & _tokens([quoted, event.arguments.get("old_string")]):
        yield Refused(
            "agent.token_quoted",
            "it quotes a <REDACTED_...> token, where the file has the real value. Quote only the "
            "text before or after the token.",
        )
    elif new:
        yield Held(
            "agent.token_written",
            "it would write a <REDACTED_...> token as it stands, in place of the real value. An "
            "edit that leaves that line alone needs no approval.",
        )


def _tokens(value: object) -> set[str]:
    return set(PLACEHOLDER.findall(as_text(value)))


def _tokens_in(path: str) -> set[str]:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return set()
    with open(path, "rb") as file:
        return _tokens(file.read(_SEARCHED_BYTES).decode(errors="replace"))
