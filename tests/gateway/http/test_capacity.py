"""The bounds of the HTTP server, made small, on a real server inside the test's process."""

import asyncio
import contextlib
import json
import logging
import socket

import httpx2
import pytest

from mantlet import config
from mantlet.gateway import setup
from mantlet.gateway.gateway import Gateway
from mantlet.gateway.http import connections, server
from mantlet.gateway.http.capacity import SubjectQuota
from mantlet.gateway.http.errors import HttpError
from mantlet.gateway.http.log import LINES_A_MINUTE, Throttle
from mantlet.identity.bearer import Authenticator
from mantlet.model import Refused
from mantlet.protocol.jsonrpc import Response
from tests.support.clients import HANDSHAKE, PREFIX, STATELESS, rule_of
from tests.support.configs import scripted, write_config
from tests.support.tokens import Issuer

pytestmark = pytest.mark.slow

CONNECTIONS = 32  # which gives a subject 4 requests, 2 calls and 1 session
META = {PREFIX + "protocolVersion": STATELESS, PREFIX + "clientCapabilities": {}}


class Visitor:
    def __init__(self, issuer, port, client, stack):
        self.issuer, self.port, self.client, self.stack = issuer, port, client, stack

    async def send(self, subject, method, message=None, headers=None):
        """The response, with its body unread and its stream left open."""
        headers = {"Authorization": f"Bearer {self.issuer.token(subject)}", **(headers or {})}
        body = message and {"jsonrpc": "2.0", "id": 1, **message}
        url = f"http://127.0.0.1:{self.port}/mcp"
        stream = self.client.stream(method, url, json=body, headers=headers)
        return await self.stack.enter_async_context(stream)

    async def listen(self, subject):
        method, params = "subscriptions/listen", {"notifications": {}, "_meta": META}
        headers = {"MCP-Protocol-Version": STATELESS, "Mcp-Method": method}
        return await self.send(subject, "POST", {"method": method, "params": params}, headers)

    async def initialize(self, subject):
        hello = {"protocolVersion": HANDSHAKE, "capabilities": {}}
        return await self.send(subject, "POST", {"method": "initialize", "params": hello})

    async def connect(self, data=b""):
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        self.stack.callback(writer.close)
        writer.write(data)
        return reader, writer


@pytest.fixture
async def visitor(tmp_path, monkeypatch):
    monkeypatch.setattr(server, "claim_descriptors", lambda: CONNECTIONS)
    monkeypatch.setattr(connections, "_SWEEP_SECONDS", 0.02)
    issuer, servers = Issuer(tmp_path), {"one": scripted("handshake")}
    policy = "permit (principal, action, resource);"
    loaded = config.load(str(write_config(tmp_path, servers, policy=policy, auth=issuer.settings)))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        async with setup.running(loaded, one_client=False) as running:
            auth = Authenticator(loaded.settings.auth, running.store)
            http_server = server.HttpServer(
                running.gateway, loaded.settings, auth, running.is_ready
            )
            serving = asyncio.create_task(http_server.serve(listener))
            async with httpx2.AsyncClient() as client, contextlib.AsyncExitStack() as stack:
                yield Visitor(issuer, listener.getsockname()[1], client, stack)
            serving.cancel()
            await asyncio.wait([serving])
            await auth.close()


async def refusal(response):
    await response.aread()
    return response.status_code, rule_of(response.json())


async def closed(reader):
    with contextlib.suppress(ConnectionError):
        await asyncio.wait_for(reader.read(), 5)
    return True


async def test_a_subject_cannot_take_the_calls_of_others(visitor):
    first, second, third = [await visitor.listen("sales-user") for _ in range(3)]
    assert (first.status_code, second.status_code) == (200, 200)
    assert await refusal(third) == (429, "limit.running")
    assert (await visitor.listen("hr-user")).status_code == 200
    await first.aclose()
    async with asyncio.timeout(5):
        while (again := await visitor.listen("sales-user")).status_code != 200:
            await again.aread()


async def test_a_subject_pushes_out_only_its_own_quiet_sessions(visitor):
    async def session(subject):
        return {"Mcp-Session-Id": (await visitor.initialize(subject)).headers["Mcp-Session-Id"]}

    other, old, new = [await session(subject) for subject in ("hr-user", *["sales-user"] * 2)]
    assert (await visitor.send("sales-user", "GET", None, old)).status_code == 404
    assert (await visitor.send("sales-user", "GET", None, new)).status_code == 200
    assert await refusal(await visitor.initialize("sales-user")) == (429, "limit.sessions")
    assert (await visitor.send("hr-user", "GET", None, other)).status_code == 200


