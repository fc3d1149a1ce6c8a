"""What every request passes before its handler, and what every response carries."""

from collections.abc import Mapping

from aiohttp import web
from aiohttp.typedefs import Handler

from mantlet.admin.console.access import Access, ConsoleSession, same
from mantlet.admin.console.person import Role

ACCESS = web.AppKey("access", Access)
ROLES = web.AppKey[Mapping[Handler, Role]]("roles")
SESSION = web.RequestKey("session", ConsoleSession)
FORM = web.RequestKey[Mapping[str, str]]("form")

PUBLIC = frozenset({"door", "static"})
"""The names of the routes that need no sign-in. Every other does, and so does a missing one."""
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
    access, host = request.app[ACCESS], request.headers.get("Host")
    if host not in access.hosts:  # a name that was pointed at this machine
        raise web.HTTPMisdirectedRequest(reason=f"Open the console at {access.hosts[0]}.")

    session = None
    if request.match_info.route.name not in PUBLIC:
        session = access.session(request.path[1:].partition("/")[0], request.cookies)
        if session is None:
            raise web.HTTPUnauthorized
        request[SESSION] = session
        if error := request.match_info.http_exception:
            raise error
        needed = request.app[ROLES].get(request.match_info.handler)
        if needed is None or session.person.role < needed:
            raise web.HTTPForbidden(reason="Your teams do not give you the role that this needs.")

    if request.method not in ("GET", "HEAD"):
        site = request.headers.get("Sec-Fetch-Site", "same-origin")
        if request.headers.get("Origin") != f"http://{host}" or site != "same-origin":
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
