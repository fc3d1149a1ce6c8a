"""Answers `initialize` and `server/discover` on the servers' behalf."""

from typing import Any

from mantlet.gateway.client import Exchange
from mantlet.gateway.dispatch import Dispatcher
from mantlet.gateway.upstream.connection import OUR_INFO
from mantlet.gateway.upstream.link import NotSignedIn
from mantlet.gateway.upstream.local import PROMISED
from mantlet.gateway.upstream.pool import ServerPool
from mantlet.gateway.upstream.supervisor import Upstream
from mantlet.mcp_calls import new_request
from mantlet.model import Json, object_at
from mantlet.protocol import revisions, translate
from mantlet.protocol.jsonrpc import with_meta

_OF_ONE_GENERATION = ("protocolVersion", "serverInfo", "supportedVersions", "ttlMs", "cacheScope")


def server_info(initialize_result: Json) -> Json:
    stateless = object_at(initialize_result.get("_meta", {}), revisions.SERVER_INFO)
    return object_at(initialize_result, "serverInfo") or stateless


async def answer_initialize(exchange: Exchange, pool: ServerPool, dispatcher: Dispatcher) -> Json:
    client, method = exchange.client, exchange.request.method

    async def result_of(upstream: Upstream) -> Json:
        async def stored() -> Json:
            return upstream.connection.initialize_result

        call = new_request(exchange.caller, upstream.server.name, method, "", {})
        initialize_result = await dispatcher.answer_here(upstream.server, call, stored)
        # Of the server's kind of task and the client's, only a shared one is on offer.
        revision = revisions.STATELESS if upstream.connection.stateless else revisions.HANDSHAKE[0]
        offered = translate.capabilities_for(revision, object_at(initialize_result, "capabilities"))
        return {
            **initialize_result,
            "capabilities": translate.capabilities_for(client.revision, offered),
        }

    only = pool.only  # as it is before any reload
    answers = await pool.each(client, result_of)
    is_down = only and not isinstance(answers[only.name], NotSignedIn)
    unknown = {"capabilities": {"tools": PROMISED["tools"]} if is_down else PROMISED}
    results = {name: g if isinstance(g, dict) else unknown for name, g in answers.items()}
    initialize_result = results[only.name] if only else _merged(results)
    info = server_info(initialize_result) or OUR_INFO
    result = {
        key: value for key, value in initialize_result.items() if key not in _OF_ONE_GENERATION
    }
    if client.stateless:
        result["supportedVersions"] = list(revisions.ALL)
        return with_meta(result, {revisions.SERVER_INFO: info})
    return {**result, "protocolVersion": client.revision, "serverInfo": info}


def with_changing_tools(result: Json) -> Json:
    """A reload can change the tools, and a client may listen only if it is told so."""
    offered = object_at(result, "capabilities")
    if "tools" not in offered:
        return result
    tools = object_at(offered, "tools") | PROMISED["tools"]
    return {**result, "capabilities": {**offered, "tools": tools}}


def _merged(results: dict[str, Json]) -> Json:
    merged: Json = {"capabilities": {}}
    instructions = []
    for name, initialize_result in results.items():
        merged["capabilities"] = _union(merged["capabilities"], initialize_result["capabilities"])
        if text := initialize_result.get("instructions"):
            instructions.append(f"## Server {name} (its names start with {name}__)\n\n{text}")
    if instructions:
        merged["instructions"] = "\n\n".join(instructions)
    return merged


def _union(first: Any, second: Any) -> Any:
    if type(first) is not dict or type(second) is not dict:
        return first if first or second is None else second
    return {key: _union(first.get(key), second.get(key)) for key in {**first, **second}}
