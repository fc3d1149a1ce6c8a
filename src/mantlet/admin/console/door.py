"""Signs one person in with the one-time link, on loopback. `access.py` keeps the secrets."""

from aiohttp import web

from mantlet.admin.console.access import Access, ConsoleSession, LinkSession
from mantlet.admin.console.gate import FORM
from mantlet.admin.console.rendering import render, see


class LinkDoor:
    """See `gate.Door`."""

    root = "/"

    def __init__(self, access: Access) -> None:
        self.homes = ["/{session}/"]
        self._access = access

    def public_routes(self) -> list[web.RouteDef]:
        return [web.get("", self._open), web.post("", self._submit)]

    def own_origin(self, host: str) -> str:
        if host not in self._access.hosts:
            raise web.HTTPMisdirectedRequest(reason=f"Open the console at {self._access.hosts[0]}.")
        return f"http://{host}"

    async def session_of(self, request: web.Request) -> LinkSession | None:
        return self._access.session(request.path[1:].partition("/")[0], request.cookies)

    async def keep_notice(self, session: ConsoleSession) -> None:
        """The session is in memory, with its notice."""

    async def sign_out(self, request: web.Request) -> web.Response:
        response = see("/")
        if session := await self.session_of(request):
            self._access.sign_out(session)
            response.del_cookie(session.name, path=session.path)
        return response

    def turn_away(self, request: web.Request, status: int, problem: str) -> web.Response:
        return render("door", status, root="/", problem=problem)

    async def _open(self, request: web.Request) -> web.Response:
        """Opening a link signs in. A browser's look ahead does not use it up, and nor does a click
        on another site's page, after which the browser would hold the cookie back: those get a
        button."""
        token, headers = request.query.get("token", ""), request.headers
        is_opened = headers.get("Sec-Fetch-Site", "none") == "none" and "Sec-Purpose" not in headers
        if token and is_opened and request.method == "GET":
            return self._admit(token)
        return render("door", 401, root="/", problem=None, token=token)

    async def _submit(self, request: web.Request) -> web.Response:
        return self._admit(request[FORM].get("link", ""))

    def _admit(self, link: str) -> web.Response:
        if (session := self._access.sign_in(link)) is None:
            raise web.HTTPForbidden(reason="That link is wrong, has been used or has expired.")
        response = see(session.path + self._access.first_page)
        response.set_cookie(
            session.name, session.cookie, path=session.path, httponly=True, samesite="Strict"
        )
        return response
