"""Open a connection in the client's generation if the server has it, and else in the other."""

import asyncio
import contextlib
import logging

from mantlet.gateway.client import McpSession
from mantlet.gateway.upstream.connection import OUR_INFO, ServerConnection
from mantlet.gateway.upstream.link import Declined, ServerFailure
from mantlet.model import Json, Refused
from mantlet.protocol import revisions, translate
from mantlet.protocol.jsonrpc import Notification, RpcError
from mantlet.scan.quoting import quoted
from mantlet.system.text import printable

log = logging.getLogger("mantlet")

_MASKED_CHARACTERS = 32 * 1024
"""Far more than is quoted, so that no credential is cut before it has been masked."""
_PROBE_SECONDS = 3
"""Some handshake servers never answer `server/discover`. After this, `initialize` goes out too."""

_FOR_ANY_CLIENT: Json = {"elicitation": {"form": {}, "url": {}}, "sampling": {}, "roots": {}}
"""What we declare when no one client stands behind the connection. The server is told "no" later
if the client whose call it is serving lacks the capability."""

_DECLINED = (RpcError, Declined, Refused)


async def open_connection(
    connection: ServerConnection,
    owner: McpSession | None,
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
    except RpcError as error:  # it may repeat the credential that it was shown
        said = " ".join(str(error)[:_MASKED_CHARACTERS].split())
        log.warning("%s: %s", connection.name, printable(said))
        cause = f"refused to start (error {error.code}){quoted([said], 'error')}"
        raise ServerFailure(connection.name, cause) from None
    except Refused as refused:
        raise ServerFailure(connection.name, f"refused to start ({str(refused)[:200]})") from None


async def _initialize_or_discover(
    connection: ServerConnection, owner: McpSession | None, timeout: float
) -> None:
    try:
        await _initialize(connection, owner, None, timeout)
    except _DECLINED as first:
        try:
            await _discover(connection, timeout)
        except _DECLINED:
            raise first from None


async def _discover_or_initialize(
    connection: ServerConnection, owner: McpSession | None, timeout: float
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


async def _discover(connection: ServerConnection, timeout: float) -> None:
    pending = connection.start("server/discover", {}, stateless=True)
    initialize_result = await connection.result(pending, timeout)
    offered = initialize_result.get("supportedVersions")
    if type(offered) is not list or revisions.STATELESS not in offered:
        raise Declined(connection.name, f"does not speak MCP {revisions.STATELESS}")
    if not connection.initialize_result:
        connection.stateless, connection.initialize_result = True, initialize_result
        connection.link.opened(revisions.STATELESS)


async def _initialize(
    connection: ServerConnection, owner: McpSession | None, revision: str | None, timeout: float
) -> None:
    revision = revision or (owner.revision if owner else revisions.HANDSHAKE[0])
    capabilities = translate.capabilities_for(
        revision, owner.capabilities if owner else _FOR_ANY_CLIENT
    )
    hello = {
        "clientInfo": OUR_INFO,
        **(owner.hello if owner else {}),
        "protocolVersion": revision,
        "capabilities": capabilities,
    }
    pending = connection.start("initialize", hello, stateless=False)
    initialize_result = await connection.result(pending, timeout)
    if initialize_result.get("protocolVersion") not in revisions.HANDSHAKE:
        raise Declined(connection.name, "speaks no revision of MCP that Mantlet knows")
    if connection.initialize_result:
        return
    connection.initialize_result = initialize_result
    connection.link.opened(initialize_result["protocolVersion"])
    connection.link.send(Notification("notifications/initialized", {}))
    # Without an owner, take every log message and filter by each client's own level.
    level = owner.log_level if owner else "debug"
    if "logging" in connection.capabilities and (owner is None or level != "debug"):
        with contextlib.suppress(RpcError, ServerFailure):
            await connection.request("logging/setLevel", {"level": level}, _PROBE_SECONDS)
