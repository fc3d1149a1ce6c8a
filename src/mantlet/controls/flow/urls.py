"""The URLs that a conversation was given. To GET one sends nothing that the model has written.

A URL is compared as it is spelt: `/SECRET/../page` means `/page`, yet may be sent as it stands.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any
from urllib.parse import unquote

from msgspec import Struct, field

from mantlet.model import Decision, Json
from mantlet.system.clock import Clock

MAX_URLS = 4096
"""Of each kind, for one conversation."""
MAX_IN_A_TEXT = 1024
GIVEN_SECONDS = 24 * 3600

_PLAIN = r"[^][()\s<>\"'`\\\x00-\x1f]"
_PART = rf"(?:{_PLAIN}++|\({_PLAIN}*+\)|\[{_PLAIN}*+\])"
_URL = re.compile(rf"https?://{_PART}(?:{_PART}|)*+", re.IGNORECASE)
"""In prose and Markdown, a URL ends before a bracket that it has not opened itself."""
_HOST = re.compile(r"https?://([^/?#]*)", re.IGNORECASE)
_NOT_ALPHANUMERIC = re.compile(r"[\W_]+")
_LONG_WORD = re.compile(r"[a-z0-9]{8,}")


class KnownUrls(Struct, omit_defaults=True):
    """The keyed digests of one conversation's URLs. This is a stored format."""

    given: dict[str, int] = {}
    """By its user or by a page, each with the time at which that stops counting."""
    sent: set[str] = set()
    """By the model, in any call. A page that has one of these may only be repeating it."""
    clock: Clock = field(default_factory=Clock)

    def read_clock(self) -> None:
        """Follow a jump of the clock, and drop what has expired."""
        jump = self.clock.read()
        moved = int(jump.permissions) if jump else 0
        ends = ((digest, until + moved) for digest, until in self.given.items())
        self.given = {digest: until for digest, until in ends if until > self.clock.at}

    def add_given(self, digests: Iterable[str]) -> None:
        """Beyond the limit, the oldest are dropped."""
        new = dict.fromkeys(digests, int(self.clock.at) + GIVEN_SECONDS)
        old = [entry for entry in self.given.items() if entry[0] not in new]
        self.given = dict([*old, *new.items()][-MAX_URLS:])

    def add_links(self, digests: Iterable[str]) -> None:
        """Once the model has sent more than is kept, no link can be told from an echo."""
        if len(self.sent) < MAX_URLS:
            self.add_given(digest for digest in digests if digest not in self.sent)

    def add_sent(self, digests: Iterable[str]) -> None:
        """None is ever dropped, or the model could push one out."""
        new = (digest for digest in digests if digest not in self.given and digest not in self.sent)
        self.sent.update(list(islice(new, MAX_URLS - len(self.sent))))


def spelling(url: str) -> str:
    """A URL that is only a host is sent with a slash, whether or not it is written with one."""
    return url + "/" if _HOST.fullmatch(url) else url


def host_in(url: str) -> str:
    """The host as it is written, without a port. Empty if this is no URL."""
    found = _HOST.match(url)
    return re.sub(r":[0-9]*\Z", "", found[1]).lower() if found else ""


def urls_in(value: Any, limit: int = MAX_IN_A_TEXT) -> list[str]:
    """The first URLs in the strings of a JSON value, each also without its fragment."""
    found: dict[str, None] = {}
    for written in dict.fromkeys(_URL.findall("\n".join(_strings(value)))):
        if len(found) >= limit:
            break
        url = written.rstrip(".,;:!?*").replace("&amp;", "&")
        found[spelling(url)] = found[spelling(url.partition("#")[0])] = None
    return list(found)


def links_in(page: Json, call: Decision) -> list[str]:
    """The URLs in a call's result that the model cannot be seen to have put there."""
    sent = call.sent
    programs = {touched for touched in call.resources if touched.action == "run"}
    if (
        "untrusted" not in call.tool_labels  # planted wording makes nothing a fetched page
        or "private" in call.tool_labels  # the model may have written there, as to a file
        or (programs and (len(programs) > 1 or not sent.plain_get))  # a filter prints anything
        or not sent.params  # they were not kept, so there is nothing to compare with
    ):
        return []
    own = spelling(sent.plain_get)
    text = unquote(unquote("\n".join(_strings(sent.arguments)))).lower()
    letters = _NOT_ALPHANUMERIC.sub("", text)
    # What the page's own URL holds has gone to its host already.
    beside = text.replace(unquote(unquote(sent.plain_get)).lower(), "", 1)
    hosts = {host.lower() for host in map(host_in, re.findall(r"(?=(https?://[^\s/]*))", beside))}
    codes, codes_beside = _codes(text), _codes(beside)

    def is_echo(url: str) -> bool:
        plain, is_same_host = unquote(url).lower(), host_in(url) == host_in(own)
        if is_same_host and own.startswith(url):
            return url == own
        return (
            host_in(url) in hosts
            or _NOT_ALPHANUMERIC.sub("", plain.partition("://")[2]) in letters
            or not _codes(plain).isdisjoint(codes_beside if is_same_host else codes)
        )

    return [url for url in urls_in(page) if not is_echo(url)]


def _codes(text: str) -> set[str]:
    """Long words with a digit, which two texts do not share by chance."""
    return {word for word in _LONG_WORD.findall(text) if not word.isalpha()}


def _strings(value: Any) -> Iterator[str]:
    waiting = [value]
    while waiting:
        value = waiting.pop()
        if type(value) is str:
            yield value
        elif type(value) is dict:
            waiting += reversed([*value, *value.values()])
        elif type(value) is list:
            waiting += reversed(value)
