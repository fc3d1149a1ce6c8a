"""What a server offers, as far as we need it to route and check a call."""

import asyncio
import hashlib
import re
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable

from mantlet.gateway.upstream.connection import ServerConnection
from mantlet.gateway.upstream.link import ServerFailure
from mantlet.model import Json, objects_at
from mantlet.protocol import jsonrpc, revisions
from mantlet.protocol.jsonrpc import RpcError

SEPARATOR = "__"
_LEGAL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_MAX_PAGES = 1000
_MAX_ITEMS = 100_000


def qualified(server: str, name: str) -> str:
    """The name of a tool or prompt among several servers': stable, and legal in every client."""
    plain = f"{server}{SEPARATOR}{name}"
    if _LEGAL_NAME.fullmatch(plain):
        return plain
    digest = hashlib.sha256(name.encode()).hexdigest()[:10]
    return f"{re.sub(r'[^A-Za-z0-9_-]', '_', plain)[:53]}-{digest}"


def named_items(method: str, page: Json, prefix: str | None) -> dict[str, Json]:
    """A page's items by the name that the client sees. Of two with one name, the first counts."""
    capability, member, key = revisions.LISTS[method]
    items: dict[str, Json] = {}
    for item in objects_at(page, member):
        if type(name := item.get(key)) is str:
            renamed = prefix and capability in ("tools", "prompts")
            items.setdefault(qualified(prefix, name) if prefix and renamed else name, item)
    return items


class Catalog:
    """One connection's lists, read whole when first needed and kept until they change."""

    def __init__(
        self,
        connection: ServerConnection,
        prefix: str | None,
        timeout: float,
        on_read: Callable[[str, list[Json]], Awaitable[None]],
    ) -> None:
        self._connection = connection
        self._prefix = prefix
        self._timeout = timeout
        self._on_read = on_read
        self._lists: dict[str, dict[str, Json]] = {}
        self._reading: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._changes = 0

    def configure(self, prefix: str | None, timeout: float) -> None:
        """After a reload. Under another prefix, all names are different."""
        if prefix != self._prefix:
            self._changes += 1
            self._lists.clear()
        self._prefix, self._timeout = prefix, timeout

    def forget(self, capability: str) -> None:
        self._changes += 1
        for method in list(self._lists):
            if revisions.LISTS[method][0] == capability:
                del self._lists[method]

    async def find(self, method: str, name: str) -> Json | None:
        known = self._lists.get(method)
        if known is not None and name in known:
            return known[name]
        return (await self.items(method, stale=known)).get(name)

    async def items(self, method: str, stale: dict[str, Json] | None = None) -> dict[str, Json]:
        async with self._reading[method]:
            items = self._lists.get(method)
            if items is None or items is stale:
                changes = self._changes
                items = await self._read(method)
                await self._on_read(method, list(items.values()))
                if changes == self._changes:
                    self._lists[method] = items
            return items

    async def _read(self, method: str) -> dict[str, Json]:
        items: dict[str, Json] = {}
        try:
            async for page in pages(self._connection, method, self._timeout):
                for name, item in named_items(method, page, self._prefix).items():
                    items.setdefault(name, item)
        except RpcError as error:
            if error.code != jsonrpc.METHOD_NOT_FOUND:
                raise unlisted(self._connection, method, error) from None
        return items


async def pages(connection: ServerConnection, method: str, timeout: float) -> AsyncIterator[Json]:
    params: Json = {}
    count = 0
    for _ in range(_MAX_PAGES):
        page = await connection.request(method, params, timeout)
        count += len(objects_at(page, revisions.LISTS[method][1]))
        if count > _MAX_ITEMS:
            break
        yield page
        if page.get("nextCursor") in (None, params.get("cursor")):
            return
        params = {"cursor": page["nextCursor"]}
    raise ServerFailure(
        connection.name,
        f"answered {method} with more than {_MAX_PAGES} pages or {_MAX_ITEMS} items",
    )


def unlisted(connection: ServerConnection, method: str, error: RpcError) -> ServerFailure:
    return ServerFailure(connection.name, f"answered {method} with error {error.code}")
