"""Serves the console."""

import contextlib
import socket
from collections.abc import AsyncIterator
from importlib.resources import files

from aiohttp import web
from aiohttp.typedefs import Handler

from mantlet.admin.console import door
from mantlet.admin.console.access import Access
from mantlet.admin.console.gate import ACCESS, BODY_BYTES, ROLES, SESSION, gate, harden
from mantlet.admin.console.rendering import page, render
from mantlet.admin.console.routes import ROUTES
from mantlet.admin.console.state import STATE, State
from mantlet.model import SetupError
from mantlet.store import StoreError

_STATIC = {"console.css": "text/css", "console.js": "text/javascript", "icon.svg": "image/svg+xml"}
_LINE_BYTES = 65536
"""A browser sends us the cookies of every other loopback server too."""


@contextlib.asynccontextmanager
async def serving(config: str | None, listener: socket.socket) -> AsyncIterator[Access]:
    access, state = Access(listener.getsockname()[1]), State(config)
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(state.close)
        await state.opened()  # a state that cannot be used is reported at the start
        runner = web.AppRunner(
            application(access, state),
            access_log=None,
            shutdown_timeout=1,
            auto_decompress=False,
            max_line_size=_LINE_BYTES,
            max_field_size=_LINE_BYTES,
        )
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.SockSite(runner, listener).start()
        yield access


def application(access: Access, state: State) -> web.Application:
    app = web.Application(middlewares=[_faults, gate], client_max_size=BODY_BYTES)
    app[ACCESS], app[STATE] = access, state
    app[ROLES] = {route.handler: route.role for route in ROUTES}
    app.on_response_prepare.append(harden)
    app.add_routes(
        [
            web.get("/", door.door, name="door"),
            web.post("/", door.sign_in, name="door"),
            web.get("/static/{file}", _static, name="static"),
            *(web.route(one.method, f"/{{session}}/{one.path}", one.handler) for one in ROUTES),
        ]
    )
    return app


@web.middleware
async def _faults(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except web.HTTPUnauthorized:
        return render(
            "door", 401, root="/", problem="You are not signed in, or your session has ended."
        )
    except web.HTTPError as error:
        status, problem = error.status, error.reason
    except (StoreError, SetupError) as error:
        status, problem = 503, str(error)
    if SESSION in request:
        return await page(request, "fault", status, problem=problem)
    return render("door", status, root="/", problem=problem)


async def _static(request: web.Request) -> web.Response:
    if (name := request.match_info["file"]) not in _STATIC:
        raise web.HTTPNotFound
    text = files("mantlet.admin.console").joinpath("static", name).read_text("utf-8")
    return web.Response(text=text, content_type=_STATIC[name])
