"""The `[console]` table, and the addresses of the console's pages."""

import re
from typing import Annotated
from urllib.parse import urlencode, urlsplit

from msgspec import Meta
from msgspec.structs import replace

from mantlet.config.auth import is_safe_to_fetch
from mantlet.config.errors import ConfigError
from mantlet.config.expansion import expand
from mantlet.config.section import Section

_PAGE = re.compile(r"[a-z-]{0,32}(?:\?[!-~]{0,1500})?")
_PREFIX = re.compile(r"(?:/[A-Za-z0-9_~-][A-Za-z0-9_.~-]*)*")


class ConsoleSettings(Section, frozen=True, kw_only=True):
    """Where a team's console is, and which teams have which role in it."""

    url: str
    """The console's public URL, such as `"https://mcp.example.com/console"`. The client in
    `[auth.browser]` needs this URL followed by `/signed-in` as a redirect URI."""
    members: tuple[str, ...] | None = None
    """The teams whose members may sign in and see their own calls. By default everyone may whose
    token the gateway accepts."""
    approvers: tuple[str, ...] = ()
    """The teams whose members may see everyone's calls, and decide held ones."""
    admins: tuple[str, ...] = ()
    """The teams whose members may also accept changed tools, suspend or restore callers, and verify
    the log."""
    session_seconds: Annotated[int, Meta(gt=0, le=86400)] = 3600
    """How many seconds a session lasts. A person's teams are read when they sign in, so whoever
    leaves a team keeps its role for up to this long."""

    def link(self, page: str = "") -> str:
        """The address of a page. A person who must sign in first comes back to it."""
        return f"{self.url}/{page}"


def is_page(text: str) -> bool:
    """Whether it has the form of a page's address, and so cannot lead out of the console."""
    return _PAGE.fullmatch(text) is not None


def hold_page(approval: str) -> str:
    """The page of one held call."""
    return f"approvals?{urlencode({'id': approval})}"


def tool_page(server: str, name: str) -> str:
    """The page of one withheld tool."""
    return f"tools?{urlencode({'server': server, 'name': name})}"


def resolve(console: ConsoleSettings) -> ConsoleSettings:
    url = expand(console.url, ("console", "url")).rstrip("/")
    if "?" in url or not is_safe_to_fetch(url):
        raise ConfigError(
            ("console", "url"),
            "not an https:// URL with no user, query or fragment (http:// on loopback). Write it "
            'as "https://HOST/console".',
        )
    if not _PREFIX.fullmatch(urlsplit(url).path):
        raise ConfigError(("console", "url"), "its path is not plain. Use letters, digits and -.")
    return replace(console, url=url)
