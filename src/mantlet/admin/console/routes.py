"""The pages of a session, and the role that each needs. The gate refuses what is not here."""

from typing import NamedTuple

from aiohttp import web
from aiohttp.typedefs import Handler

from mantlet.admin.console import approvals, callers, calls, entry, overview, tools
from mantlet.admin.console.gate import DOOR, SESSION
from mantlet.admin.console.person import Role
from mantlet.admin.console.rendering import page, see
from mantlet.admin.console.state import STATE


class Route(NamedTuple):
    """`path` follows the session's own. A member's page must show only that member's calls."""

    method: str
    path: str
    role: Role
    handler: Handler


async def _audit(request: web.Request) -> web.Response:
    return await page(request, "audit")


async def _verify(request: web.Request) -> web.Response:
    request.app[STATE].verification.ask()
    return see(f"{request[SESSION].path}audit")


async def _sign_out(request: web.Request) -> web.Response:
    return await request.app[DOOR].sign_out(request)


ROUTES = (
    Route("GET", "", Role.MEMBER, overview.first_page),
    Route("GET", "calls", Role.MEMBER, calls.log),
    Route("GET", "entry", Role.MEMBER, entry.entry),
    Route("GET", "approvals", Role.MEMBER, approvals.approvals),
    Route("POST", "approvals", Role.APPROVER, approvals.decide),
    Route("GET", "tools", Role.APPROVER, tools.tools),
    Route("POST", "tools", Role.ADMIN, tools.accept),
    Route("GET", "callers", Role.MEMBER, callers.callers),
    Route("POST", "callers", Role.ADMIN, callers.change_caller),
    Route("GET", "audit", Role.ADMIN, _audit),
    Route("POST", "audit", Role.ADMIN, _verify),
    Route("POST", "sign-out", Role.MEMBER, _sign_out),
)
