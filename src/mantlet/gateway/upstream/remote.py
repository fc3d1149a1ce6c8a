"""HTTP requests to one server, with its credential and cookies. None leaves the server's origin."""

import contextlib
from collections.abc import Mapping

import aiohttp
from yarl import URL

from mantlet.gateway.upstream.cookies import Cookies
from mantlet.gateway.upstream.link import ServerFailure
from mantlet.identity.credential_source import CredentialSource, Rejection
from mantlet.model import Caller
from mantlet.protocol import jsonrpc
from mantlet.protocol.jsonrpc import Message
from mantlet.system.outgoing import NETWORK_ERRORS, http_client

STREAM = "text/event-stream"
_REDIRECTS = (307, 308)  # any other would turn a POST into a GET
_MAX_REDIRECTS = 5


class Remote:
    """What both HTTP transports send their requests through."""

    def __init__(
        self, url: str, configured: Mapping[str, str], credentials: CredentialSource | None
    ) -> None:
        self._url = url
        self._credentials = credentials
        self._is_signed_in = False
        self._http = http_client()
        self.cookies = Cookies()
        self.headers = {
            **{header.lower(): value for header, value in configured.items()},
            "accept": f"application/json, {STREAM}",
            "content-type": "application/json",
        }
        """They go with every request."""

    async def open(
        self,
        method: str,
        caller: Caller | None,
        extra: Mapping[str, str],
        message: Message | None = None,
        url: URL | None = None,
    ) -> aiohttp.ClientResponse:
        """Send under the server's own credential, and renew that once if it is turned away."""
        url = url or URL(self._url)
        body = None if message is None else jsonrpc.encode(message)
        if self._credentials is None:
            return await self._send(method, url, caller, extra, body)
        for is_repeat in (False, True):
            sent = await self._credentials.headers(caller)
            if self._is_signed_in and not sent:  # a cookie must not keep the account open
                self.cookies = Cookies()
            self._is_signed_in = bool(sent)
            reply = await self._send(method, url, caller, {**extra, **sent}, body)
            if reply.status not in (401, 403):
                break
            reply.release()  # the server did not act on it, so it is safe to send again
            challenge = ", ".join(reply.headers.getall("www-authenticate", ()))
            rejection = Rejection(reply.status, challenge, sent, is_repeat)
            if not await self._credentials.rejected(caller, rejection):
                break
        return reply

    def refusal(self, name: str, status: int) -> ServerFailure:
        """The failure for a 401 or 403 that `open` could not mend."""
        where = "headers" if self._credentials is None else "oauth table"
        return ServerFailure(
            name, f"refused Mantlet's credential (HTTP {status}). Check its {where}"
        )

    def within_origin(self, base: URL, reference: str) -> URL | None:
        """Where a server's reference leads, unless that is another scheme, host or port."""
        home = URL(self._url)
        with contextlib.suppress(ValueError):
            url = base.join(URL(reference))
            if (url.scheme, url.raw_host, url.port) == (home.scheme, home.raw_host, home.port):
                return url.with_user(home.user).with_password(home.password)
        return None

    async def close(self) -> None:
        await self._http.close()

    async def _send(
        self,
        method: str,
        url: URL,
        caller: Caller | None,
        extra: Mapping[str, str],
        body: bytes | None,
    ) -> aiohttp.ClientResponse:
        for _ in range(1 + _MAX_REDIRECTS):
            headers = {**self.headers, **extra}
            if cookies := self.cookies.header(caller, url, headers.get("cookie", "")):
                headers["cookie"] = cookies
            reply = await self._http.request(
                method, url, data=body, headers=headers, allow_redirects=False
            )
            self.cookies.keep(caller, reply)
            location = reply.headers.get("location") if reply.status in _REDIRECTS else None
            if not location or (moved := self.within_origin(url, location)) is None:
                break
            reply.release()
            url = moved
        return reply


def is_stream(reply: aiohttp.ClientResponse) -> bool:
    return reply.status == 200 and reply.content_type == STREAM


async def next_chunk(reply: aiohttp.ClientResponse) -> bytes:
    """A stream that breaks is like one that ends."""
    try:
        return await reply.content.readany()
    except NETWORK_ERRORS:
        return b""
