import asyncio
import base64
import os
import ssl
import stat
from urllib.parse import urlsplit

import aiohttp
import pytest

from mantlet import Refused
from mantlet.egress import EgressProxy
from mantlet.guards import UrlGuard
from mantlet.model import Resource
from tests.support.web import answer, certificate, resolving, sites


class Rig:
    """A proxy that allows `site`, as an address and as site.test, and does not allow `other`."""

    async def start(self, on_decision=None, tls=None, **options):
        self.site, self.other = await self.serve(tls=tls), await self.serve()
        self.decisions, self.resolver = [], resolving("127.0.0.1")
        guard = UrlGuard(allow_hosts=[self.site.host, f"site.test:{self.site.port}"])
        on_decision = on_decision or self.decisions.append
        self.proxy = EgressProxy(guard, on_decision, resolver=self.resolver, **options)
        await self.proxy.start()

    async def open(self):
        streams = await asyncio.open_connection("127.0.0.1", urlsplit(self.proxy.url).port)
        self.writers.append(streams[1])
        return streams

    def head(self, line, *headers, host=None, login=None):
        login = login or urlsplit(self.proxy.url).netloc.partition("@")[0]
        lines = [f"{line} HTTP/1.1", f"Host: {host or self.site.host}", *headers]
        lines.append(f"Proxy-Authorization: Basic {base64.b64encode(login.encode()).decode()}")
        return "\r\n".join([*lines, "", ""]).encode()

    async def exchange(self, data):
        reader, writer = await self.open()
        writer.write(data)
        writer.write_eof()
        return (await reader.read()).decode()


@pytest.fixture
async def rig(caplog):
    rig = Rig()
    rig.writers = []
    async with sites() as rig.serve:
        yield rig
        await rig.proxy.close()
    for writer in rig.writers:
        writer.close()
    await asyncio.sleep(0.01)
    assert rig.other.connections == 0
    assert not caplog.get_records("call")


async def test_a_real_client_uploads_and_downloads(rig):
    await rig.start()
    body = os.urandom(900_000)
    async with aiohttp.ClientSession(proxy=rig.proxy.url) as session:
        for options in ({}, {"chunked": True}, {"expect100": True}):
            async with session.post(f"{rig.site.url}/a?b", data=body, **options) as response:
                assert await response.read() == body
        async with session.head(rig.site.url) as response:
            assert response.headers["Content-Length"] == "5"
    assert rig.site.requests[0].target == b"/a?b"
    assert b"proxy-authorization" not in dict(rig.site.requests[0].headers)
    first = rig.decisions[0]
    assert (first.method, first.port, first.finding) == ("POST", rig.site.port, None)
    assert first.resources == [Resource("host", "127.0.0.1", "connect")]


async def test_https_works_through_a_tunnel_and_in_absolute_form(rig, tmp_path, monkeypatch):
    context, trusted = certificate("site.test", tmp_path, monkeypatch)
    await rig.start(tls=context)
    host, client = f"site.test:{rig.site.port}", ssl.create_default_context(cafile=trusted)
    async with aiohttp.ClientSession(proxy=rig.proxy.url) as session:
        response = await session.get(f"https://{host}/", ssl=client)
        assert await response.text() == "hello"
    assert (await rig.exchange(rig.head(f"GET https://{host}/", host=host))).endswith("hello")
    assert [decision.method for decision in rig.decisions] == ["CONNECT", "GET"]


async def test_a_redirect_to_a_host_that_is_not_allowed_is_refused(rig):
    await rig.start()
    rig.site.pages["/"] = answer(status=302, location=rig.other.url)
    async with aiohttp.ClientSession(proxy=rig.proxy.url) as session:
        response = await session.get(rig.site.url)
        assert response.status == 403
        assert "(url.private_host)" in await response.text()


async def test_each_request_on_a_connection_is_judged(rig):
    await rig.start()
    good = rig.head(f"GET {rig.site.url}/")
    text = await rig.exchange(good * 2 + rig.head(f"GET {rig.other.url}/", host=rig.other.host))
    assert [part[:3] for part in text.split("HTTP/1.1 ")[1:]] == ["200", "200", "403"]
    assert rig.decisions[2].finding.rule == "url.private_host"


