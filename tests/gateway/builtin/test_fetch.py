import gzip
import tracemalloc
import zlib

import pytest

from mantlet import Refused
from mantlet.gateway.builtin.fetch.html import readable
from mantlet.gateway.builtin.fetch.server import MAX_REDIRECTS, fetch_server
from mantlet.guards import UrlGuard
from mantlet.model import Caller
from tests.support.calls import new_admission
from tests.support.web import answer, certificate, resolving, sites


@pytest.fixture
async def start():
    async with sites() as start:
        yield start


@pytest.fixture
async def site(start):
    return await start()


async def fetch(site, url="/", *, lift=(), options=None, **arguments):
    guard = UrlGuard(allow_hosts=[site.host, f"*.test:{site.port}"], lift=lift)
    defaults = {"authorize": lambda call, resources: None, "resolver": resolving("127.0.0.1")}
    server = fetch_server(guard, **defaults | (options or {}))
    url = site.url + url if str(url).startswith("/") else url
    params = {"name": "fetch", "arguments": {"url": url, **arguments}}
    call = new_admission(Caller("me", "me"), "web", "tools/call", "fetch", params)
    result = await server.handle("tools/call", params, call)
    return "error: " * result["isError"] + result["content"][0]["text"]


async def test_html_is_reduced_unless_raw(site):
    site.pages["/"] = answer(b"<h1>Hi</h1><script>x</script>", content_type="text/html")
    assert await fetch(site) == "# Hi"
    assert await fetch(site, raw=True) == "<h1>Hi</h1><script>x</script>"


@pytest.mark.parametrize(
    ("page", "text"),
    [
        ("<p>a\n  <b>b</b>c</p><p>d &amp; 1 < 2<!-- <p>e --></p>", "a bc\n\nd & 1 < 2"),
        ("<ul><li>a<li><li><p>b</ul>c", "- a\n\n- b\n\nc"),
        ("<tr><th>a<th>b<th>c<tr><td>1<td><td>3", "| a | b | c\n| 1 | | 3"),
        ("<pre>if a:\n  <i>b</i></pre>", "if a:\n  b"),
        ('<a title=">" HREF=b?c&amp;d&copy=1>x</a>', "[x](https://example.com/a/b?c&d&copy=1)"),
        ('<a href="javascript:x">a</a> <a href=b></a><img alt="c">', "a c"),
        ("<style>a<b</STYLE><svg/>c<script>'<p>d'", "c"),
        pytest.param("&#" + "9" * 5000 + ";", "\ufffd", id="long reference"),
        pytest.param("a" + "<a " * 200_000, "a", id="unfinished tags"),
        pytest.param("a" + "<!--" * 200_000, "a", id="unfinished comments"),
    ],
)
def test_readable_text(page, text):
    assert readable(page, "https://example.com/a/") == text


@pytest.mark.parametrize(
    ("body", "content_type", "text"),
    [
        ("é".encode(), "application/json", "é"),
        ("“é”".encode("cp1252"), 'text/plain; Charset="ISO-8859-1"', "“é”"),
        ("<meta charset=shift_jis>ナレッジ".encode("shift_jis"), "text/html", "ナレッジ"),
        ("é".encode("utf-16"), "text/plain; charset=utf-8", "é"),
        (b"\\ud800", "text/plain; charset=unicode_escape", "\\ud800"),
        (b"a\xff", "text/plain; charset=unknown", "a\ufffd"),
        (b"plain", "application/octet-stream", "plain"),
        (b"", "text/plain", "(no text)"),
    ],
)
async def test_charsets(site, body, content_type, text):
    site.pages["/"] = answer(body, content_type=content_type)
    assert await fetch(site) == text


@pytest.mark.parametrize(
    ("page", "words"),
    [
        (answer(b"%PDF", content_type="application/pdf"), "binary (application/pdf)"),
        (answer(b"a\0b"), "binary"),
        (answer(b"gone", 404), "status 404.\n\ngone"),
        (answer(b"a", content_length=9), "broke off"),
        (answer(b"abc", content_encoding="gzip"), "not valid"),
        (answer(gzip.compress(b"abc")[:-9], content_encoding="gzip"), "broke off"),
        (answer(b"a", content_encoding="br"), "compressed"),
        (answer(status=302, location="/"), f"more than {MAX_REDIRECTS} times"),
    ],
    ids=range(8),
)
async def test_ordinary_failures_are_results(site, page, words):
    site.pages["/"] = page
    text = await fetch(site)
    assert text.startswith("error: ")
    assert words in text


