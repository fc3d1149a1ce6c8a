"""Hosts as URLs spell them, and the lists of them in `allow_hosts` and `deny_hosts`."""

import re
from collections.abc import Iterable
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_network

from ada_url import URL

from mantlet.guards.url.addresses import Address, canonical

Host = str | Address
Network = IPv4Network | IPv6Network

_DNS_NAME = re.compile(r"[a-z0-9_-]{1,63}(?:\.[a-z0-9_-]{1,63})*")
_DOTTED_QUAD = re.compile(r"\d+\.\d+\.\d+\.\d+")
_WITH_PORT = re.compile(r"(\[.*\](?:/\d+)?|[^:]*):([0-9]{1,5})")
_NOT_IN_A_NAME = re.compile(r"[\s/\\?#@:%]")
_FORMS = (
    'Use "example.com", "*.example.com", "*", "10.1.2.3", "10.0.0.0/8" or "fd00::/8", with an '
    'optional port as in "example.com:8443" or "[::1]:8080".'
)


def host_of(hostname: str) -> Host | None:
    """Read a hostname that the URL parser has normalised. `None` if DNS could not hold it.

    Browsers accept names such as `a.test;.example.com`, which other parsers cut short.
    """
    if hostname.startswith("["):
        return canonical(IPv6Address(hostname[1:-1]))
    if _DOTTED_QUAD.fullmatch(hostname):
        return IPv4Address(hostname)
    name = hostname.removesuffix(".")
    return name if len(name) <= 253 and _DNS_NAME.fullmatch(name) else None


def is_loopback(host: Host) -> bool:
    """Whether it is this machine, by its spelling alone."""
    if isinstance(host, str):
        return f".{host}".endswith(".localhost")
    return host.is_loopback or host.is_unspecified


class HostList:
    """Each question takes a port. An entry without one stands for every port."""

    def __init__(self, option: str, entries: Iterable[str]) -> None:
        if not isinstance(entries, Iterable) or isinstance(entries, bytes):
            raise ValueError(f"{option} must be a list of hosts. {_FORMS}")
        self.entries = (entries,) if isinstance(entries, str) else tuple(entries)
        self._exact: set[tuple[Host, int | None]] = set()
        self._suffixes: list[tuple[str, int | None]] = []
        self._ranges: list[tuple[Network, int | None]] = []
        for entry in self.entries:
            try:
                self._add(entry)
            except ValueError as error:
                raise ValueError(f"{option} cannot hold {entry!r}: {error}. {_FORMS}") from None

    def names(self, host: Host, port: int) -> bool:
        """Whether this very name or address has an entry of its own."""
        return (host, None) in self._exact or (host, port) in self._exact

    def covers(self, host: Host, port: int) -> bool:
        """Whether the host is named, or lies in a range."""
        return self.names(host, port) or (
            not isinstance(host, str)
            and any(host in network and only in (None, port) for network, only in self._ranges)
        )

    def matches(self, host: Host, port: int) -> bool:
        """Whether the host is covered, or fits a wildcard. An address fits only `*`."""
        name = host if isinstance(host, str) else ""
        return self.covers(host, port) or any(
            name.endswith(suffix) and only in (None, port) for suffix, only in self._suffixes
        )

    def _add(self, entry: object) -> None:
        if not isinstance(entry, str):
            raise ValueError("it is not text")
        if "://" in entry:
            raise ValueError("it is a URL, not a host")
        text, port = entry, None
        if match := _WITH_PORT.fullmatch(entry):
            text, port = match[1], int(match[2])
            if not 0 < port < 65536:
                raise ValueError("a port lies between 1 and 65535")
        if text == "*":
            self._suffixes.append(("", port))
        elif text.startswith("*."):
            self._suffixes.append(("." + _name(text[2:]), port))
        elif ":" in text or "/" in text or _DOTTED_QUAD.fullmatch(text):
            network = _network(text)
            if network.num_addresses == 1:
                self._exact.add((network.network_address, port))
            else:
                self._ranges.append((network, port))
        else:
            self._exact.add((_name(text), port))


def _name(text: str) -> str:
    """Normalise as a URL's host is, or the two would not compare equal."""
    readable = not _NOT_IN_A_NAME.search(text) and URL.can_parse(f"http://{text}/")
    host = host_of(URL(f"http://{text}/").hostname) if readable else None
    if not isinstance(host, str):
        raise ValueError("it is neither a host name nor an address in its usual form")
    return host


def _network(text: str) -> Network:
    if "%" in text:
        raise ValueError("a URL cannot name a zone")
    network = ip_network(re.sub(r"^\[(.*)\]", r"\1", text))
    first = canonical(network.network_address)
    if first.version != network.version:
        return IPv4Network((first, network.prefixlen - 96))
    return network
