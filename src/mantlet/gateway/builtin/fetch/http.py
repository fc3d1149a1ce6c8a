"""One GET request, on a connection from `egress.dial`. No cookie, cache or proxy is involved."""

import base64
import contextlib
import zlib
from email.message import Message
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

import h11

from mantlet import __version__
from mantlet.egress.channel import Channel, header
from mantlet.egress.dialling import Resolver, dial
from mantlet.guards.url.guard import Target, UrlGuard, parse

_REDIRECTS = frozenset({301, 302, 303, 307, 308})
_HEADERS = (
    ("User-Agent", f"mantlet/{__version__}"),
    ("Accept", "text/html, text/*;q=0.9, application/json;q=0.9, */*;q=0.5"),
    ("Accept-Encoding", "gzip"),
    ("Connection", "close"),
)
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32
_MAX_TYPE_LENGTH = 200


class FetchFailed(Exception):
    """An ordinary failure. The message is fit for the model."""


class Redirect(NamedTuple):
    """An answer that points elsewhere."""

    location: str


class FetchedPage(NamedTuple):
    """An answer with its body, which is inflated but not yet decoded."""

    url: str
    status: int
    media_type: str
    charset: str | None
    body: bytes
    truncated: bool


async def get(
    guard: UrlGuard, target: Target, max_bytes: int, resolver: Resolver
) -> FetchedPage | Redirect:
    streams = await dial(guard, target, tls=target.scheme == "https", resolver=resolver)
    server = Channel(h11.CLIENT, *streams)
    try:
        await server.send(_request(target), h11.EndOfMessage())
        while isinstance(head := await server.receive(), h11.InformationalResponse):
            pass
        if not isinstance(head, h11.Response):
            raise ConnectionResetError
        if head.status_code in _REDIRECTS and (location := header(head, b"location")):
            return Redirect(location.decode(errors="replace"))
        body, truncated = await _read(server, header(head, b"content-encoding"), max_bytes)
    except (OSError, h11.ProtocolError, zlib.error):
        raise FetchFailed("The server's answer broke off, or was not valid HTTP.") from None
    finally:
        server.abort()
    url = parse(target.url)
    url.username = url.password = ""
    return FetchedPage(url.href, head.status_code, *_content_type(head), body, truncated)


def _request(target: Target) -> h11.Request:
    headers = [("Host", target.authority), *_HEADERS]
    url = parse(target.url)
    if url.username or url.password:  # only where url.credentials is lifted
        login = base64.b64encode(unquote_to_bytes(f"{url.username}:{url.password}"))
        headers.append(("Authorization", f"Basic {login.decode()}"))
    return h11.Request(method="GET", target=target.path, headers=headers)


async def _read(server: Channel, encoding: bytes | None, limit: int) -> tuple[bytes, bool]:
    """Return at most `limit` bytes, and whether there were more before or after inflating."""
    encoding = (encoding or b"identity").lower()
    if encoding not in (b"identity", b"gzip", b"x-gzip", b"deflate"):
        raise FetchFailed("The server compressed the page in a way that was not asked for.")
    inflater = None if encoding == b"identity" else zlib.decompressobj(_GZIP_OR_ZLIB)
    body, received = bytearray(), 0
    async with contextlib.aclosing(server.body()) as chunks:
        async for data in chunks:
            received += len(data)
            if inflater is None:
                body += data
            while inflater and data and len(body) <= limit:
                if inflater.eof:  # gzip streams can follow one another
                    inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
                body += inflater.decompress(data, limit + 1 - len(body))
                data = inflater.unused_data
            if max(received, len(body)) > limit:
                return bytes(body[:limit]), True
    if inflater and received and not inflater.eof:
        raise ConnectionResetError
    return bytes(body), False


def _content_type(head: h11.Response) -> tuple[str, str | None]:
    value = header(head, b"content-type")
    if not value:
        return "no type given", None
    message = Message()
    message["Content-Type"] = value[:_MAX_TYPE_LENGTH].decode("ascii", "ignore")
    charset = message.get_param("charset")
    return message.get_content_type(), charset if isinstance(charset, str) else None
