"""Starts servers as the gateway would, only to read what they offer. It calls and pins nothing."""

import asyncio
import contextlib
import shlex
import tempfile
from functools import partial
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from mantlet.audit import AuditLog
from mantlet.config import Config
from mantlet.config.settings import Settings
from mantlet.controls.pins import place_of, review, rows, scopes
from mantlet.controls.pins.launch import launches, pinned_servers, short_name
from mantlet.engine import open_engine
from mantlet.gateway.methods.initialize import server_info
from mantlet.gateway.upstream import catalog
from mantlet.gateway.upstream.link import ServerFailure
from mantlet.gateway.upstream.setup import link_to
from mantlet.gateway.upstream.supervisor import Server, Supervisor, Upstream
from mantlet.model import Json, Refused, SetupError, objects_at
from mantlet.protocol import jsonrpc, revisions
from mantlet.protocol.jsonrpc import Notification, Response, RpcError, RpcRequest
from mantlet.store import Store, is_unmade, open_store

_LISTS = {"tool": "tools/list", "prompt": "prompts/list"}


class Offered(Struct, frozen=True):
    """One tool or prompt of a server, or its instructions."""

    server: str
    kind: str
    """One of "instructions", "tool" and "prompt"."""
    definition: Json
    server_info_name: str = ""
    """What the server calls itself."""


async def survey(
    config: Config, aside_from: Config | None = None
) -> tuple[list[Offered], list[ServerFailure]]:
    """What the servers offer, unfiltered, and why the others could not be read."""
    servers = config.settings.servers
    unpinned = {name: replace(server, pin=False) for name, server in servers.items()}
    bare = replace(config, settings=replace(config.settings, servers=unpinned, pins=None))
    async with contextlib.AsyncExitStack() as stack:
        engine, store = await stack.enter_async_context(open_engine(bare))
        signed_in = bare
        is_remote = any(server.url for server in servers.values())
        if aside_from and is_remote and not is_unmade(aside_from.state):
            with contextlib.suppress(SetupError):  # the sign-ins are in the real state
                store = stack.enter_context(
                    contextlib.closing(open_store(aside_from.state, create=False))
                )
                signed_in = aside_from
        withheld = await _relaunched(aside_from or config)
        supervisors = []
        for name, settings in unpinned.items():
            if name in withheld:
                continue
            connect = await link_to(name, signed_in if settings.url else bare, engine, store, stack)
            server = Server(name, settings, connect, engine)
            stateless = bool(server.stateless)
            supervisors.append(
                Supervisor(server, _NoClient(), stateless=stateless, private=True, owner=None)
            )
            stack.push_async_callback(supervisors[-1].close)
        results = await asyncio.gather(*map(_offers, supervisors))
    offers = [offer for result in results if isinstance(result, list) for offer in result]
    failures = (result for result in results if isinstance(result, ServerFailure))
    return offers, [*withheld.values(), *failures]


async def survey_aside(config: Config) -> tuple[list[Offered], list[ServerFailure]]:
    """The same with a state of its own, which then goes, and with no vault, exporter or policy."""
    servers = {name: replace(server, dlp={}) for name, server in config.settings.servers.items()}
    settings = Settings(servers=servers, limits=config.settings.limits)
    with tempfile.TemporaryDirectory(prefix="mantlet-") as state:
        protected = (*config.protected, state)
        aside = replace(config, settings=settings, state=state, protected=protected)
        return await survey(aside, aside_from=config)


async def _relaunched(config: Config) -> dict[str, ServerFailure]:
    """The servers whose launch command or URL has changed. The change is put up for review."""
    servers = pinned_servers(config)
    if config.file is None or not servers or is_unmade(config.state):
        return {}
    option = shlex.join(("-c", config.file))
    cause = (
        "was not started: its launch command or URL has changed since it was pinned. Review it "
        f"with `mantlet pins diff {option}` and `mantlet pins accept {option}`"
    )
    failures = {}
    with contextlib.closing(open_store(config.state, create=False)) as store:
        audit = await AuditLog.open(store)
        scope = await store.read(partial(scopes.find, place=place_of(config)))
        launched = launches(config, audit.digest)
        for name in servers:
            group = rows.PinGroup(scope, name, "command")
            offer = review.ServerOffer(group, {"": launched[name]}, whole=True)
            is_pinned = await store.read(partial(rows.has_baseline, group=group))
            if is_pinned and await review.PinReviewer(store, audit, launched).withheld(offer):
                failures[name] = ServerFailure(name, cause)
    return failures


async def _offers(supervisor: Supervisor) -> list[Offered] | ServerFailure:
    name = supervisor.server.name
    try:
        upstream = await supervisor.open()
        instructions = upstream.connection.initialize_result.get("instructions")
        own_name = str(server_info(upstream.connection.initialize_result).get("name"))
        offers = [Offered(name, "instructions", {"description": instructions}, own_name)]
        offers = offers if instructions else []
        for kind, method in _LISTS.items():
            items = await _every_page(upstream, method)
            offers += [Offered(name, kind, item, own_name) for item in items]
    except ServerFailure as failure:
        return failure
    except Refused as refused:
        return ServerFailure(name, f"gave no usable answer ({refused})")
    return offers


async def _every_page(upstream: Upstream, method: str) -> list[Json]:
    """Unlike the gateway's catalog, this keeps a second item of one name, and one with none."""
    capability, member, _ = revisions.LISTS[method]
    connection, read = upstream.connection, []
    try:
        async for page in catalog.pages(connection, method, upstream.server.timeout):
            read.append(objects_at(page, member))
    except (RpcError, ServerFailure) as error:
        # A list that the server never declared is still asked for, but need not work.
        absent = isinstance(error, RpcError) and error.code == jsonrpc.METHOD_NOT_FOUND
        if not read and (absent or capability not in connection.capabilities):
            return []
        if isinstance(error, ServerFailure):
            raise
        raise catalog.unlisted(connection, method, error) from None
    return [item for items in read for item in items]


class _NoClient:
    """Takes what a server says when nobody is behind the connection."""

    def initialized(self, supervisor: Supervisor, initialize_result: Json) -> None: ...

    def noticed(self, supervisor: Supervisor, notification: Notification) -> None: ...

    async def catalogued(self, supervisor: Supervisor, method: str, items: list[Json]) -> None: ...

    async def needs_whole(self, supervisor: Supervisor, method: str) -> bool:
        return False

    async def withholds(self, supervisor: Supervisor) -> bool:
        return False  # no supervisor is made for such a server

    async def asked(self, supervisor: Supervisor, request: RpcRequest) -> Response:
        if request.method != "roots/list":
            raise RpcError.of(jsonrpc.METHOD_NOT_FOUND, "No client is connected.")
        roots = [{"uri": Path(root).as_uri()} for root in supervisor.server.settings.roots]
        return Response(None, {"roots": roots})


async def pinned_tools(
    store: Store, config: Config, server: str, recorded: str | None = None
) -> list[Json] | None:
    """The server's tools as it last offered them, if any are pinned. It is not started.

    `recorded` is the short name of their scope, for a `config` that only stands for an entry.
    """
    scope = await store.read(lambda tx: scopes.find(tx, place_of(config)))
    if recorded:
        known = (group.scope for group in await store.read(rows.groups))
        scope = next((other for other in known if short_name(other) == recorded), scope)
    found = await store.read(lambda tx: rows.read(tx, rows.PinGroup(scope, server, "tool")))
    return [rows.parsed(pin.offered or pin.pinned) or {} for pin in found.values()] or None
