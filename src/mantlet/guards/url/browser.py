"""The URL guard for a browser, which also opens development servers, blank pages and files."""

import re
from urllib.parse import unquote

from mantlet.guards.contract import ServerScope
from mantlet.guards.path.anywhere import AnyPath
from mantlet.guards.url.guard import UrlGuard, parse
from mantlet.guards.url.rules import refusal
from mantlet.model import Resource

_LOCAL_PAGE = re.compile(r"about:blank(?:[#?].*)?|chrome://new-?tab(?:-page)?/?", re.DOTALL)
_NO_SCHEME = re.compile(r"(?:[\w.-]+|\[[0-9a-fA-F:]+\])(?::[0-9]+)?(?:[/?#]|\Z)")
"""As in `localhost:3000`. Browser tools put a scheme before it."""


class BrowserGuard:
    """Judges a web address by `guard`, and a `file:` URL as a path that is read."""

    def __init__(self, guard: UrlGuard, scope: ServerScope) -> None:
        self._guard, self._files = guard, AnyPath(scope, "list")

    def check(self, url: object) -> list[Resource]:
        """Return the host or the file that `url` leads to, or raise `Refused`."""
        if type(url) is not str:
            raise refusal("url.invalid")
        if _LOCAL_PAGE.fullmatch(url):
            return []
        if url.startswith("data:"):  # such a page can load anything, from a host that is not told
            return [Resource("host", "data", "connect")]
        parsed = parse(f"https://{url}" if _NO_SCHEME.match(url) else url)
        if parsed.protocol == "file:" and not parsed.hostname:
            return self._files.check(unquote(parsed.pathname))
        # It goes on as written, and before the query only browsers take this for a slash.
        if "\\" in re.split(r"[?#]", url)[0]:
            raise refusal("url.invalid")
        return self._guard.check(parsed.href)