async def test_unfinished_bodies_count_against_their_subject(visitor):
    head = (
        "POST /mcp HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        f"Authorization: Bearer {visitor.issuer.token('sales-user')}\r\n"
        "Content-Length: 9\r\nExpect: 100-continue\r\n\r\n"
    )
    for _ in range(4):
        reader, _ = await visitor.connect(head.encode())
        assert b" 100 " in await reader.readline()
    assert await refusal(await visitor.listen("sales-user")) == (429, "limit.requests")
    assert (await visitor.listen("hr-user")).status_code == 200


async def test_idle_connections_give_way_and_a_callers_stream_stays(visitor):
    stream = await visitor.listen("sales-user")
    idle = [await visitor.connect() for _ in range(CONNECTIONS)]
    assert await closed(idle[0][0])
    assert (await visitor.listen("hr-user")).status_code == 200
    assert not idle[-1][0].at_eof()
    await visitor.listen("sales-user")  # the second of two, if the first is still there
    assert (stream.status_code, (await visitor.listen("sales-user")).status_code) == (200, 429)


async def test_slow_headers_are_cut_off_but_a_quiet_connection_is_not(visitor, monkeypatch):
    monkeypatch.setattr(connections, "HEADER_SECONDS", 0.3)
    probe = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"
    kept, writer = await visitor.connect(probe)
    await kept.readuntil(b"ok\n")
    for data in (b"", probe[:20]):
        assert await closed((await visitor.connect(data))[0])
    writer.write(probe)
    await kept.readuntil(b"ok\n")
    writer.write(probe[:20])
    assert await closed(kept)


async def test_an_unread_response_counts_against_its_subject_until_it_is_given_up(
    visitor, monkeypatch
):
    async def answer(gateway, exchange):  # what it says is of no interest, and slow to scan
        return Response(1, {"large": "x" * 8_000_000})

    monkeypatch.setattr(Gateway, "answer", answer)
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "x", "params": {"_meta": META}})
    request = (
        "POST /mcp HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        f"Authorization: Bearer {visitor.issuer.token('sales-user')}\r\nMcp-Method: x\r\n"
        f"MCP-Protocol-Version: {STATELESS}\r\nContent-Length: {len(body)}\r\n\r\n{body}"
    )
    readers = []
    for _ in range(4):
        readers.append((await visitor.connect(request.encode()))[0])
        assert b" 200 " in await readers[-1].readline()
    assert await refusal(await visitor.send("sales-user", "GET")) == (429, "limit.requests")
    for _ in range(CONNECTIONS):  # which push out only one another
        await visitor.connect()
    assert len(await readers[0].readexactly(8_000_000)) == 8_000_000
    monkeypatch.setattr(connections, "IDLE_SECONDS", 0)
    async with asyncio.timeout(5):
        await asyncio.sleep(5 * connections._SWEEP_SECONDS)
        assert len(await readers[1].read()) < 8_000_000


async def test_a_failure_while_refusing_is_still_answered(visitor, monkeypatch):
    async def authenticate(*_):
        raise HttpError.refusing(401, Refused("auth.missing", "no."), headers={"x": "a\nb"})

    monkeypatch.setattr(server, "authenticate", authenticate)
    assert (await visitor.send("sales-user", "GET")).status_code == 500


def test_a_full_gateway_says_so_even_to_a_subject_with_room():
    quota = SubjectQuota("limit.running", "calls", total=2, shares=2)
    quota.take("sales-user")
    quota.take("hr-user")
    with pytest.raises(HttpError) as full:
        quota.take("support-user")
    assert (full.value.status, full.value.headers) == (503, {"retry-after": "1"})
    quota.give_back("hr-user")
    assert quota.has_room("support-user")


def test_the_log_counts_what_it_drops_and_never_drops_an_error():
    now = 0
    throttle = Throttle(lambda: now)
    records = [logging.makeLogRecord({"msg": "no", "levelno": logging.INFO}) for _ in range(101)]
    assert sum(map(throttle.filter, records[:100])) == LINES_A_MINUTE
    assert throttle.filter(logging.makeLogRecord({"levelno": logging.ERROR}))
    now = 60
    assert throttle.filter(records[100])
    assert f"{100 - LINES_A_MINUTE} earlier refusals" in records[100].getMessage()
