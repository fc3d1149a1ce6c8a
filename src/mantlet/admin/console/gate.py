"""What every request passes before its handler, and what every response carries."""

from collections.abc import Mapping
from typing import Protocol

from aiohttp import web
from aiohttp.typedefs import Handler

from mantlet.admin.console.access import ConsoleSession, same
from mantlet.admin.console.person import Role


class Door(Protocol):
    """A way of signing in: the one-time link in `door.py`, or a team's provider in `sign_in.py`."""

    root: str
    """The console's path, as a browser sees it."""
    homes: list[str]
    """The patterns of the paths under which a session's pages arrive."""

    def public_routes(self) -> list[web.RouteDef]:
        """Those that need no session, with paths that follow `root`."""

    def own_origin(self, host: str) -> str:
        """The origin of the console's pages. Raises 421 for a `Host` that is not served."""

    async def session_of(self, request: web.Request) -> ConsoleSession | None:
        """The live session whose cookie the request has."""

    async def keep_notice(self, session: ConsoleSession) -> None:
        """A handler has set or taken the session's notice."""

    async def sign_out(self, request: web.Request) -> web.Response:
        """End the request's session."""

    def turn_away(self, request: web.Request, status: int, problem: str) -> web.Response:
        """The answer for a browser that has no session."""


DOOR = web.AppKey[Door]("door")
ROLES = web.AppKey[Mapping[Handler, Role | None]]("roles")
"""What each handler needs, or `None` if it needs no sign-in. One that is missing is refused."""
SESSION = web.RequestKey("session", ConsoleSession)
FORM = web.RequestKey[Mapping[str, str]]("form")

BODY_BYTES = 16384

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'; frame-ancestors 'none'; "
    "base-uri 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # with no-referrer, a form's Origin would be "null"
    "Server": "mantlet",
    "X-Content-Type-Options": "nosniff",
}


@web.middleware
async def gate(request: web.Request, handler: Handler) -> web.StreamResponse:
    door, roles, asked = request.app[DOOR], request.app[ROLES], request.match_info.handler
    # 1. Is it for us, and not for a name that was pointed at this machine?
    origin = door.own_origin(request.headers.get("Host", ""))

    # 2. Who is it, and does their role reach this far?
    session = None
    if (needed := roles.get(asked)) is not None or asked not in roles:
        if (session := await door.session_of(request)) is None:
            raise web.HTTPUnauthorized(reason="You are not signed in, or your session has ended.")
        request[SESSION] = session
        if error := request.match_info.http_exception:
            raise error
        if needed is None or session.person.role < needed:
            raise web.HTTPForbidden(reason="Your teams do not give you the role that this needs.")

    # 3. A change must come from one of this session's own pages.
    if request.method not in ("GET", "HEAD"):
        site = request.headers.get("Sec-Fetch-Site", "same-origin")
        if request.headers.get("Origin") != origin or site != "same-origin":
            raise web.HTTPForbidden(reason="That came from another page, so nothing was changed.")
        request[FORM] = form = await _form(request)
        if session is not None and not same(form.get("csrf", ""), session.csrf):
            raise web.HTTPForbidden(reason="That form is not this session's. Reload the page.")
    return await handler(request)


async def harden(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


async def _form(request: web.Request) -> dict[str, str]:
    if request.content_type != "application/x-www-form-urlencoded":
        raise web.HTTPUnsupportedMediaType
    try:
        return {key: str(value) for key, value in (await request.post()).items()}
    except (ValueError, LookupError):
        raise web.HTTPBadRequest from None
