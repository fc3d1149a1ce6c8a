"""Lists, page by page: one server's as they are, several servers' side by side."""

import base64
import logging

from mantlet.gateway.client import Exchange
from mantlet.gateway.dispatch import Dispatcher
from mantlet.gateway.methods.tasks import Tasks
from mantlet.gateway.upstream.catalog import named_items
from mantlet.gateway.upstream.link import ServerFailure
from mantlet.gateway.upstream.pool import ServerPool
from mantlet.gateway.upstream.supervisor import Upstream
from mantlet.mcp_calls import new_request
from mantlet.model import Json, Refused, object_at
from mantlet.protocol import headers, jsonrpc, revisions, strict
from mantlet.protocol.jsonrpc import RpcError

log = logging.getLogger("mantlet")


class Lists:
    """Answers `tools/list` and the other list methods."""

    def __init__(self, pool: ServerPool, dispatcher: Dispatcher, tasks: Tasks) -> None:
        self._pool = pool
        self._dispatcher = dispatcher
        self._tasks = tasks

    async def page(self, exchange: Exchange) -> Json:
        if server := self._pool.only:
            upstream = await self._pool.open(server, exchange.client)
            return await self._page_of(exchange, upstream, exchange.request.params)
        return await self._merged_page(exchange)

    async def _page_of(self, exchange: Exchange, upstream: Upstream, params: Json) -> Json:
        method = exchange.request.method
        capability, member, key = revisions.LISTS[method]
        # Calls are checked against the definitions that the client is about to see.
        upstream.catalog.forget(capability)
        call = new_request(exchange.caller, upstream.server.name, method, "", params)
        page = await self._dispatcher.forward(exchange, upstream, call)
        if await upstream.supervisor.events.needs_whole(upstream.supervisor, method):
            await upstream.catalog.items(method)
            call = new_request(exchange.caller, upstream.server.name, method, "", params)
            page = await self._dispatcher.forward(exchange, upstream, call)
        items = named_items(method, page, upstream.server.prefix)
        if capability == "tools" and upstream.connection.stateless and upstream.server.settings.url:
            for name in [name for name in items if not headers.are_well_declared(items[name])]:
                log.warning("%s is left out: one of its x-mcp-header marks is invalid.", name)
                del items[name]
        elif capability == "tasks":
            owners = {name: self._tasks.at(upstream.supervisor, name) for name in items}
            mine = [n for n, t in owners.items() if t and t.owner == exchange.caller.id]
            items = {name: items[name] for name in mine}
        return {**page, member: [{**item, key: name} for name, item in items.items()]}

    async def _merged_page(self, exchange: Exchange) -> Json:
        """The next page of every server that has one. Our cursor holds theirs."""
        method, params = exchange.request.method, dict(exchange.request.params)
        capability, member, key = revisions.LISTS[method]
        cursors = self._read_cursor(params.pop("cursor", None))

        async def page_of(upstream: Upstream) -> Json:
            if capability not in upstream.connection.capabilities:
                return {}
            cursor = cursors[upstream.server.name]
            own = params if cursor is None else {**params, "cursor": cursor}
            try:
                return await self._page_of(exchange, upstream, own)
            except RpcError as error:
                if error.code == jsonrpc.METHOD_NOT_FOUND:
                    return {}
                ours = jsonrpc.DECISION in object_at(error.error, "data")
                cause = f"answered {method} with error {error.code}"
                cause = f"gave no usable answer ({error})" if ours else cause
                raise ServerFailure(upstream.server.name, cause) from None

        servers = [server for name, server in self._pool.servers.items() if name in cursors]
        answers = await self._pool.each(exchange.client, page_of, servers, listing=method)
        failures = [answer for answer in answers.values() if isinstance(answer, ServerFailure)]
        if len(failures) == len(self._pool.servers):
            raise failures[0]
        for failure in failures:
            log.warning("%s It is left out of %s.", failure, method)

        items: dict[str, Json] = {}
        more = {}
        for name, page in answers.items():
            if isinstance(page, dict):
                for item in page.get(member, ()):
                    items.setdefault(item[key], item)
                if page.get("nextCursor") is not None:
                    more[name] = page["nextCursor"]
        merged: Json = {member: list(items.values())}
        if more:
            merged["nextCursor"] = base64.urlsafe_b64encode(strict.dumps(more)).decode()
        return merged

    def _read_cursor(self, cursor: object) -> Json:
        if cursor is None:
            return dict.fromkeys(self._pool.servers)
        try:
            cursors = strict.loads(base64.urlsafe_b64decode(str(cursor)))
        except (ValueError, Refused):
            cursors = None
        if type(cursors) is not dict or not cursors.keys() <= self._pool.servers.keys():
            raise RpcError.of(jsonrpc.INVALID_PARAMS, "Unknown cursor. List again without one.")
        return cursors
