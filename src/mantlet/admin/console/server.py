"""Serves the console: to one person with the one-time link, or to a team."""

import contextlib
import logging
import socket
from collections.abc import AsyncIterator
from importlib.resources import files

from aiohttp import web
from aiohttp.typedefs import Handler

from mantlet.admin.console.access import Access
from mantlet.admin.console.door import LinkDoor
from mantlet.admin.console.gate import BODY_BYTES, DOOR, ROLES, SESSION, Door, gate, harden
from mantlet.admin.console.person import Role
from mantlet.admin.console.rendering import page, see
from mantlet.admin.console.routes import ROUTES
from mantlet.admin.console.state import STATE, State
from mantlet.config import Config
from mantlet.model import SetupError
from mantlet.store import StoreError

log = logging.getLogger("mantlet")

_STATIC = {
    "console.css": "text/css",
    "console.js": "text/javascript",
    "home.js": "text/javascript",
    "icon.svg": "image/svg+xml",
}
_LINE_BYTES = 65536
"""A browser sends us the cookies of every other loopback server too."""


@contextlib.asynccontextmanager
async def serving(config: str | None, listener: socket.socket) -> AsyncIterator[Access]:
    """For one person."""
    access = Access(listener.getsockname()[1])
    async with _opened(config) as state, _running(application(access, state), listener):
        yield access


@contextlib.asynccontextmanager
async def serving_team(config: Config, listener: socket.socket) -> AsyncIterator[None]:
    """For those who can sign in at the config's provider."""
    from mantlet.admin.console.sign_in import TeamDoor  # one person needs none of its libraries

    async with _opened(config.file) as state:
        door = TeamDoor(config, state)
        try:
            if await state.opened():
                await door.open()  # a wrong key is reported at the start
            async with _running(application(door, state), listener):
                yield
        finally:
            await door.close()


def application(way_in: Access | Door, state: State) -> web.Application:
    door: Door = LinkDoor(way_in) if isinstance(way_in, Access) else way_in
    public = [*door.public_routes(), web.get("static/{file}", _static)]
    app = web.Application(middlewares=[_faults, gate], client_max_size=BODY_BYTES)
    app[DOOR], app[STATE] = door, state
    roles: dict[Handler, Role | None] = {one.handler: one.role for one in ROUTES}
    app[ROLES] = roles | dict.fromkeys([_to_the_root, *(one.handler for one in public)])
    app.on_response_prepare.append(harden)
    for root in dict.fromkeys([door.root, "/"]):
        app.add_routes(web.route(r.method, root + r.path, r.handler, **r.kwargs) for r in public)
    for home in door.homes:
        app.add_routes(web.route(one.method, home + one.path, one.handler) for one in ROUTES)
    if door.root != "/":
        app.router.add_get(door.root.removesuffix("/"), _to_the_root)
    return app


@contextlib.asynccontextmanager
async def _opened(config: str | None) -> AsyncIterator[State]:
    state = State(config)
    try:
        await state.opened()  # a state that cannot be used is reported at the start
        yield state
    finally:
        await state.close()


@contextlib.asynccontextmanager
async def _running(app: web.Application, listener: socket.socket) -> AsyncIterator[None]:
    runner = web.AppRunner(
        app,
        access_log=None,
        shutdown_timeout=1,
        auto_decompress=False,
        max_line_size=_LINE_BYTES,
        max_field_size=_LINE_BYTES,
    )
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        yield
    finally:
        await runner.cleanup()


@web.middleware
async def _faults(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        response = await handler(request)
    except web.HTTPError as error:
        response = await _fault(request, error.status, error.reason)
    except (StoreError, SetupError) as error:
        response = await _fault(request, 503, _as_told(request, error))
    if SESSION in request:
        with contextlib.suppress(StoreError, SetupError):  # what it tells of has been done
            await request.app[DOOR].keep_notice(request[SESSION])
    return response


def _as_told(request: web.Request, error: Exception) -> str:
    """The cause may name the database or a file, which only an administrator is shown."""
    if SESSION in request and request[SESSION].person.is_admin:
        return str(error)
    log.error("the console cannot use its state: %s", error)
    return "The console cannot use its state. Its log says why."


async def _fault(request: web.Request, status: int, problem: str) -> web.Response:
    if SESSION in request:
        return await page(request, "fault", status, problem=problem)
    return request.app[DOOR].turn_away(request, status, problem)


async def _to_the_root(request: web.Request) -> web.Response:
    return see(request.app[DOOR].root)


async def _static(request: web.Request) -> web.Response:
    if (name := request.match_info["file"]) not in _STATIC:
        raise web.HTTPNotFound
    text = files("mantlet.admin.console").joinpath("static", name).read_text("utf-8")
    return web.Response(text=text, content_type=_STATIC[name])
