"""The console's routes, and serving them."""

import contextlib
import socket
from collections.abc import AsyncIterator
from importlib.resources import files

from aiohttp import web
from aiohttp.typedefs import Handler

from mantlet.admin.console import calls, decisions, entry
from mantlet.admin.console.access import Access
from mantlet.admin.console.gate import ACCESS, BODY_BYTES, FORM, SESSION, gate, harden
from mantlet.admin.console.rendering import page, render, see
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
    app.on_response_prepare.append(harden)
    app.add_routes(
        [
            web.get("/", _door, name="door"),
            web.post("/", _sign_in, name="door"),
            web.get("/static/{file}", _static, name="static"),
            web.get("/{session}/", calls.log),
            web.get("/{session}/entry", entry.entry),
            web.get("/{session}/approvals", decisions.approvals),
            web.post("/{session}/approvals", decisions.decide),
            web.get("/{session}/tools", decisions.tools),
            web.post("/{session}/tools", decisions.accept),
            web.get("/{session}/callers", decisions.callers),
            web.post("/{session}/callers", decisions.change_caller),
            web.get("/{session}/audit", _audit),
            web.post("/{session}/audit", _verify),
            web.post("/{session}/sign-out", _sign_out),
        ]
    )
    return app


@web.middleware
async def _faults(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except web.HTTPUnauthorized:
        return render("door", 401, problem="You are not signed in, or your session has ended.")
    except web.HTTPError as error:
        status, problem = error.status, error.reason
    except (StoreError, SetupError) as error:
        status, problem = 503, str(error)
    if SESSION in request:
        return await page(request, "fault", status, problem=problem)
    return render("door", status, problem=problem)


async def _door(request: web.Request) -> web.Response:
    """Opening a link signs in. A browser's look ahead does not use it up, and nor does a click on
    another site's page, after which the browser would hold the cookie back: those get a button."""
    token, headers = request.query.get("token", ""), request.headers
    is_opened = headers.get("Sec-Fetch-Site", "none") == "none" and "Sec-Purpose" not in headers
    if token and is_opened and request.method == "GET":
        return _admit(request, token)
    return render("door", 401, problem=None, token=token)


async def _sign_in(request: web.Request) -> web.Response:
    return _admit(request, request[FORM].get("link", ""))


def _admit(request: web.Request, link: str) -> web.Response:
    session = request.app[ACCESS].sign_in(link)
    if session is None:
        raise web.HTTPForbidden(reason="That link is wrong, has been used or has expired.")
    response = see(session.path)
    response.set_cookie(
        session.name, session.cookie, path=session.path, httponly=True, samesite="Strict"
    )
    return response


async def _sign_out(request: web.Request) -> web.Response:
    session = request[SESSION]
    request.app[ACCESS].sign_out(session)
    response = see("/")
    response.del_cookie(session.name, path=session.path)
    return response


async def _static(request: web.Request) -> web.Response:
    if (name := request.match_info["file"]) not in _STATIC:
        raise web.HTTPNotFound
    text = files("mantlet.admin.console").joinpath("static", name).read_text("utf-8")
    return web.Response(text=text, content_type=_STATIC[name])


async def _audit(request: web.Request) -> web.Response:
    return await page(request, "audit")


async def _verify(request: web.Request) -> web.Response:
    request.app[STATE].verification.ask()
    return see(f"{request[SESSION].path}audit")
