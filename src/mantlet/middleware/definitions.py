"""A tool or prompt as its own server lists it, which is what a call is checked against."""

from dataclasses import replace
from typing import Any

from mcp.server.context import CallNext, ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.shared._middleware import dump_result

from mantlet.model import Json, Request, object_at, objects_at
from mantlet.protocol import revisions

_MAX_PAGES = 1000
_REMEMBERED = 10_000


class Definitions:
    """Looks definitions up by asking the server for its lists."""

    def __init__(self, server: Server[Any]) -> None:
        self._server = server
        # By caller too, since a server may list different tools for each.
        self._tools: dict[tuple[str, str], tuple[object, Json]] = {}

    def forget(self) -> None:
        self._tools.clear()

    async def tool(
        self, call: Request, ctx: ServerRequestContext[Any, Any], call_next: CallNext
    ) -> Json | None:
        # Listing is slow, so it is repeated only if the server cannot vouch for the schema.
        schema_of, key = self._server.get_tool_input_schema, (call.caller.id, call.name)
        schema = schema_of(call.name) if schema_of else None
        known = self._tools.get(key)
        tool = known[1] if known and known[0] == schema else None
        if tool is None:
            tool = await self.listed("tools/list", call.name, ctx, call_next)
            if tool is not None and schema is not None:
                if len(self._tools) >= _REMEMBERED:
                    self.forget()
                self._tools[key] = schema, tool
        # FastMCP would run an unlisted version, whose arguments we have not seen.
        return tool if _version(call.params) in (None, _version(tool or {})) else None

    async def listed(
        self, method: str, name: str, ctx: ServerRequestContext[Any, Any], call_next: CallNext
    ) -> Json | None:
        if self._server.get_request_handler(method) is None:
            return None
        meta = object_at(dict(ctx.params or {}), "_meta")
        params: Json = {"_meta": {key: meta[key] for key in revisions.ENVELOPE if key in meta}}
        for _ in range(_MAX_PAGES):
            page = dump_result(await call_next(replace(ctx, method=method, params=params)))
            for item in objects_at(page, revisions.LISTS[method][1]):
                if item.get("name") == name:
                    return item
            if page.get("nextCursor") in (None, params.get("cursor")):
                break
            params = {**params, "cursor": page["nextCursor"]}
        return None


def _version(parent: Json) -> object:
    return object_at(object_at(parent, "_meta"), "fastmcp").get("version")
