"""The URL guard's keys in a config, and how it is fitted to a call."""

import re
from typing import TYPE_CHECKING, Any

from mantlet.guards.contract import Check, Checked, GuardSettings, ServerScope
from mantlet.model import Json

if TYPE_CHECKING:
    from mantlet.guards.url.guard import UrlGuard

_AFTER_HOST = re.compile(r"(?:/[\w.~%!$&'()*+,;=:@/?#\[\]-]*)?", re.ASCII)


class UrlArgument(GuardSettings, frozen=True, kw_only=True, tag="url"):
    """The URL guard checks which host a URL leads to."""

    allow_hosts: tuple[str, ...] | None = None
    """The only hosts that a URL may name, such as `"*.example.com"`. The default is the server's
    `egress`, or else any public host."""
    deny_hosts: tuple[str, ...] = ()
    """The hosts to refuse, whatever `allow_hosts` says."""
    browser: bool = False
    """Whether the tool is a browser. It may then also open `about:blank`, a `file:` URL that is no
    credential and lies in any `roots`, and a server on this machine unless the hosts are listed."""

    def build(self, egress: tuple[str, ...] | None = None) -> "UrlGuard":
        from mantlet.guards.url.guard import DevelopersUrlGuard, UrlGuard

        allowed = egress if self.allow_hosts is None else self.allow_hosts
        kind = DevelopersUrlGuard if self.browser and allowed is None else UrlGuard
        return kind(allow_hosts=allowed, deny_hosts=self.deny_hosts, lift=self.lift)

    def checker(self, scope: ServerScope) -> Check:
        guard = self.build(scope.egress)
        if self.browser:
            from mantlet.guards.url.browser import BrowserGuard

            browser = BrowserGuard(guard, scope)
            return lambda url, beside: (url, browser.check(url))

        def check(url: Any, beside: Json) -> Checked:
            normal, found = guard.inspect(url)
            # Where no parser could find another host in it, the caller's spelling goes on.
            origin = "/".join(normal.split("/", 3)[:3])
            is_plain = url.startswith(origin) and _AFTER_HOST.fullmatch(url, len(origin))
            return url if is_plain else normal, found

        return check
