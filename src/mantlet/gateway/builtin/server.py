"""What the built-in servers share: a table of tools, answered in the stateless revision."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Protocol

from msgspec import Struct

from mantlet import __version__
from mantlet.model import Admission, Json
from mantlet.protocol import revisions

# Tools never change while the gateway runs, but which of them a caller may see is its own affair.
_CACHING = {"ttlMs": 60_000, "cacheScope": "private"}


class Tool(Struct, frozen=True, kw_only=True):
    """A definition, and the function that runs it."""

    name: str
    description: str
    input_schema: Json
    output_schema: Json | None = None
    annotations: Json = {}
    handler: Callable[[Admission], Awaitable[Json]]
    """Returns a `success` or a `failure`, or raises `Refused`.

    In report mode it also gets arguments that failed the schema or a guard, so it enforces its
    own limits.
    """

    @property
    def definition(self) -> Json:
        definition = {
            "name": self.name,
            "description": self.description,
            "inputSchema": self.input_schema,
            "outputSchema": self.output_schema,
            "annotations": self.annotations,
        }
        return {key: value for key, value in definition.items() if value}


def success(text: str, structured: Json | None = None) -> Json:
    result: Json = {"content": [{"type": "text", "text": text}], "isError": False}
    return result if structured is None else {**result, "structuredContent": structured}


def failure(text: str) -> Json:
    """An ordinary failure, such as a missing file. What a rule forbids is `Refused` instead."""
    return {**success(text), "isError": True}


class Resources(Protocol):
    """What a server offers under one URI template. None is listed, since each has one reader."""

    @property
    def template(self) -> Json: ...

    async def read(self, call: Admission) -> Json: ...


class BuiltinServer:
    """Lists its tools, and runs the one that an admitted call names."""

    def __init__(
        self, name: str, tools: Iterable[Tool], resources: Resources | None = None
    ) -> None:
        self.name = name
        self._resources = resources
        self._tools = {tool.name: tool for tool in tools}

    async def handle(self, method: str, params: Json, call: Admission | None) -> Json:
        """Answer one request. An unknown method or tool raises `LookupError`."""
        result: Json
        if method == "server/discover":
            versions = [revisions.STATELESS]
            offered: Json = {"tools": {}, "resources": {}} if self._resources else {"tools": {}}
            result = {"supportedVersions": versions, "capabilities": offered, **_CACHING}
        elif method == "tools/list":
            result = {"tools": [tool.definition for tool in self._tools.values()], **_CACHING}
        elif method == "tools/call":
            result = await self._run(call)
        elif method == "resources/list" and self._resources:
            result = {"resources": [], **_CACHING}
        elif method == "resources/templates/list" and self._resources:
            result = {"resourceTemplates": [self._resources.template], **_CACHING}
        elif method == "resources/read" and self._resources and call:
            result = await self._resources.read(call)
        else:
            raise LookupError(f"{self.name} has no method {method!r}")
        info = {"name": self.name, "version": __version__}
        meta = {**result.get("_meta", {}), revisions.SERVER_INFO: info}
        return {**result, "resultType": "complete", "_meta": meta}

    async def close(self) -> None:
        """Release what the server holds. A server that holds something overrides this."""

    async def _run(self, call: Admission | None) -> Json:
        # The tool and its arguments come from the call alone, because that is what was checked.
        if call is None:
            raise ValueError("tools/call needs the call that the engine admitted")
        if call.request.name not in self._tools:
            raise LookupError(f"{self.name} has no tool {call.request.name!r}")
        return await self._tools[call.request.name].handler(call)
