"""One-time links, and the sessions that they start. None is stored.

A browser sends a cookie to every port of its host. So each session lives under a random path, and
its cookie is for that path alone: another loopback server cannot make the browser send it without
knowing the path, and the path is worth nothing without the cookie.
"""

import hmac
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field

from mantlet.admin.console.person import Person
from mantlet.system.clock import Deadline

LINK_MINUTES = 10
SESSION_HOURS = 12


def new_secret() -> str:
    return secrets.token_urlsafe(32)


def same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode())


@dataclass(repr=False)
class ConsoleSession:
    """One browser that has signed in."""

    person: Person
    root: str
    """Where the console's own files are, such as `static/console.css`."""
    path: str
    """Where its pages are."""
    csrf: str = field(default_factory=new_secret)
    notice: tuple[str, str] | None = None
    """The tone and text of what the last change did, for the next page to say."""


@dataclass(repr=False, kw_only=True)
class LinkSession(ConsoleSession):
    """One that a link has started."""

    name: str
    """Of its path, and of its cookie, which no other server can then shadow."""
    cookie: str = field(default_factory=new_secret)
    expires: Deadline = field(default_factory=lambda: Deadline(SESSION_HOURS * 3600))


class Access:
    """The one link that is valid now, and the sessions that links have started."""

    def __init__(self, port: int) -> None:
        default = "" if port == 80 else f":{port}"
        self.hosts = (f"127.0.0.1{default}", f"localhost{default}")
        self._token, self._expires = "", Deadline(0)
        self.first_page = ""
        self._sessions: dict[str, LinkSession] = {}

    def new_link(self, page: str = "") -> str:
        """It ends the one before, and leads to that page."""
        self.first_page = page
        self._token, self._expires = new_secret(), Deadline(LINK_MINUTES * 60)
        return f"http://{self.hosts[0]}/?token={self._token}"

    def sign_in(self, link: str) -> LinkSession | None:
        """Use up the link, which may be given whole or as its token."""
        if self._expires.has_passed() or not same(link.strip().rpartition("=")[2], self._token):
            return None
        self._token, self._expires = new_secret(), Deadline(0)
        name = secrets.token_hex(16)
        session = LinkSession(Person.with_the_link(), "/", f"/{name}/", name=name)
        self._sessions[session.name] = session
        return session

    def session(self, name: str, cookies: Mapping[str, str]) -> LinkSession | None:
        session = self._sessions.get(name)
        if session is None or session.expires.has_passed():
            return None
        return session if same(cookies.get(name, ""), session.cookie) else None

    def sign_out(self, session: LinkSession) -> None:
        self._sessions.pop(session.name, None)
