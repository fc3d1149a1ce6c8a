"""Finds the server that a tool, prompt or resource belongs to."""

import re
from collections import OrderedDict

from mantlet.gateway.client import Exchange
from mantlet.gateway.upstream.catalog import SEPARATOR, qualified
from mantlet.gateway.upstream.link import ServerFailure, SessionEnded
from mantlet.gateway.upstream.pool import ServerPool
from mantlet.gateway.upstream.supervisor import Server, Upstream
from mantlet.model import Json, object_at, objects_at
from mantlet.protocol import apps, jsonrpc
from mantlet.protocol.jsonrpc import RpcError

_EXPRESSION = re.compile(r"\{[^{}]*\}")
_REMEMBERED_LINKS = 10_000
_URI_LENGTH = 2048


class Router:
    """Routes by a name's prefix, or by which server claims a URI."""

    def __init__(self, pool: ServerPool) -> None:
        self._pool = pool
        self._links: OrderedDict[tuple[str, str], Server] = OrderedDict()

    async def named(
        self, exchange: Exchange, listed_by: str, name: str
    ) -> tuple[Upstream, str, Json | None]:
        """The server of a tool or prompt, its own name for it, and its definition if it has one."""
        server, own_name = self._pool.only, name
        if server is None:
            prefix, separator, own_name = name.partition(SEPARATOR)
            server = self._pool.servers.get(prefix) if separator else None
        if server is None and listed_by == "tools/list":
            server, own_name = await self._server_of_app(exchange, name), name
            name = qualified(server.name, name) if server else name
        if server is None:
            raise RpcError.of(
                jsonrpc.INVALID_PARAMS,
                f"Unknown name {name[:128]!r}. Use one from {listed_by}: SERVER{SEPARATOR}NAME.",
            )
        upstream = await self._pool.open(server, exchange.client)
        try:
            definition = await upstream.catalog.find(listed_by, name)
        except SessionEnded:
            upstream = await self._pool.open(server, exchange.client)
            definition = await upstream.catalog.find(listed_by, name)
        return upstream, definition["name"] if definition else own_name, definition

    async def resource(self, exchange: Exchange, uri: str) -> Upstream:
        """A URI is shown to one server only: asking around would tell each what the others hold."""
        server = self._pool.only or await self._claimant(exchange, uri)
        if server is None:
            raise RpcError.of(jsonrpc.RESOURCE_NOT_FOUND, "Resource not found.", {"uri": uri})
        return await self._pool.open(server, exchange.client)

    def note_links(self, exchange: Exchange, server: Server, result: Json) -> None:
        """A result may point to a resource that no list holds."""
        if self._pool.only:
            return
        for block in objects_at(result, "content"):
            uri = block.get("uri") or object_at(block, "resource").get("uri")
            if type(uri) is str and len(uri) <= _URI_LENGTH:
                self._links[exchange.caller.id, uri] = server
        while len(self._links) > _REMEMBERED_LINKS:
            self._links.popitem(last=False)

    async def _server_of_app(self, exchange: Exchange, name: str) -> Server | None:
        """An MCP App calls a tool by its bare name, and nothing says whose App is calling."""

        async def offer(upstream: Upstream) -> tuple[Json | None, bool]:
            if "tools" not in upstream.connection.capabilities:
                return None, False
            tools = await upstream.catalog.items("tools/list")
            tool = tools.get(qualified(upstream.server.name, name))
            return tool, bool(tool and apps.pages_of(tools.values()))

        answers = await self._pool.each(exchange.client, offer, listing="tools/list")
        offers = {key: one for key, one in answers.items() if not isinstance(one, ServerFailure)}
        holders = {server: tool for server, (tool, _) in offers.items() if tool}
        with_app = [server for server, (_, has_app) in offers.items() if has_app]
        if not any(apps.is_visible(holders[server], "app") for server in with_app):
            return None
        # A model that drops a prefix may mean any server. Only an App can mean an App's own tool.
        rivals = holders if apps.is_visible(holders[with_app[0]], "model") else with_app
        if len(rivals) > 1:
            doubt = "several servers have a tool of that name"
        elif len(offers) < len(answers):
            doubt = "a server that is not answering may have a tool of that name"
        else:
            return self._pool.servers.get(with_app[0])
        raise RpcError.of(
            jsonrpc.INVALID_PARAMS,
            f"The name {name[:128]!r} is ambiguous: {doubt}. Use SERVER{SEPARATOR}NAME, or give "
            "the App's server a gateway of its own.",
        )

    async def _claimant(self, exchange: Exchange, uri: str) -> Server | None:
        """The server that lists it, or linked to it, or has the template that fits best."""

        async def claim(upstream: Upstream) -> tuple[bool, bool, int] | None:
            if "resources" not in upstream.connection.capabilities:
                return None
            listed = await upstream.catalog.find("resources/list", uri) is not None
            if not listed and uri.startswith(apps.SCHEME):
                listed = uri in apps.pages_of((await upstream.catalog.items("tools/list")).values())
            linked = self._links.get((exchange.caller.id, uri)) is upstream.server
            templates = await upstream.catalog.items("resources/templates/list")
            fit = max((_fit(text, uri) for text in templates), default=0)
            # Our own servers have a template for all that they serve.
            return None if upstream.server.settings.builtin and not fit else (listed, linked, fit)

        answers = await self._pool.each(exchange.client, claim, listing="resources/list")
        claims = {name: claim for name, claim in answers.items() if isinstance(claim, tuple)}
        if not claims:
            return None
        best = max(claims, key=claims.__getitem__)  # of equal claims, the first in the config
        return self._pool.servers.get(best) if any(claims[best]) or len(claims) == 1 else None


def _fit(template: str, uri: str) -> int:
    """How much of `uri` the template's literal text accounts for; 0 if it does not fit."""
    if template == uri:  # as a completion request names it
        return len(uri)
    first, *rest = _EXPRESSION.split(template)
    if not rest or not uri.startswith(first) or not uri.endswith(rest[-1]):
        return 0
    position = len(first)
    for literal in rest:
        position = uri.find(literal, position)
        if position < 0:
            return 0
        position += len(literal)
    return 1 + len(first) + sum(map(len, rest))
