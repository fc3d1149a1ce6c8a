"""The one place where a guarded connection is opened.

A name is resolved once, and only the addresses from that answer are dialled. So an answer that
changes between the check and the connection (DNS rebinding) changes nothing.
"""

import asyncio
import functools
import socket
import ssl
from collections.abc import Awaitable, Callable, Sequence
from ipaddress import ip_address
from itertools import chain, zip_longest

from mantlet.guards.url.addresses import Address, canonical
from mantlet.guards.url.guard import Target, UrlGuard

Resolver = Callable[[str], Awaitable[Sequence[Address]]]
Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]

_STEP_SECONDS = 15
_SECONDS_BEFORE_NEXT_ADDRESS = 3
_MAX_ATTEMPTS = 6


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
    context = await asyncio.to_thread(_tls_context) if tls else None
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


@functools.cache
def _tls_context() -> ssl.SSLContext:
    return ssl.create_default_context()
