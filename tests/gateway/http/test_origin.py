"""Host and Origin as pure functions: nothing here opens a socket."""

import pytest

from mantlet.config.auth import AuthSettings
from mantlet.config.http import HttpSettings
from mantlet.config.settings import Settings
from mantlet.gateway.http.origin import OriginCheck, is_loopback, served_hosts
from mantlet.model import Refused

CHECK = OriginCheck(["MCP.example.com", "one.example.com:8443"], ["https://App.example.com"])


def rule(**headers):
    try:
        CHECK.check(headers)
    except Refused as refused:
        return refused.rule
    return None


@pytest.mark.parametrize("host", ["127.0.0.1", "127.8.9.1", "::1", "[::1]", "LocalHost"])
def test_loopback(host):
    assert is_loopback(host)


@pytest.mark.parametrize(
    "host", ["", "0.0.0.0", "::", "192.0.2.1", "localhost.example.com", "127.0.0.1.example.com"]
)
def test_not_loopback(host):
    assert not is_loopback(host)


@pytest.mark.parametrize(
    "host",
    ["localhost", "127.0.0.1:8000", "[::1]:8000", "mcp.EXAMPLE.com:1", "one.example.com:8443"],
)
def test_a_served_host(host):
    assert rule(host=host) is None


@pytest.mark.parametrize(
    "host",
    [
        "",
        "other.example:8000",
        "localhost.other.example",
        "localhost:80@other.example",
        "other.example@localhost",
        "a.mcp.example.com",
        "one.example.com:8444",
        "0.0.0.0:8000",
    ],
)
def test_a_foreign_host_even_with_its_own_or_a_listed_origin(host):
    assert rule(host=host) == "wire.host"
    assert rule(host=host, origin=f"http://{host}") == "wire.host"
    assert rule(host=host, origin="https://app.example.com") == "wire.host"


def test_a_missing_host():
    assert rule() == "wire.host"


@pytest.mark.parametrize(
    ("host", "origin"),
    [
        ("127.0.0.1:8000", "http://127.0.0.1:8000"),
        ("127.0.0.1:8000", "http://localhost:8000"),
        ("127.0.0.1:8000", "https://app.example.com"),
        ("mcp.example.com", "https://mcp.example.com"),
    ],
)
def test_our_own_or_a_listed_origin(host, origin):
    assert rule(host=host, origin=origin) is None


@pytest.mark.parametrize(
    "origin",
    [
        "",
        "null",
        "http://localhost:3000",
        "http://localhost",
        "http://other.example:8000",
        "http://localhost.other.example:8000",
        "ftp://localhost:8000",
        "http://app.example.com",
        "https://app.example.com:8443",
        "https://app.example.com.other.example",
        "https://mcp.example.com:8000",
    ],
)
def test_a_foreign_origin(origin):
    assert rule(host="localhost:8000", origin=origin) == "wire.origin"


@pytest.mark.parametrize(
    ("auth", "added"),
    [
        (None, []),
        ({"audience": "https://mcp.example.com/mcp"}, ["mcp.example.com"]),
        ({"audience": "https://mcp.example.com:8443"}, ["mcp.example.com"]),
        ({"audience": "https://[2001:db8::1]:8443/mcp"}, ["[2001:db8::1]"]),
        ({"audience": "api://docs", "resource": "https://mcp.example.com"}, ["mcp.example.com"]),
    ],
)
def test_the_public_address_is_a_served_host(auth, added):
    auth = auth and AuthSettings(issuer="https://id.example.com", **auth)
    settings = Settings(auth=auth, http=HttpSettings(allowed_hosts=("listed.example",)))
    assert served_hosts(settings) == ["listed.example", *added]
