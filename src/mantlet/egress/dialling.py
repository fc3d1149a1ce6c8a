"""The one place where a guarded connection is opened.

A name is resolved once, and only the addresses from that answer are dialled. So an answer that
changes between the check and the connection (DNS rebinding) changes nothing. That holds behind
a company's proxy too, which is given the address and never the name.
"""

import asyncio
import os
import socket
import ssl
from collections.abc import Awaitable, Callable, Sequence
from ipaddress import ip_address
from itertools import chain, zip_longest

from mantlet.egress.company_proxy import ProxyRefused, open_tunnel
from mantlet.guards.url.addresses import Address, canonical
from mantlet.guards.url.guard import Target, UrlGuard
from mantlet.system.certificates import tls_context
from mantlet.system.proxies import Proxy, UnusableProxy, proxy_for

Resolver = Callable[[str], Awaitable[Sequence[Address]]]
Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]

_STEP_SECONDS = 15
_SECONDS_BEFORE_NEXT_ADDRESS = 3
_MAX_ATTEMPTS = 6
_THROUGH_PROXY = "MANTLET_PROXY_EGRESS"


class Unreachable(Exception):
    """The host is allowed, but no connection came about. The message is fit for the model."""


async def system_resolver(name: str) -> list[Address]:
    answers = await asyncio.get_running_loop().getaddrinfo(name, None, type=socket.SOCK_STREAM)
    return [ip_address(answer[4][0]) for answer in answers]


async def dial(
    guard: UrlGuard,
    target: Target,
    *,
    tls: bool = False,
    resolver: Resolver = system_resolver,
    before_connecting: Callable[[], Awaitable[None]] | None = None,
) -> Streams:
    """Connect to `target`, which `guard.target` returned, or raise `Refused` or `Unreachable`."""
    # 1. Resolve, once.
    host = target.host
    addresses = await _resolve(host, resolver) if isinstance(host, str) else [host]

    # 2. One bad address refuses the host: the order of an answer must not decide.
    for address in addresses:
        guard.check_address(target, address)
    if before_connecting:
        await before_connecting()

    # 3. Connect by number. The name serves only to verify the certificate.
    context = await asyncio.to_thread(tls_context) if tls else None
    if proxy := _proxy_for(target, addresses):
        connection = await _connect_through(proxy, addresses, target.port)
    else:
        connection = await _connect_to_any(addresses, target.port)
    try:
        async with asyncio.timeout(_STEP_SECONDS):
            name = str(host) if tls else None
            return await asyncio.open_connection(sock=connection, ssl=context, server_hostname=name)
    except ssl.SSLCertVerificationError as error:
        raise Unreachable(f"The host's certificate is not valid: {error.verify_message}") from None
    except OSError:
        raise Unreachable("The TLS handshake with the host failed.") from None


async def _resolve(name: str, resolver: Resolver) -> list[Address]:
    try:
        async with asyncio.timeout(_STEP_SECONDS):
            answers = await resolver(name)
    except OSError:
        answers = []
    if not answers:
        raise Unreachable("The host's name could not be resolved. Check its spelling.")
    return list(dict.fromkeys(map(canonical, answers)))


def _proxy_for(target: Target, addresses: list[Address]) -> Proxy | None:
    """Only on request: many proxies refuse a bare address that can be reached without them."""
    if os.environ.get(_THROUGH_PROXY) != "1":
        return None
    try:
        ways = [
            proxy_for(target.scheme, str(host), target.port) for host in (target.host, *addresses)
        ]
    except UnusableProxy as error:
        raise Unreachable(f"{error}.") from None
    return ways[0] if all(ways) else None


async def _connect_through(proxy: Proxy, addresses: list[Address], port: int) -> socket.socket:
    if proxy.scheme != "http":
        raise Unreachable(f"With {_THROUGH_PROXY}, the proxy's own URL must begin with http://.")
    problem = ""
    for address in addresses[:_MAX_ATTEMPTS]:
        try:
            at = await _resolve(proxy.host, system_resolver)
            connection = await _connect_to_any(at, proxy.port)
        except Unreachable:
            raise Unreachable("The network's proxy accepts no connection.") from None
        try:
            await open_tunnel(connection, proxy, address, port, _STEP_SECONDS)
            return connection
        except ProxyRefused as refused:
            problem = str(refused)
    raise Unreachable(f"The network's proxy did not connect to the host: {problem}.")


async def _connect_to_any(addresses: list[Address], port: int) -> socket.socket:
    # The families take turns, because a broken IPv6 route often drops packets in silence.
    preferred = [address for address in addresses if address.version == addresses[0].version]
    others = [address for address in addresses if address.version != addresses[0].version]
    turns = list(filter(None, chain(*zip_longest(preferred, others))))[:_MAX_ATTEMPTS]
    for address in turns:
        seconds = _STEP_SECONDS if address is turns[-1] else _SECONDS_BEFORE_NEXT_ADDRESS
        try:
            async with asyncio.timeout(seconds):
                return await _connect(address, port)
        except OSError:
            continue
    raise Unreachable(f"The host did not accept a connection on port {port}.")


async def _connect(address: Address, port: int) -> socket.socket:
    family = socket.AF_INET if address.version == 4 else socket.AF_INET6
    connection = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    try:
        connection.setblocking(False)
        await asyncio.get_running_loop().sock_connect(connection, (str(address), port))
    except BaseException:
        connection.close()
        raise
    return connection
