"""Where each framework lets us in. All of them run on the SDK's low-level `Server`."""

import functools
import sys
from typing import Any

from mcp.server.lowlevel import Server
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

from mantlet.config.own_server import OwnConfig
from mantlet.middleware.callers import AuthMiddleware
from mantlet.middleware.current import is_serving
from mantlet.middleware.refusals import noting_refusal, refusal_behind
from mantlet.middleware.requests import EngineMiddleware
from mantlet.middleware.runtime import Runtime
from mantlet.model import Json, SetupError


def install(server: Any, config: OwnConfig, name: str | None) -> None:
    fastmcp = sys.modules.get("fastmcp")
    is_fastmcp = fastmcp is not None and isinstance(server, fastmcp.FastMCP)
    decode, own_auth = None, None
    if isinstance(server, MCPServer):
        core, apps = server._lowlevel_server, ["streamable_http_app", "sse_app"]
        decode, own_auth = functools.partial(_decoded, server), server.settings.auth
    elif is_fastmcp:
        core, apps, own_auth = server._mcp_server, ["http_app"], server.auth
    elif isinstance(server, Server):
        core, apps = server, ["streamable_http_app"]
    else:
        raise TypeError(
            f"protect() takes an MCPServer, a Server or a FastMCP, not {type(server).__name__}."
        )
    if any(isinstance(layer, EngineMiddleware) for layer in core.middleware):
        raise SetupError("this server is already protected. Call protect() once.")

    runtime = Runtime(config, name, core.name)
    if runtime.settings.auth is not None:
        if own_auth is not None:
            raise SetupError(
                f"both the server and [auth] in {runtime.source} would check tokens. "
                "Remove the server's own `auth`."
            )
        for app in apps:
            setattr(server, app, _authenticating(getattr(server, app), runtime))
    # Outermost, so that no cache or other middleware can answer in the handler's place unjudged.
    core.middleware.insert(0, EngineMiddleware(core, runtime, decode))
    if is_fastmcp:
        _close_side_door(server, core)
    elif isinstance(server, MCPServer):
        _watch_handlers(server)


def _watch_handlers(server: Any) -> None:
    """The SDK takes an exception that it does not know for a crash, and hides its text."""

    def watched(method: Any) -> Any:
        @functools.wraps(method)
        async def run(*args: Any, **kwargs: Any) -> Any:
            try:
                with noting_refusal():
                    return await method(*args, **kwargs)
            except ToolError as error:
                if (refused := refusal_behind(error)) is None:
                    raise
                raise ToolError(str(refused)) from refused  # which is logged as no crash

        return run

    for name in ("call_tool", "read_resource", "get_prompt"):
        setattr(server, name, watched(getattr(server, name)))


def _decoded(server: MCPServer[Any], tool: str, arguments: Json) -> Json:
    """The SDK decodes JSON inside strings after us. Done first, what we check is what runs."""
    found = server._tool_manager.get_tool(tool)
    return arguments if found is None else found.fn_metadata.pre_parse_json(arguments)


def _authenticating(build: Any, runtime: Runtime) -> Any:
    from starlette.middleware import Middleware

    @functools.wraps(build)
    def build_with_auth(*args: Any, **kwargs: Any) -> Any:
        app = build(*args, **kwargs)
        # Innermost, so that the app's own CORS and Host checks see a request first.
        app.user_middleware.append(Middleware(AuthMiddleware, runtime))
        return app

    return build_with_auth


def _close_side_door(server: Any, core: Server[Any]) -> None:
    """A FastMCP that is mounted in another is called past its own low-level server."""
    from fastmcp.exceptions import FastMCPError
    from fastmcp.server.middleware import Middleware

    class _OnlyJudged(Middleware):
        async def on_call_tool(self, context: Any, call_next: Any) -> Any:
            if not is_serving(core):
                raise FastMCPError(
                    "this request has not passed Mantlet. Call protect() on the server that "
                    "clients connect to, and not on one that is mounted in it."
                )
            with noting_refusal():
                return await call_next(context)

        on_read_resource = on_get_prompt = on_call_tool

    server.middleware.insert(0, _OnlyJudged())
