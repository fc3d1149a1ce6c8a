"""The URL guard: which host does a URL mean, and may it be reached?

Nothing here opens a socket or resolves a name. `mantlet.egress` does both, under these rules.
"""

from collections.abc import Iterable
from ipaddress import IPv6Address
from typing import NamedTuple

from ada_url import URL

from mantlet.guards.contract import lifted
from mantlet.guards.url import rules
from mantlet.guards.url.addresses import Address, destinations, reach_of_address, reach_of_name
from mantlet.guards.url.hosts import Host, HostList, host_of, is_loopback
from mantlet.guards.url.rules import refusal
from mantlet.model import Resource

_MAX_ENTRIES_SHOWN = 20


class Target(NamedTuple):
    """A URL that the guard has accepted."""

    url: str
    """Normalised: ASCII, and always with a slash after the host."""
    scheme: str
    host: Host
    port: int

    @property
    def authority(self) -> str:
        """The value for a Host header."""
        return self.url.split("/", 3)[2].rpartition("@")[2]

    @property
    def path(self) -> str:
        """The path and query, for a request line."""
        return "/" + self.url.split("/", 3)[3].partition("#")[0]

    @property
    def resources(self) -> list[Resource]:
        """One spelling for each host, so that a policy on it cannot be sidestepped."""
        hosts = (self.host,) if isinstance(self.host, str) else destinations(self.host)
        names = (f"[{host}]" if isinstance(host, IPv6Address) else str(host) for host in hosts)
        return [Resource("host", name, "connect") for name in names]


class UrlGuard:
    """Accepts http and https URLs of public hosts, or of the hosts in `allow_hosts` alone.

    Both lists hold names, `*.example.com`, `*`, addresses and CIDR ranges, each with an optional
    port. `deny_hosts` wins. No wildcard admits a host that is not public.
    """

    def __init__(
        self,
        *,
        allow_hosts: Iterable[str] | None = None,
        deny_hosts: Iterable[str] = (),
        lift: Iterable[str] = (),
    ) -> None:
        self._lifted = lifted(lift, rules.LIFTABLE)
        self._allowed = HostList("allow_hosts", ["*"] if allow_hosts is None else allow_hosts)
        self._denied = HostList("deny_hosts", deny_hosts)

    def check(self, url: str) -> list[Resource]:
        """Return the host that `url` leads to, or raise `Refused`."""
        return self.target(url).resources

    def inspect(self, url: str) -> tuple[str, list[Resource]]:
        """Like `check`, with the normalised URL. Use that one: parsers disagree on the original."""
        target = self.target(url)
        return target.url, target.resources

    def target(self, url: str) -> Target:
        """Like `check`, for code that goes on to connect."""
        parsed = parse(url)
        href = parsed.href
        if len(href) > rules.MAX_URL_LENGTH:
            raise refusal("url.too_long")
        scheme = href.partition(":")[0]
        if scheme not in rules.DEFAULT_PORTS:
            raise refusal("url.scheme", scheme)
        if "url.credentials" not in self._lifted and "@" in href.split("/", 3)[2]:
            raise refusal("url.credentials", parsed.hostname)
        host = host_of(parsed.hostname)
        if host is None:
            raise refusal("url.invalid_host", parsed.hostname)
        port = int(parsed.port or rules.DEFAULT_PORTS[scheme])

        if isinstance(host, str):
            self._admit_name(host, port)
        else:
            self._admit_address(host, port, f"{host} port {port}", private_too=False)
        if not self._allowed.matches(host, port):
            raise refusal("url.host_not_allowed", f"{host} port {port}", allowed=self._summary())
        return Target(href, scheme, host, port)

    def check_address(self, target: Target, address: Address) -> None:
        """Raise `Refused` unless `target` may be reached at `address`, which it resolved to."""
        host, port = target.host, target.port
        named = isinstance(host, str) and self._is_named(host, port)
        self._admit_address(address, port, f"{host} at {address} port {port}", private_too=named)

    def _admit_name(self, name: str, port: int) -> None:
        if self._denied.matches(name, port):
            raise refusal("url.denied_host", f"{name} port {port}")
        reach = reach_of_name(name)
        if reach != "public" and not self._is_named(name, port):
            rule = "url.metadata" if reach == "metadata" else "url.private_host"
            raise refusal(rule, f"{name} port {port}")

    def _admit_address(self, address: Address, port: int, detail: str, private_too: bool) -> None:
        ends = destinations(address)
        if any(self._denied.matches(form, port) for form in (address, *ends)):
            raise refusal("url.denied_host", detail)
        if self._is_named(address, port):
            return
        reaches = {end: reach_of_address(end) for end in ends}
        for end, reach in reaches.items():
            if reach == "metadata" and not self._allowed.names(end, port):
                raise refusal("url.metadata", detail)
        for end, reach in reaches.items():
            if reach == "private" and not (private_too or self._allowed.covers(end, port)):
                raise refusal("url.private_host", detail)

    def _is_named(self, host: Host, port: int) -> bool:
        return self._allowed.names(host, port)

    def _summary(self) -> str:
        entries = self._allowed.entries
        more = ", and others" * (len(entries) > _MAX_ENTRIES_SHOWN)
        return ", ".join(entries[:_MAX_ENTRIES_SHOWN]) + more or "no host"


class DevelopersUrlGuard(UrlGuard):
    """Also accepts this machine, where development servers run."""

    def _is_named(self, host: Host, port: int) -> bool:
        return is_loopback(host) or super()._is_named(host, port)


def parse(url: object, base: str | None = None) -> URL:
    """Parse as browsers do, or raise `Refused`."""
    if not isinstance(url, str):
        raise refusal("url.invalid")
    if len(url) > rules.MAX_URL_LENGTH:
        raise refusal("url.too_long")
    try:
        return URL(url, base)
    except ValueError:  # a lone surrogate too
        raise refusal("url.invalid") from None
