"""Keeps web pages out. A page can make a browser call any address, loopback included, and with
DNS rebinding it can read the answer too. Neither trick can forge `Origin` or `Host`."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from urllib.parse import urlsplit

from mantlet.config import auth
from mantlet.config.settings import Settings
from mantlet.model import Refused


@lru_cache(64)
def is_loopback(host: str) -> bool:
    """For a host as a header or a flag spells it."""
    return auth.is_loopback(host.strip("[]") if ":" in host else host.lower())


def served_hosts(settings: Settings) -> list[str]:
    """The names that we answer to beside loopback. `[auth]` names our public address."""
    hosts = list(settings.http.allowed_hosts)
    if settings.auth is not None and settings.auth.url:
        public = urlsplit(settings.auth.url)
        hosts.append(_split(public.netloc)[0])
    return hosts


class OriginCheck:
    """Refuses a `Host` or an `Origin` that the config does not allow."""

    def __init__(self, hosts: Iterable[str], origins: Iterable[str]) -> None:
        self._hosts = {host.lower() for host in hosts}
        self._origins = {origin.lower() for origin in origins}

    def check(self, headers: Mapping[str, str]) -> None:
        host = headers.get("host", "").lower()
        name, port = _split(host)
        if not (is_loopback(name) or host in self._hosts or name in self._hosts):
            raise Refused(
                "wire.host",
                "its Host is not one that this gateway serves. The operator can add it to "
                "http.allowed_hosts.",
            )
        origin = headers.get("origin")
        if origin is None or self.is_listed(origin):
            return
        scheme, _, authority = origin.lower().partition("://")
        origin_name, origin_port = _split(authority)
        same_name = origin_name == name or (is_loopback(origin_name) and is_loopback(name))
        if not (scheme in ("http", "https") and same_name and origin_port == port):
            raise Refused(
                "wire.origin",
                "its Origin may not call this gateway. The operator can add it to "
                "http.allowed_origins.",
            )

    def is_listed(self, origin: str) -> bool:
        return origin.lower() in self._origins


@lru_cache(64)
def _split(authority: str) -> tuple[str, str]:
    name, colon, port = authority.rpartition(":")
    return (name, port) if colon and port.isdecimal() else (authority, "")
