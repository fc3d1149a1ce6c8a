"""Open a connection in the client's generation if the server has it, and else in the other."""

import asyncio
import contextlib

from mantlet.gateway.client import Session
from mantlet.gateway.upstream.connection import OUR_INFO, Connection
from mantlet.gateway.upstream.link import Declined, ServerFailure
from mantlet.model import Json, Refused
from mantlet.protocol import revisions, translate
from mantlet.protocol.jsonrpc import Notification, RpcError

_PROBE_SECONDS = 3
"""Some handshake servers never answer `server/discover`. After this, `initialize` goes out too."""

_RELAYED: Json = {"elicitation": {"form": {}, "url": {}}, "sampling": {}, "roots": {}}
"""What we declare when no one client stands behind the connection. The server is told "no" later
if the client whose call it is serving lacks the capability."""

_DECLINED = (RpcError, Declined, Refused)


async def open_connection(
    connection: Connection,
    owner: Session | None,
    *,
    stateless: bool,
    only: str | None,
    timeout: float,
) -> None:
    """`only` is the one revision that the operator allows."""
    try:
        if only == revisions.STATELESS:
            await _discover(connection, timeout)
        elif only is not None:
            await _initialize(connection, owner, only, timeout)
        elif stateless:
            await _discover_or_initialize(connection, owner, timeout)
        else:
            await _initialize_or_discover(connection, owner, timeout)
    except (RpcError, Refused) as error:
        raise ServerFailure(connection.name, f"refused to start ({str(error)[:200]})") from None


async def _initialize_or_discover(
    connection: Connection, owner: Session | None, timeout: float
) -> None:
    try:
        await _initialize(connection, owner, None, timeout)
    except _DECLINED as first:
        try:
            await _discover(connection, timeout)
        except _DECLINED:
            raise first from None


async def _discover_or_initialize(
    connection: Connection, owner: Session | None, timeout: float
) -> None:
    # Silence may also mean a slow start, so the probe stays open and the first success wins.
    attempts = [asyncio.create_task(_discover(connection, timeout))]
    try:
        await asyncio.wait(attempts, timeout=_PROBE_SECONDS)
        if attempts[0].done():
            with contextlib.suppress(*_DECLINED):
                return attempts[0].result()
            attempts.clear()
        attempts.append(asyncio.create_task(_initialize(connection, owner, None, timeout)))
        for attempt in asyncio.as_completed(attempts):
            with contextlib.suppress(*_DECLINED):
                return await attempt
        return attempts[-1].result()
    finally:
        for task in attempts:
            task.cancel()
        await asyncio.gather(*attempts, return_exceptions=True)


async def _discover(connection: Connection, timeout: float) -> None:
    pending = connection.start("server/discover", {}, stateless=True)
    greeting = await connection.result(pending, timeout)
    offered = greeting.get("supportedVersions")
    if type(offered) is not list or revisions.STATELESS not in offered:
        raise Declined(connection.name, f"does not speak MCP {revisions.STATELESS}")
    if not connection.greeting:
        connection.stateless, connection.greeting = True, greeting
        connection.link.opened(revisions.STATELESS)


async def _initialize(
    connection: Connection, owner: Session | None, revision: str | None, timeout: float
) -> None:
    revision = revision or (owner.revision if owner else revisions.HANDSHAKE[0])
    capabilities = translate.capabilities_for(revision, owner.capabilities if owner else _RELAYED)
    hello = {
        "clientInfo": OUR_INFO,
        **(owner.hello if owner else {}),
        "protocolVersion": revision,
        "capabilities": capabilities,
    }
    pending = connection.start("initialize", hello, stateless=False)
    greeting = await connection.result(pending, timeout)
    if greeting.get("protocolVersion") not in revisions.HANDSHAKE:
        raise Declined(connection.name, "speaks no revision of MCP that Mantlet knows")
    if connection.greeting:
        return
    connection.greeting = greeting
    connection.link.opened(greeting["protocolVersion"])
    connection.link.send(Notification("notifications/initialized", {}))
    # Without an owner, take every log message and filter by each client's own level.
    level = owner.log_level if owner else "debug"
    if "logging" in connection.capabilities and (owner is None or level != "debug"):
        with contextlib.suppress(RpcError, ServerFailure):
            await connection.request("logging/setLevel", {"level": level}, _PROBE_SECONDS)
