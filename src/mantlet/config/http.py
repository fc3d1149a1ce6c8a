"""The `[http]` table."""

import re
from ipaddress import ip_network
from typing import Literal

from mantlet.config.errors import ConfigError
from mantlet.config.section import Seconds, Section

# key -> (what each entry must match, how to write one). Anything else could match no request.
_ENTRIES = {
    "allowed_hosts": (r"[^/\s*]+", "HOST or HOST:PORT, with no scheme, path or wildcard"),
    "allowed_origins": (r"[\w+.-]+://[^/\s*]+", "https://HOST[:PORT], with no path or wildcard"),
}


class HttpSettings(Section, frozen=True, kw_only=True):
    """Who may reach the HTTP endpoint, and how it stops."""

    drain_seconds: Seconds = 25
    """How many seconds running calls may go on after Mantlet receives SIGTERM."""
    allowed_hosts: tuple[str, ...] = ()
    """The values of the `Host` header to accept, beside the loopback names."""
    allowed_origins: tuple[str, ...] = ()
    """The origins of web pages that may call the endpoint, beside the endpoint's own."""
    trusted_proxies: tuple[str, ...] = ()
    """The addresses or networks of your own proxies, such as `"10.0.0.0/24"`. Only they are
    believed about where a request came from. By default the audit log records the address that
    connected."""
    proxy_header: Literal["x-forwarded-for", "forwarded", "x-real-ip"] = "x-forwarded-for"
    """The header in which every one of the trusted proxies names its client."""
    metrics_token: str | None = None
    """The bearer token that `/metrics` requires, of 16 or more characters. By default it needs
    none."""


def check(http: HttpSettings) -> None:
    for word, (pattern, form) in _ENTRIES.items():
        for n, entry in enumerate(getattr(http, word)):
            if not re.fullmatch(pattern, entry):
                raise ConfigError(("http", word, n), f"would match no request. Write {form}.")
    for n, proxy in enumerate(http.trusted_proxies):
        try:
            is_everybody = ip_network(proxy).prefixlen == 0
        except ValueError:
            problem = "is not an address or a network. Write it as 10.0.0.5 or 10.0.0.0/24."
            raise ConfigError(("http", "trusted_proxies", n), problem) from None
        if is_everybody:
            problem = "would let every client choose its own address. Name only your proxies."
            raise ConfigError(("http", "trusted_proxies", n), problem)
    if http.metrics_token is not None and not re.fullmatch(r"[!-~]{16,}", http.metrics_token):
        problem = "must be 16 or more printable ASCII characters, with no space. Make a random one."
        raise ConfigError(("http", "metrics_token"), problem)
