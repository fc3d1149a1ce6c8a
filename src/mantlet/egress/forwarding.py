"""Carrying a request that the proxy has accepted, and its answer."""

import asyncio
import contextlib

import h11

from mantlet.egress.channel import Channel, Head
from mantlet.guards.url.guard import Target

_HOP_BY_HOP = frozenset(
    {
        *(b"connection", b"keep-alive", b"te", b"trailer", b"upgrade", b"host"),
        *(b"proxy-authenticate", b"proxy-authorization", b"proxy-connection"),
    }
)
# h11 frames a body by these, so naming one in Connection must not remove it.
_FRAMING = frozenset({b"content-length", b"transfer-encoding"})


async def tunnel(client: Channel, server: Channel) -> None:
    await client.send(h11.Response(status_code=200, headers=[], reason=b"Connection established"))
    async with asyncio.TaskGroup() as directions:
        directions.create_task(client.pour_into(server))
        directions.create_task(server.pour_into(client))


async def forward(request: h11.Request, target: Target, client: Channel, server: Channel) -> None:
    """Send what was checked, serialised again. A redirect goes back to the client unfollowed."""
    headers = [(b"Host", target.authority.encode()), *_end_to_end(request)]
    headers.append((b"Connection", b"close"))
    # Only the host was judged, so the rest stays as it was spelt if it is plain where that starts.
    origin = f"{target.scheme}://{target.authority}".encode()
    is_plain = request.target.startswith(origin + b"/")
    path = request.target[len(origin) :].partition(b"#")[0] if is_plain else target.path
    await server.send(h11.Request(method=request.method, target=path, headers=headers))
    # Both at once: a server may answer before it has the body, and a client may wait for a 100.
    async with asyncio.TaskGroup() as directions:
        upload = directions.create_task(_upload(client, server))
        await _download(server, client)
        upload.cancel()


async def _upload(client: Channel, server: Channel) -> None:
    with contextlib.suppress(ConnectionError):  # a server that stopped reading may have answered
        async for data in client.body():
            await server.send(h11.Data(data))
        await server.send(h11.EndOfMessage())


async def _download(server: Channel, client: Channel) -> None:
    while isinstance(head := await server.receive(), h11.InformationalResponse):
        if client.http.their_http_version == b"1.1":
            status, headers = head.status_code, _end_to_end(head)
            await client.send(h11.InformationalResponse(status_code=status, headers=headers))
    if not isinstance(head, h11.Response):
        raise ConnectionResetError
    await client.send(
        h11.Response(status_code=head.status_code, headers=_end_to_end(head), reason=head.reason)
    )
    async for data in server.body():
        await client.send(h11.Data(data))
    await client.send(h11.EndOfMessage())


def _end_to_end(head: Head) -> list[tuple[bytes, bytes]]:
    listed = b",".join(value for name, value in head.headers if name == b"connection")
    dropped = _HOP_BY_HOP.union(name.strip() for name in listed.lower().split(b",")) - _FRAMING
    return [pair for pair in head.headers.raw_items() if pair[0].lower() not in dropped]
