"""Asks the network's own proxy for a tunnel to an address that has been checked."""

import asyncio
import re
import socket

from mantlet.egress.channel import MAX_HEAD_BYTES
from mantlet.guards.url.addresses import Address
from mantlet.system.proxies import Proxy

_STATUS = re.compile(rb"HTTP/1\.[01] (\d{3})")


class ProxyRefused(Exception):
    """No tunnel came about. The message holds none of the proxy's own words."""


async def open_tunnel(
    connection: socket.socket, proxy: Proxy, address: Address, port: int, seconds: float
) -> None:
    """Afterwards `connection` leads to the address. If this raises, it has been closed."""
    authority = f"[{address}]:{port}" if address.version == 6 else f"{address}:{port}"
    login = "".join(f"{name}: {value}\r\n" for name, value in proxy.headers.items())
    request = f"CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\n{login}\r\n"
    try:
        status = _STATUS.match(await _exchange(connection, request.encode(), seconds))
        if status is None:
            raise ProxyRefused("it gave no HTTP answer")
        if not status[1].startswith(b"2"):
            raise ProxyRefused(f"it answered HTTP {status[1].decode()}")
    except BaseException:
        connection.close()
        raise


async def _exchange(connection: socket.socket, request: bytes, seconds: float) -> bytes:
    """The answer's head, or nothing. It is read byte by byte, since what follows is the host's."""
    loop, head = asyncio.get_running_loop(), bytearray()
    try:
        async with asyncio.timeout(seconds):
            await loop.sock_sendall(connection, request)
            while len(head) < MAX_HEAD_BYTES and (byte := await loop.sock_recv(connection, 1)):
                head += byte
                if head.endswith(b"\r\n\r\n"):
                    return bytes(head)
    except OSError:
        pass
    return b""
