"""What a client is told of a server that wants a sign-in.

A list shows one tool in the place of that server's. A call offers the sign-in by URL elicitation,
and is made again once that is done. A client that cannot open a page is told what to run.
"""

import asyncio
import contextlib
import os
import re
import time
from collections import Counter
from collections.abc import Awaitable, Callable

from mantlet.gateway.client import Exchange
from mantlet.gateway.upstream.catalog import SEPARATOR, unlisted
from mantlet.gateway.upstream.link import NotSignedIn, ServerFailure
from mantlet.gateway.upstream.pool import ServerPool
from mantlet.gateway.upstream.supervisor import Server
from mantlet.identity.credential_source import NoCredential
from mantlet.model import Caller, Json, Refused, object_at
from mantlet.protocol import revisions, translate
from mantlet.protocol.jsonrpc import RpcError, RpcRequest

Handler = Callable[[Exchange], Awaitable[Json]]

TOOL = "mantlet_sign_in"
_OFFERS = 2
"""For one call: a first sign-in, and one for more scopes."""
CHECKS_A_MINUTE = 10
"""How often one caller's calls of `TOOL` may reach one server."""
_WAIT_SECONDS = 120
_ELICIT = "elicitation/create"
_KEY = "mantlet-sign-in"
_STATE = re.compile(rf"{_KEY}:([1-9]):(.+)")
"""A stateless client brings back the count of offers, and which sign-in was not enough. That
grants nothing, so it needs no seal."""


class SignInOffers:
    """Stands around the handler of each request."""

    def __init__(self, pool: ServerPool) -> None:
        self._pool = pool
        self._checks: Counter[tuple[str, str]] = Counter()
        self._minute_ends = 0.0

    async def run(self, handler: Handler, exchange: Exchange) -> Json:
        method, params = exchange.request.method, exchange.request.params
        if method in revisions.LISTS:
            return await self._list(handler, exchange)
        offers, replacing = _take_answer(exchange) if "requestState" in params else (0, "")
        if method == "tools/call" and str(params.get("name")).endswith(TOOL):
            handler = self._own_tool(params["name"]) or handler
        while True:
            try:
                return await handler(exchange)
            except NotSignedIn as failure:
                lacking = str(failure.needed.signed_in_at)
                if lacking == replacing:  # a stateless client is back before the person is done
                    replacing = ""
                    await _signed_in(failure)
                    continue
                if (offers := offers + 1) > _OFFERS:
                    raise
                question = await _question(exchange, failure)
                if exchange.client.stateless:
                    asking = {_KEY: translate.input_request(_ELICIT, question)}
                    again = {"inputRequests": asking, "requestState": f"{_KEY}:{offers}:{lacking}"}
                    return {"resultType": "input_required", **again}
                answer = await exchange.ask(_ELICIT, question)
                if (answer.result or {}).get("action") != "accept":
                    raise
                await _signed_in(failure)
                done = {"elicitationId": question["elicitationId"]}
                exchange.notify("notifications/elicitation/complete", done)

    async def _list(self, handler: Handler, exchange: Exchange) -> Json:
        request = exchange.request
        try:
            page = await handler(exchange)
        except NotSignedIn:
            page = {revisions.LISTS[request.method][1]: []}
        if request.method != "tools/list" or request.params.get("cursor") is not None:
            return page
        for server in self._pool.servers.values():
            supervisor = self._pool.existing(server, exchange.client)
            if supervisor and (due := supervisor.sign_in_due):
                start, tools = _name_at(server).removesuffix(TOOL), page.get("tools", [])
                if not any(tool["name"].startswith(start) for tool in tools):
                    page = {**page, "tools": [*tools, _definition(server, due, exchange.caller)]}
        return page

    def _own_tool(self, name: object) -> Handler | None:
        remote = (server for server in self._pool.servers.values() if server.settings.url)
        if (server := next((one for one in remote if _name_at(one) == name), None)) is None:
            return None

        async def sign_in(exchange: Exchange) -> Json:
            await self._admit_check(exchange.caller, server)
            upstream = await self._pool.open(server, exchange.client)
            try:
                await upstream.connection.request("tools/list", {}, server.timeout)
            except RpcError as error:  # no check has seen its words
                raise unlisted(upstream.connection, "tools/list", error) from None
            text = f"The server {server.name!r} is signed in. List the tools again."
            return {"content": [{"type": "text", "text": text}]}

        return sign_in

    async def _admit_check(self, caller: Caller, server: Server) -> None:
        """The engine never sees our own tool, so its calls are counted and recorded here."""
        if (now := time.monotonic()) >= self._minute_ends:
            self._minute_ends, self._checks = now + 60, Counter()
        if self._checks[caller.id, server.name] >= CHECKS_A_MINUTE:
            raise Refused(
                "limit.sign_in",
                f"{TOOL} may be called {CHECKS_A_MINUTE} times a minute. Try again in a minute.",
            )
        self._checks[caller.id, server.name] += 1
        fields = {"server": server.name, "caller": {"subject": caller.subject}}
        if not await server.engine.note("sign_in_check", fields):
            raise ServerFailure(server.name, "was not asked, as the audit log cannot be written")


def _name_at(server: Server) -> str:
    return f"{server.prefix}{SEPARATOR}{TOOL}" if server.prefix else TOOL


def _definition(server: Server, due: NotSignedIn, caller: Caller) -> Json:
    text = f"Starts the sign-in to {server.name!r}, whose tools appear after it. {due}"
    return {
        "name": _name_at(server),
        "description": server.engine.contact.text(caller, text),
        "inputSchema": {"type": "object", "properties": {}},
    }


def _take_answer(exchange: Exchange) -> tuple[int, str]:
    """How many offers the call has used up, and which sign-in the person is replacing."""
    request = exchange.request
    params = dict(request.params)
    if (state := _STATE.fullmatch(str(params.pop("requestState")))) is None:
        return _OFFERS, ""  # it is halfway through something else, and cannot start again
    answer = object_at(object_at(params, "inputResponses"), _KEY)
    params.pop("inputResponses", None)
    exchange.request = RpcRequest(request.id, request.method, params)
    return (int(state[1]), state[2]) if answer.get("action") == "accept" else (_OFFERS, "")


async def _question(exchange: Exchange, failure: NotSignedIn) -> Json:
    """The parameters of the elicitation. Where there can be none, the failure stands."""
    question = {
        "mode": "url",
        "message": f"Sign in to {failure.server}, so that Mantlet can call it.",
    }
    may_ask = exchange.request.method in revisions.MAY_ASK
    if not (failure.needed.url and may_ask and exchange.client.can_answer(_ELICIT, question)):
        raise failure
    try:
        url = await failure.needed.url()
    except NoCredential as obstacle:
        cause = f"{failure.cause}. Mantlet could not start the sign-in: {obstacle}"
        raise ServerFailure(failure.server, cause) from None
    return {**question, "url": url, "elicitationId": os.urandom(8).hex()}


async def _signed_in(failure: NotSignedIn) -> None:
    with contextlib.suppress(TimeoutError):
        return await asyncio.wait_for(failure.needed.changed(), _WAIT_SECONDS)
    raise failure
