"""The pages at which a person signs in with the one-time link, and signs out."""

from aiohttp import web

from mantlet.admin.console.gate import ACCESS, FORM, SESSION
from mantlet.admin.console.rendering import render, see


async def door(request: web.Request) -> web.Response:
    """Opening a link signs in. A browser's look ahead does not use it up, and nor does a click on
    another site's page, after which the browser would hold the cookie back: those get a button."""
    token, headers = request.query.get("token", ""), request.headers
    is_opened = headers.get("Sec-Fetch-Site", "none") == "none" and "Sec-Purpose" not in headers
    if token and is_opened and request.method == "GET":
        return _admit(request, token)
    return render("door", 401, root="/", problem=None, token=token)


async def sign_in(request: web.Request) -> web.Response:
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


async def sign_out(request: web.Request) -> web.Response:
    session = request[SESSION]
    request.app[ACCESS].sign_out(session)
    response = see("/")
    response.del_cookie(session.name, path=session.path)
    return response