@pytest.mark.parametrize(
    ("line", "headers", "host", "words"),
    [
        ("CONNECT {other}", [], "{other}", "403 url.private_host"),
        ("CONNECT other.test:443", [], None, "403 url.host_not_allowed"),
        ("CONNECT {site}/@{other}", [], None, "403 url.invalid"),
        ("GET /", [], None, "403 url.invalid"),
        ("GET ftp://{site}/", [], None, "403 url.scheme"),
        ("GET http://{site}/", [], "{other}", "403 url.host_mismatch"),
        ("GET http://{site}/", [], "a@{site}", "403 url.host_mismatch"),
        ("HEAD http://{other}/", [], "{other}", "403"),
        ("GET http://{site}/", ["Host: other.test"], None, "400"),
        ("PUT http://{site}/", ["Content-Length: 0", "Transfer-Encoding: chunked"], None, "400"),
        ("GET http://{site}/", ["A: " + "a" * 70_000], None, "431"),
        ("GET http://{site}/", ["A: " + "a" * 700_000], None, "431"),
    ],
)
async def test_refused_requests_reach_nobody(rig, line, headers, host, words):
    await rig.start()
    names = {"site": rig.site.host, "other": rig.other.host}
    head = rig.head(line.format(**names), *headers, host=host and host.format(**names))
    text = await rig.exchange(head)
    assert all(word in text for word in words.split())
    assert (rig.site.connections, rig.resolver.asked) == (0, [])


async def test_a_tunnel_keeps_early_bytes_and_a_half_close(rig):
    await rig.start()
    inner = b"GET / HTTP/1.1\r\nHost: a\r\n\r\n"
    assert (await rig.exchange(rig.head(f"CONNECT {rig.site.host}") + inner)).endswith("hello")


async def test_connection_drops_what_it_names_but_not_the_framing(rig):
    await rig.start()
    headers = ["Connection: content-length, host, x-hop", "Content-Length: 4", "X-Hop: 1"]
    text = await rig.exchange(rig.head(f"POST {rig.site.url}/", *headers) + b"body")
    assert text.endswith("body")
    assert set(dict(rig.site.requests[0].headers)) == {b"host", b"content-length", b"connection"}


@pytest.mark.parametrize("page", [b"", b"not http\r\n\r\n"])
async def test_a_broken_server_is_a_bad_gateway(rig, page):
    await rig.start()
    rig.site.pages["/"] = page
    assert (await rig.exchange(rig.head(f"GET {rig.site.url}/"))).startswith("HTTP/1.1 502")


async def test_another_local_user_needs_the_password(rig):
    await rig.start()
    for head in (
        rig.head(f"CONNECT {rig.site.host}", login="mantlet:guess"),
        f"GET {rig.site.url}/ HTTP/1.0\r\n\r\n".encode(),
    ):
        assert (await rig.exchange(head)).startswith("HTTP/1.1 407")
    assert (rig.site.connections, rig.decisions) == (0, [])


@pytest.mark.skipif(os.name == "nt", reason="asyncio has no Unix sockets on Windows")
async def test_a_unix_socket_is_for_its_owner_and_is_removed(rig, tmp_path_factory):
    path = tmp_path_factory.mktemp("s") / "s"
    await rig.start(path=path)
    assert (rig.proxy.url, stat.S_IMODE(path.stat().st_mode)) == (f"unix:{path}", 0o600)
    reader, writer = await asyncio.open_unix_connection(path)
    rig.writers.append(writer)
    writer.write(f"GET {rig.site.url}/ HTTP/1.0\r\n\r\n".encode())
    assert (await reader.read()).endswith(b"hello")
    await rig.proxy.close()
    assert not path.exists()


async def test_connections_are_bounded_and_silent_ones_make_way(rig):
    await rig.start(max_connections=1)
    silent, _ = await rig.open()
    reader, writer = await rig.open()
    writer.write(rig.head(f"CONNECT {rig.site.host}"))
    assert b" 200 " in await reader.readuntil(b"\r\n\r\n")
    assert await silent.read() == b""
    assert (await rig.exchange(rig.head(f"GET {rig.site.url}/"))).startswith("HTTP/1.1 503")
    await rig.proxy.close()
    assert await reader.read() == b""


async def test_idle_connections_are_closed(rig):
    await rig.start(idle_seconds=0.2)
    for data in (b"GET ", rig.head(f"CONNECT {rig.site.host}")):
        reader, writer = await rig.open()
        writer.write(data)
        await asyncio.wait_for(reader.read(), 8)
        assert reader.at_eof()


@pytest.mark.parametrize(
    ("error", "words"), [(Refused("policy.denied", "no."), "(policy.denied)"), (KeyError(), "")]
)
async def test_nothing_is_connected_if_the_listener_raises(rig, caplog, error, words):
    async def on_decision(decision):
        if decision.finding is None:
            raise error

    await rig.start(on_decision)
    assert words in await rig.exchange(rig.head(f"GET {rig.site.url}/"))
    assert rig.site.connections == 0
    assert bool(caplog.records) == (not words)
    caplog.clear()
