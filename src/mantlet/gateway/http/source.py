"""Which address a request came from. Anybody can write a forwarding header, so it is read from the
right, and only as far as each hop that wrote it is a trusted proxy."""

import re
from collections.abc import Mapping
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from mantlet.config.http import HttpSettings

_FOR = re.compile(r'(?i)(?:^|;)\s*for="?([^";]*)')
_WITH_PORT = re.compile(r"\[([^\]]*)\](?::[\w.-]+)?|([^:]*):[\w.-]+")
_LONGEST_HOP = 64


class SourceFinder:
    """Knows the trusted proxies, and the one header that they write."""

    def __init__(self, settings: HttpSettings) -> None:
        self._proxies = [ip_network(proxy) for proxy in settings.trusted_proxies]
        self._header = settings.proxy_header

    def find(self, peer: str, headers: Mapping[str, str]) -> str:
        """The nearest address that is no trusted proxy, or else the furthest that can be read."""
        if not self._proxies or (source := _address(peer)) is None:
            return peer
        for hop in reversed(headers.get(self._header, "").split(",")):
            if not any(source in proxy for proxy in self._proxies):
                break
            if self._header == "forwarded":
                hop = found[1] if (found := _FOR.search(hop)) else ""
            if (earlier := _address(hop.strip()[:_LONGEST_HOP])) is None:
                break
            source = earlier
        return str(source)


@lru_cache(4096)
def _address(text: str) -> IPv4Address | IPv6Address | None:
    if found := _WITH_PORT.fullmatch(text):
        text = found[1] or found[2] or ""
    try:
        address = ip_address(text.partition("%")[0])  # a zone may be any text
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address
