"""Proxies and certificates. Every socket here is a loopback one of the test's own."""

import base64
import secrets
import ssl
import sys
from types import SimpleNamespace

import aiohttp
import pytest

from mantlet import Refused
from mantlet.egress import Unreachable, dial
from mantlet.guards import UrlGuard
from mantlet.system import certificates, proxies
from mantlet.system.outgoing import NETWORK_ERRORS, cause_of, http_client
from mantlet.system.proxies import UnusableProxy, proxy_for
from tests.support.company_proxy import PROXY_VARIABLES, company_proxy
from tests.support.web import certificate, resolving, sites

NAME = "mcp.example.test"
PASSWORD = secrets.token_hex(8)
LOGIN = f"Basic {base64.b64encode(f'me:@{PASSWORD}'.encode()).decode()}"


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for variable in PROXY_VARIABLES:
        monkeypatch.delenv(variable, raising=False)


@pytest.fixture
async def start():
    async with sites() as start:
        yield start


async def get(url, **options):
    async with http_client(**options) as http, http.get(url, allow_redirects=False) as reply:
        return await reply.read()


async def failure_of(url):
    with pytest.raises(NETWORK_ERRORS) as caught:
        await get(url)
    return cause_of(caught.value)


@pytest.mark.parametrize(
    ("exempt", "host", "is_direct"),
    [
        ("", "example.com", False),
        *(("", host, True) for host in ("localhost", "a.localhost", "127.0.0.9", "::1")),
        ("", "::ffff:127.0.0.1", True),
        ("", "localhost.example.com", False),
        ("*", "example.com", True),
        ("a.test, Example.com", "www.EXAMPLE.com.", True),
        (".example.com", "example.com", True),
        ("*.example.com", "a.example.com", True),
        ("example.com", "badexample.com", False),
        ("example.com:443", "example.com", True),
        ("example.com:8443", "example.com", False),
        ("192.0.2.0/24", "192.0.2.7", True),
        ("192.0.2.0/24", "198.51.100.7", False),
        ("[2001:db8::1]:443", "2001:db8::1", True),
        ("2001:db8::/32", "2001:db8::1", True),
        (", .", "example.com", False),
    ],
)
def test_which_hosts_go_direct(exempt, host, is_direct):
    environment = {"HTTPS_PROXY": "proxy.test:3128", "NO_PROXY": exempt}
    assert (proxy_for("https", host, 443, environment) is None) == is_direct


def test_each_scheme_has_its_variable_and_the_lower_case_one_wins():
    environment = {"HTTPS_PROXY": "http://upper.test", "https_proxy": "https://lower.test"}
    assert proxy_for("https", NAME, 443, environment) == proxies.Proxy(
        "https", "lower.test", 443, {}
    )
    assert proxy_for("http", NAME, 80, environment) is None


@pytest.mark.parametrize("value", ["socks5://me:{}@proxy.test", "http://me:{}@proxy.test:x"])
def test_an_unusable_proxy_is_named_without_its_password(value):
    with pytest.raises(UnusableProxy, match="HTTPS_PROXY") as caught:
        proxy_for("https", NAME, 443, {"HTTPS_PROXY": value.format(PASSWORD)})
    assert PASSWORD not in cause_of(caught.value)


async def test_the_proxys_login_stays_outside_the_tunnel_and_netrc_is_not_read(
    start, tmp_path, monkeypatch
):
    site = await start(tls=certificate(NAME, tmp_path, monkeypatch)[0])
    (tmp_path / "netrc").write_text("default login someone password other\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    with company_proxy(site.port) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"http://me:%40{PASSWORD}@{proxy.host}")
        assert await get(f"https://{NAME}/") == b"hello"
        assert proxy.heads[0].startswith(f"CONNECT {NAME}:443 ")
        assert LOGIN in proxy.heads[0]
        assert not [name for name, _ in site.requests[0].headers if b"authorization" in name]
        assert "certificate is not trusted" in await failure_of("https://other.example.test/")
        proxy.refusal = 407
        assert "the proxy answered HTTP 407" in await failure_of(f"https://{NAME}/")
    assert "NO_PROXY" in await failure_of(f"https://{NAME}/")


async def test_plain_http_goes_through_the_proxy_but_loopback_does_not(start, monkeypatch):
    site = await start()
    with company_proxy(site.port) as proxy:
        monkeypatch.setenv("HTTP_PROXY", f"http://me:%40{PASSWORD}@{proxy.host}")
        assert await get(site.url) == await get(f"http://{NAME}/a") == b"hello"
    [head] = proxy.heads
    assert head.startswith(f"GET http://{NAME}/a ")
    assert LOGIN in head


async def test_a_checking_resolver_can_refuse_a_host_behind_the_proxy(start, monkeypatch):
    class Refusing(aiohttp.ThreadedResolver):
        async def resolve(self, host, *_):
            raise Refused("url.private_address", host)

    with company_proxy((await start()).port) as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.host)
        with pytest.raises(Refused, match=NAME):
            await get(f"http://{NAME}/", resolver=Refusing())
    assert not proxy.heads


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the store is not a file")
async def test_the_systems_store_is_found_where_openssl_knows_none(start, tmp_path, monkeypatch):
    context, authority = certificate("localhost", tmp_path, monkeypatch, trusted=False)
    url = f"https://localhost:{(await start(tls=context)).port}/"
    for variable in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setattr(certificates, "_context", certificates._context.__wrapped__)  # uncached
    nowhere = SimpleNamespace(cafile=None, capath=None)
    monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: nowhere)
    assert "certificate is not trusted" in await failure_of(url)
    monkeypatch.setattr("truststore._openssl._CA_FILE_CANDIDATES", [str(authority)])
    assert await get(url) == b"hello"


async def test_guarded_connections_give_the_proxy_only_checked_addresses(
    start, tmp_path, monkeypatch
):
    site = await start(tls=certificate(NAME, tmp_path, monkeypatch)[0])
    guard = UrlGuard(allow_hosts=[f"*.{NAME.partition('.')[2]}", site.host])
    target = guard.target(f"https://{NAME}:{site.port}/")
    monkeypatch.setattr(proxies, "_is_this_machine", lambda _: False)

    async def visit(address="127.0.0.1"):
        reader, writer = await dial(guard, target, tls=True, resolver=resolving(address))
        writer.write(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n")
        assert (await reader.read()).endswith(b"hello")
        writer.close()

    with company_proxy(site.port) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"http://me:%40{PASSWORD}@{proxy.host}")
        await visit()
        assert not proxy.heads
        monkeypatch.setenv("MANTLET_PROXY_EGRESS", "1")
        await visit()
        with pytest.raises(Refused, match="loopback"):
            await visit("127.0.0.2")
        [head] = proxy.heads
        assert head.startswith(f"CONNECT {site.host} ")
        assert LOGIN in head
        proxy.refusal = 403
        with pytest.raises(Unreachable, match="HTTP 403"):
            await visit()
        assert site.connections == 2
        monkeypatch.setenv("NO_PROXY", NAME)
        await visit()
