"""`mantlet serve`, over real connections."""

import asyncio
import contextlib
import functools
import json
import logging
import re
import resource
from unittest import mock

from mantlet.gateway.http import connections as http_connections
from mantlet.gateway.http import log
from mantlet.gateway.http.errors import HttpError
from tests.bounds.gateways import accepted, over_http
from tests.bounds.messages import MESSAGE_BYTES, ping
from tests.bounds.rows import Row, row
from tests.support import http_reading
from tests.support.clients import HANDSHAKE, PREFIX, STATELESS

FEW = {"MAX_CONNECTIONS": 64}
ROOM = "gateway.http.capacity:HttpCapacity(MAX_CONNECTIONS, many_subjects=True)"
CROWD = 16
"""Enough subjects to fill the gateway before one of them has used its share."""


class Visitor:
    def __init__(self, port, issuer):
        self.port, self.token, self.writers = port, functools.cache(issuer.token), []

    async def connect(self):
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        self.writers.append(writer)
        return reader, writer

    async def send(self, subject, method, body=b"", **more):
        """The head of the response, whose connection stays open. A refusal is raised."""
        fields = {
            "Host": "localhost",
            "Authorization": f"Bearer {self.token(subject)}",
            "Content-Type": "application/json",
            "Content-Length": len(body),
            **{name.replace("_", "-"): value for name, value in more.items()},
        }
        reader, writer = await self.connect()
        lines = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
        writer.write(f"{method} /mcp HTTP/1.1\r\n{lines}\r\n".encode() + body)
        head = (await reader.readuntil(b"\r\n\r\n")).decode()
        if length := re.search(r"content-length: (\d+)", head):
            accepted(json.loads(await reader.readexactly(int(length[1]))))
        return head

    async def initialize(self, subject):
        body = request("initialize", protocolVersion=HANDSHAKE, capabilities={})
        head = await self.send(subject, "POST", body)
        self.writers.pop().close()
        return re.search(r"(?i)mcp-session-id: (\S+)", head)[1]

    async def hold_request(self, subject):
        return " 100 " in await self.send(subject, "POST", Content_Length=9, Expect="100-continue")

    async def hold_call(self, subject):
        method = "subscriptions/listen"
        meta = {PREFIX + "protocolVersion": STATELESS, PREFIX + "clientCapabilities": {}}
        body = request(method, notifications={}, _meta=meta)
        mirrored = {"MCP_Protocol_Version": STATELESS, "Mcp_Method": method}
        return " 200 " in await self.send(subject, "POST", body, **mirrored)

    async def hold_session(self, subject):
        session = await self.initialize(subject)
        return " 200 " in await self.send(subject, "GET", Mcp_Session_Id=session)


def request(method, **params):
    return json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode()


@contextlib.asynccontextmanager
async def visiting():
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))  # both ends are in this process
    async with over_http() as (port, issuer):
        visitor = Visitor(port, issuer)
        try:
            yield visitor
        finally:
            for writer in visitor.writers:
                writer.close()


def holding(what, value, past, hold, subjects):
    async def probe(count):
        async with visiting() as visitor:
            return all([await hold(visitor, f"user-{n % subjects}") for n in range(count)])

    return Row("HTTP", what, f"{ROOM}.{value}", past, probe, lowered=FEW)


_FLOOD = "gateway/http/test_refusals.py::test_a_flood_gets_few_records_and_the_rest_is_counted"

ROWS = [
    holding(
        "Open requests of one subject",
        "requests._share",
        "`limit.requests`, 429",
        Visitor.hold_request,
        1,
    ),
    holding(
        "MCP requests under way", "calls._total", "`limit.running`, 503", Visitor.hold_call, CROWD
    ),
    holding(
        "MCP requests under way for one subject",
        "calls._share",
        "`limit.running`, 429",
        Visitor.hold_call,
        1,
    ),
    holding(
        "Sessions",
        "sessions._total",
        "`limit.sessions`, 503, unless a quiet one can be ended",
        Visitor.hold_session,
        CROWD,
    ),
    holding(
        "Sessions of one subject",
        "sessions._share",
        "`limit.sessions`, 429, unless a quiet one can be ended",
        Visitor.hold_session,
        1,
    ),
]


