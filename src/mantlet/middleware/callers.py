"""Establishes who calls: from a token over HTTP, and as the local user otherwise."""

import logging
from ipaddress import ip_address
from typing import Any

from mcp.server.auth.middleware.auth_context import AuthContextMiddleware
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from mcp.server.context import ServerRequestContext
from msgspec.structs import replace
from starlette.authentication import AuthCredentials
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from mantlet.identity import local_caller
from mantlet.middleware.runtime import Runtime
from mantlet.model import Caller, Refused, object_at
from mantlet.protocol import revisions
from mantlet.protocol.jsonrpc import RpcError

log = logging.getLogger("mantlet")

_CALLER = "mantlet.caller"
_CREDENTIALS = (b"authorization", b"dpop")


class AuthMiddleware:
    """ASGI middleware. A DPoP proof is single-use, so only this authenticates, once a request."""

    def __init__(self, app: ASGIApp, runtime: Runtime) -> None:
        self._app = AuthContextMiddleware(app)
        self._runtime = runtime

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = await self._answer(scope) if scope["type"] == "http" else None
        await (answer or self._app)(scope, receive, send)

    async def _answer(self, scope: Scope) -> Response | None:
        """Our own answer, or `None` once the scope holds the caller."""
        from mantlet.identity.bearer import Challenge

        auth = (await self._runtime.opened()).authenticator
        if auth is None:
            return None
        if scope["path"] in auth.metadata_paths and scope["method"] in ("GET", "HEAD"):
            return JSONResponse(auth.metadata, headers={"access-control-allow-origin": "*"})
        try:
            caller = await auth.authenticate(scope["method"], _headers(scope))
        except Challenge as challenge:
            log.info("refused a request (%s): %s", challenge.rule, challenge.detail or challenge)
            body = {"jsonrpc": "2.0", "id": None, "error": RpcError.refusing(challenge).error}
            return JSONResponse(body, challenge.status, dict(challenge.headers))
        # A handler that passes its request's headers on must not pass the token with them.
        scope["headers"] = [
            line for line in scope["headers"] if line[0].lower() not in _CREDENTIALS
        ]
        scope[_CALLER] = caller
        # The SDK binds sessions and request state to this user, so no other can take them over.
        scopes, client = sorted(caller.scopes), caller.token.client_id if caller.token else ""
        token = AccessToken(token="", client_id=client, scopes=scopes, subject=caller.id)
        scope["user"], scope["auth"] = AuthenticatedUser(token), AuthCredentials(scopes)
        return None


def caller_of(ctx: ServerRequestContext[Any, Any], *, tokens: bool) -> Caller:
    """`tokens` says whether the config has `[auth]`. Raises `Refused` if nobody is known."""
    name, version = _client_info(ctx)
    if ctx.request is not None:
        scope = getattr(ctx.request, "scope", {})
        if isinstance(caller := scope.get(_CALLER), Caller):
            return replace(caller, client=name, client_version=version)
        if tokens:
            raise Refused(
                "auth.no_caller",
                "no token was checked for this request. The operator must call protect() before "
                "the server builds its HTTP app.",
            )
        if not _is_loopback(scope.get("client")):
            raise Refused(
                "auth.no_caller",
                "a caller from another machine needs a token. The operator must add [auth] to "
                "Mantlet's config.",
            )
    return replace(local_caller(name), client_version=version)


def _headers(scope: Scope) -> dict[str, str]:
    """Repeated headers are joined, so that two tokens make no valid one."""
    headers: dict[str, str] = {}
    for raw_name, raw_value in scope["headers"]:
        name, value = raw_name.decode("latin-1").lower(), raw_value.decode("latin-1")
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return headers


def _is_loopback(peer: Any) -> bool:
    try:
        address = ip_address(peer[0])
    except (TypeError, ValueError):
        return False
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def _client_info(ctx: ServerRequestContext[Any, Any]) -> tuple[str, str]:
    """The name and the version that the client gives itself."""
    params = dict(ctx.params or {})
    if ctx.method == "initialize":
        info = object_at(params, "clientInfo")
    elif ctx.session.client_params is not None:
        known = ctx.session.client_params.client_info
        info = {"name": known.name, "version": known.version}
    else:
        info = object_at(object_at(params, "_meta"), revisions.CLIENT_INFO)
    name = info.get("name")
    return name if type(name) is str else "", str(info.get("version", ""))[:64]
