"""The cookies that a remote server, or the load balancer before it, has set on one connection."""

from collections import OrderedDict

import aiohttp
from yarl import URL

from mantlet.model import Caller

_MAX_CALLERS = 4096


class Cookies:
    """Each caller has their own, since a cookie may say who somebody is.

    The exception is what came with the session itself. Whoever shares a session must reach the
    machine that holds it.
    """

    def __init__(self) -> None:
        self._of_session = _new_jar()
        self._of_callers: OrderedDict[str | None, aiohttp.CookieJar] = OrderedDict()

    def header(self, caller: Caller | None, url: URL, configured: str) -> str:
        """A cookie that is `configured` is never replaced."""
        if not self._of_callers:
            return configured
        cookies = dict(self._of_session.filter_cookies(url))
        if (key := _key(caller)) in self._of_callers:
            self._of_callers.move_to_end(key)
            cookies |= self._of_callers[key].filter_cookies(url)
        taken = {pair.partition("=")[0].strip() for pair in configured.split(";")}
        pairs = [f"{name}={one.coded_value}" for name, one in cookies.items() if name not in taken]
        return "; ".join(filter(None, (configured, *pairs)))

    def keep(self, caller: Caller | None, reply: aiohttp.ClientResponse) -> None:
        if lines := reply.headers.getall("set-cookie", ()):
            jar = self._of_callers.setdefault(_key(caller), _new_jar())
            jar.update_cookies_from_headers(lines, reply.url)
            if len(self._of_callers) > _MAX_CALLERS:
                self._of_callers.popitem(last=False)

    def begin_session(self, caller: Caller | None) -> None:
        """What this caller was given up to the opening of the session now belongs to that."""
        if (key := _key(caller)) in self._of_callers:
            self._of_session, self._of_callers[key] = self._of_callers[key], _new_jar()


def _key(caller: Caller | None) -> str | None:
    return caller.id if caller else None


def _new_jar() -> aiohttp.CookieJar:
    return aiohttp.CookieJar(unsafe=True, quote_cookie=False)  # `unsafe` admits an IP address