@row(
    "HTTP",
    "Connections",
    f"{ROOM}.connections",
    "The longest without an authenticated request is closed",
    lowered=FEW,
)
async def connections(count):
    async def is_served(reader, writer):
        with contextlib.suppress(ConnectionError, asyncio.IncompleteReadError):
            writer.write(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
            return await reader.readuntil(b"ok\n")

    async with visiting() as visitor:
        oldest = await visitor.connect()
        assert await is_served(*oldest)
        for _ in range(count - 1):
            assert await is_served(*await visitor.connect())
        return await is_served(*oldest)


@row(
    "HTTP", "Bytes of a request's body", MESSAGE_BYTES, "wire.too_large", key="limits.message_bytes"
)
async def body(size):
    async with visiting() as visitor:
        session = await visitor.initialize("user")
        return " 200 " in await visitor.send("user", "POST", ping(size), Mcp_Session_Id=session)


@row(
    "HTTP",
    "Bytes of a request's target and headers",
    "gateway.http.connections:MAX_HEAD_BYTES",
    "Refused, and the connection is closed",
)
def headers(size):
    pad = b"x" * (size - len("/a: \r\n"))
    return any(http_reading.read([b"GET / HTTP/1.1\r\na: %b\r\n\r\n" % pad]))


@row("HTTP", "Refusals on stderr in a minute", "gateway.http.log:LINES_A_MINUTE", "Only counted")
def logged_refusals(count):
    throttle = log.Throttle(clock=lambda: 0)
    line = {"msg": "refused", "levelno": logging.INFO}
    return all(throttle.filter(logging.makeLogRecord(line)) for _ in range(count))


def is_kept_after(seconds, unsent):
    """One sweep at a made-up time, of a connection with a stand-in for its socket."""
    with mock.patch.object(http_connections, "time", monotonic=lambda: 0):
        connection = http_reading.Reading(unsent)
    connection.check_clock(0)
    connection.check_clock(seconds - 0.5)
    return not connection.transport.abort.called


@row(
    "HTTP",
    "Seconds for a request's headers",
    "gateway.http.connections:HEADER_SECONDS",
    "The connection is closed",
)
def slow_headers(seconds):
    return is_kept_after(seconds, unsent=0)


@row(
    "HTTP",
    "Seconds in which a client reads none of a response",
    "gateway.http.connections:IDLE_SECONDS",
    "The connection is closed",
)
def unread(seconds):
    return is_kept_after(seconds, unsent=1)


@row(
    "HTTP", "Seconds for a request's body", "gateway.http.request:BODY_SECONDS", "`wire.slow`, 408"
)
async def slow_body(seconds):
    connection = http_reading.Reading()
    connection.has_ended = True  # so that the request is not taken as answered
    connection.data_received(b"POST / HTTP/1.1\r\nContent-Length: 1\r\n\r\n")
    loop, request = asyncio.get_running_loop(), connection.http()
    reading = asyncio.create_task(request.read_body(1, to_the_end=False))
    with mock.patch.object(loop, "time", return_value=loop.time()) as clock:
        await asyncio.sleep(0)
        clock.return_value += seconds - 0.5
        for _ in range(2):  # a timer that is due runs on the second turn
            await asyncio.sleep(0)
        connection.data_received(b"x")
        try:
            return await reading == b"x"
        except HttpError as failure:
            return accepted({"error": failure.error.error})


ROWS += [
    Row(
        "Audit",
        "Records of refused HTTP requests, from one process in 10 minutes",
        "gateway.http.refusals:RECORDS_A_PERIOD",
        "Only counted",
        tested_by=_FLOOD,
    ),
    Row(
        "Audit",
        "Of those, for one address and rule",
        "gateway.http.refusals:RECORDS_A_SOURCE",
        "Only counted",
        tested_by="gateway/http/test_refusals.py::test_one_noisy_source_does_not_hide_another",
    ),
]
