"""The loopback address to which a provider sends the browser back: RFC 8252, section 7.3."""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from urllib.parse import urlsplit

from aiohttp import web

from mantlet.identity.sign_in.web import SignInError

Answer = Callable[[str], Awaitable[tuple[int, str]]]
"""From the query of a request to the status and the text of the page."""

_HEADERS = {
    "cache-control": "no-store",
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
}


class Callback:
    """Holds its port from the start, so that no other program can take the code."""

    def __init__(self, url: str = "") -> None:
        """Without a `url`, any free port will do."""
        parts = urlsplit(url or "http://127.0.0.1:0/callback")
        host = "127.0.0.1" if parts.hostname == "localhost" else str(parts.hostname)
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            self._socket = socket.create_server((host, parts.port or 0), family=family)
        except OSError:
            problem = f"port {parts.port} is not free for the sign-in. End what listens there"
            raise SignInError(problem) from None
        self.url = url or f"http://127.0.0.1:{self._socket.getsockname()[1]}/callback"
        self._path = parts.path or "/"
        self._runner: web.ServerRunner | None = None

    async def serve(self, answer: Answer) -> None:
        async def handle(request: web.BaseRequest) -> web.Response:
            status, text = 404, "Not found."
            if request.method == "GET" and request.rel_url.raw_path == self._path:
                # The browser may hang up while the code is being exchanged.
                status, text = await asyncio.shield(answer(request.rel_url.raw_query_string))
            return web.Response(status=status, text=text, headers=_HEADERS)

        self._runner = web.ServerRunner(web.Server(handle, access_log=None), shutdown_timeout=1)
        await self._runner.setup()
        await web.SockSite(self._runner, self._socket).start()

    async def close(self) -> None:
        if runner := self._runner:
            self._runner = None
            await runner.cleanup()
        self._socket.close()