async def test_paging(site):
    assert (await fetch(site, max_length=2)).startswith("he\n\n(The text has 5 characters. Read on")
    assert await fetch(site, start_index=2, max_length=3) == "llo"
    assert "only 5 characters" in await fetch(site, start_index=5)
    for bad in ({"start_index": -1}, {"max_length": "2"}, {"max_length": True}, {"raw": "no"}):
        assert (await fetch(site, **bad)).startswith("error: start_index must")


@pytest.mark.parametrize(
    ("encoding", "pack"),
    [
        ("identity", bytes),
        ("deflate", zlib.compress),
        ("gzip", lambda data: gzip.compress(data[:9]) + gzip.compress(data[9:])),
    ],
)
async def test_bytes_are_capped(site, encoding, pack):
    for size, note in [(100, ""), (101, "\n\n(Only the first 100 bytes were read")]:
        site.pages["/"] = answer(pack(b"a" * size), content_encoding=encoding)
        text = await fetch(site, options={"max_bytes": 100})
        assert text.partition(",")[0] == "a" * 100 + note


async def test_a_small_download_cannot_fill_the_memory(site):
    site.pages["/"] = answer(gzip.compress(b"a" * 20_000_000), content_encoding="gzip")
    tracemalloc.start()
    try:
        assert "first 50000 bytes" in await fetch(site, options={"max_bytes": 50_000})
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()


async def test_time_is_capped(site):
    site.pages["/"] = None
    assert "limit of 0.1 seconds" in await fetch(site, options={"timeout_seconds": 0.1})


async def test_a_redirect_is_followed_without_cookies_or_proxies(start, site, monkeypatch):
    proxy = await start()
    for name in ("http_proxy", "HTTP_PROXY", "ALL_PROXY"):
        monkeypatch.setenv(name, proxy.url)
    site.pages["/a/"] = answer(status=301, location="../b", set_cookie="a=1")
    assert await fetch(site, "/a/") == f"hello\n\n(Redirected to {site.url}/b)"
    assert b"cookie" not in dict(site.requests[1].headers)
    assert proxy.connections == 0


@pytest.mark.parametrize(
    ("location", "rule"),
    [
        ("http://{other}/", "url.private_host"),
        ("//other.example/", "url.host_not_allowed"),
        ("http://a:b@{site}/", "url.credentials"),
        ("ftp://{site}/", "url.scheme"),
        ("http://[", "url.invalid"),
    ],
)
async def test_an_allowed_host_redirects_to_one_that_is_not(start, site, location, rule):
    other = await start()
    site.pages["/"] = answer(status=302, location=location.format(other=other.host, site=site.host))
    with pytest.raises(Refused, match="redirects") as caught:
        await fetch(site)
    assert (caught.value.rule, site.connections, other.connections) == (rule, 1, 0)


async def test_policy_sees_every_hop_before_it_is_resolved(site):
    seen, resolver = [], resolving("127.0.0.1")

    def authorize(call, resources):
        seen.append((call.request.name, resources[0].name))
        if resources[0].name == "b.test":
            raise Refused("policy.denied", "no.")

    site.pages["/"] = answer(status=307, location=f"//b.test:{site.port}/b")
    options = {"authorize": authorize, "resolver": resolver}
    with pytest.raises(Refused, match="no"):
        await fetch(site, f"http://a.test:{site.port}/", options=options)
    assert (seen, resolver.asked) == ([("fetch", "a.test"), ("fetch", "b.test")], ["a.test"])


@pytest.mark.parametrize("url", [None, 1, "site.test"])
async def test_the_server_enforces_without_the_pipeline(site, url):
    with pytest.raises(Refused, match="not a valid absolute URL"):
        await fetch(site, url)


async def test_lifted_credentials_stay_with_their_host(site):
    site.pages["/"] = answer(status=302, location=f"//b.test:{site.port}/b")
    await fetch(site, f"http://a:b@{site.host}/", lift=["url.credentials"])
    logins = [dict(request.headers).get(b"authorization") for request in site.requests]
    assert logins == [b"Basic YTpi", None]


@pytest.mark.parametrize(
    ("name", "trusted", "words"),
    [("a.test", True, "hello"), ("b.test", True, "mismatch"), ("a.test", False, "not valid")],
)
async def test_tls_is_verified_by_name(start, tmp_path, monkeypatch, name, trusted, words):
    site = await start(tls=certificate(name, tmp_path, monkeypatch, trusted=trusted)[0])
    assert words in await fetch(site, f"https://a.test:{site.port}/")
    assert len(site.requests) == (words == "hello")
