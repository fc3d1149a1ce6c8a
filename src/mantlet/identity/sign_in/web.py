"""The requests of a sign-in. The server chooses their URLs, so each goes through the URL rules."""

import asyncio
import socket
from collections.abc import Iterable, Mapping
from ipaddress import ip_address
from typing import Any, Literal, NamedTuple, TypeVar

import aiohttp
import msgspec
from aiohttp.abc import ResolveResult
from yarl import URL

from mantlet.guards.url.addresses import (
    Address,
    canonical,
    destinations,
    reach_of_address,
    reach_of_name,
)
from mantlet.guards.url.guard import Target, UrlGuard, parse
from mantlet.guards.url.hosts import Host, host_of, is_loopback
from mantlet.guards.url.rules import refusal
from mantlet.identity.credential_source import NoCredential
from mantlet.model import Refused
from mantlet.system.outgoing import NETWORK_ERRORS, cause_of, http_client
from mantlet.system.proxies import UnusableProxy, proxy_for
from mantlet.system.text import printable

T = TypeVar("T")
Zone = Literal["public", "private", "loopback"]
"""Where a server is. Its provider may be there too, or anywhere before that in this list."""

TIMEOUT_SECONDS = 15
_ANSWER_BYTES = 256 * 1024
_ZONES: tuple[Zone, ...] = ("public", "private", "loopback")
_HEADERS = {"accept": "application/json"}
_NEVER_SENT = (
    *(aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError),
    *(aiohttp.ClientHttpProxyError, UnusableProxy),
)


class SignInError(NoCredential):
    """A step has failed. The message holds none of the provider's own words, and `detail` may."""

    def __init__(self, message: str, detail: str = "") -> None:
        super().__init__(message)
        self.detail = printable(detail[:300])
        """For the person at a terminal, and never for a log or the model."""


class NoAnswer(SignInError):
    """The request may have arrived, and nobody knows what became of it."""


class Reply(NamedTuple):
    """An HTTP answer."""

    status: int
    body: bytes
    challenge: str
    location: str

    def read(self, shape: type[T]) -> T | None:
        """The JSON body, if it has this shape. Some providers write numbers as strings."""
        try:
            return msgspec.json.decode(self.body, type=shape, strict=False)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            return None


class Reach(msgspec.Struct, frozen=True):
    """Which hosts a sign-in may contact, besides public ones."""

    zone: Zone = "public"
    named: tuple[str, ...] = ()
    """The hosts that the config names, each with its port."""

    @classmethod
    def of(cls, server_url: str, *configured: str) -> "Reach":
        """As far as the spelling of the config's URLs tells."""
        urls = [parse(url) for url in (server_url, *configured) if url]
        ports = {"http:": "80", "https:": "443"}
        named = tuple(f"{url.hostname}:{url.port or ports[url.protocol]}" for url in urls)
        return cls(zone_of(host_of(urls[0].hostname) or "") or "public", named)


def zone_of(host: Host) -> Zone | None:
    """`None` for a cloud's metadata service, which is in no zone."""
    if isinstance(host, str):
        reaches = {reach_of_name(host)}
    else:
        reaches = set(map(reach_of_address, destinations(host)))
    if "metadata" in reaches:
        return None
    if is_loopback(host) or (not isinstance(host, str) and host.is_unspecified):
        return "loopback"
    return "private" if "private" in reaches else "public"


class ProviderGuard(UrlGuard):
    """The URL guard, which also accepts what is within `reach`, and insists on TLS."""

    def __init__(self, reach: Reach) -> None:
        super().__init__(allow_hosts=["*", *reach.named])
        self._zones = _ZONES[1 : _ZONES.index(reach.zone) + 1]

    def accept(self, url: str) -> Target:
        """The URL as it is to be requested or opened, or `SignInError`."""
        try:
            target = self.target(url)
        except Refused as refused:
            raise _off_limits(refused, url) from None
        if target.scheme != "https" and not is_loopback(target.host):
            raise SignInError("a sign-in would send secrets in the clear. Use https", url)
        return target

    def check_address(self, target: Target, address: Address) -> None:
        """A private name, which the server chose, must not lead to this machine either."""
        is_configured = super()._is_named(target.host, target.port)
        if zone_of(address) == "loopback" and not (is_configured or "loopback" in self._zones):
            raise refusal("url.private_host", f"{target.host} at {address}")
        super().check_address(target, address)

    def _is_named(self, host: Host, port: int) -> bool:
        return zone_of(host) in self._zones or super()._is_named(host, port)


class _CheckedResolver(aiohttp.ThreadedResolver):
    """The addresses that are checked are the ones that are dialled."""

    def __init__(self, guard: UrlGuard, target: Target) -> None:
        super().__init__()
        self._guard, self._target = guard, target
        self.zones: set[Zone | None] = set()

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        answers = await super().resolve(host, port, family)
        if host.rstrip(".") == self._target.host:  # any other is the user's own proxy
            for answer in answers:
                address = canonical(ip_address(answer["host"]))
                self._guard.check_address(self._target, address)
                self.zones.add(zone_of(address))
        return answers


async def request(reach: Reach, method: str, url: str, **options: Any) -> Reply:
    """One request. A redirect is not followed, since it would take the body to another host."""
    return (await locate(reach, method, url, **options))[0]


async def locate(
    reach: Reach,
    method: str,
    url: str,
    *,
    headers: Mapping[str, str] | None = None,
    read_body: bool = True,
    **options: Any,
) -> tuple[Reply, Zone]:
    """Like `request`, with the zone that the answer came from, if a name hid that."""
    guard = ProviderGuard(reach)
    target = guard.accept(url)
    resolver = _CheckedResolver(guard, target)
    try:
        async with (
            asyncio.timeout(TIMEOUT_SECONDS),
            http_client(resolver=resolver) as http,
            http.request(
                method,
                URL(target.url, encoded=True),
                headers={**_HEADERS, **(headers or {})},
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(connect=TIMEOUT_SECONDS * 2 / 3),
                **options,
            ) as answer,
        ):
            body = await _body(answer) if read_body else b""
    except Refused as refused:
        raise _off_limits(refused, url) from None
    except (*NETWORK_ERRORS, ValueError) as error:
        kind = SignInError if isinstance(error, _NEVER_SENT) else NoAnswer
        problem = f"a host of the sign-in could not be reached ({cause_of(error)})"
        raise kind(problem, target.authority) from None
    challenge = ", ".join(answer.headers.getall("www-authenticate", ()))
    reply = Reply(answer.status, body, challenge, answer.headers.get("location", ""))
    # A proxy resolves the name for itself, so our answer says nothing of where it went.
    is_direct = proxy_for(target.scheme, str(target.host), target.port) is None
    return reply, _outermost(resolver.zones if is_direct else ())


async def _body(answer: aiohttp.ClientResponse) -> bytes:
    body = bytearray()
    async for chunk in answer.content.iter_any():
        body += chunk
        if len(body) > _ANSWER_BYTES:
            return b""
    return bytes(body)


def _outermost(zones: Iterable[Zone | None]) -> Zone:
    """One public address among a name's answers makes the server a public one."""
    return min((zone or "public" for zone in zones), key=_ZONES.index, default="public")


def _off_limits(refused: Refused, url: str) -> SignInError:
    return SignInError(
        f"the server names an address for its sign-in that Mantlet does not contact "
        f"({refused.rule}). If that is your own provider, name it as oauth.issuer in the config",
        url,
    )
