"""The `[http]` table."""

import re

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


def check(http: HttpSettings) -> None:
    for word, (pattern, form) in _ENTRIES.items():
        for n, entry in enumerate(getattr(http, word)):
            if not re.fullmatch(pattern, entry):
                raise ConfigError(("http", word, n), f"would match no request. Write {form}.")
