"""The guard is pure: nothing in this file can resolve a name or open a socket."""

import socket
from ipaddress import IPv4Address, ip_address
from urllib.parse import urlsplit

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mantlet import Refused
from mantlet.guards import UrlGuard
from mantlet.model import Resource

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=200)


@pytest.fixture(autouse=True)
def _no_network(monkeypatch):
    for name in ("socket", "getaddrinfo", "gethostbyname"):
        monkeypatch.setattr(socket, name, lambda *_, **__: pytest.fail("the guard used a socket"))


def verdict(url, resolved=None, **options):
    guard = UrlGuard(**options)
    try:
        guard.check(url)
        if resolved:
            guard.check_address(guard.target(url), ip_address(resolved))
    except Refused as refused:
        return refused.rule.removeprefix("url.")
    return "ok"


@pytest.mark.parametrize(
    ("url", "forwarded", "host"),
    [
        ("HTTPS://Example.COM:443/a/../b?q=é#c", "https://example.com/b?q=%C3%A9#c", "example.com"),
        (" http://exa\tmple.com\n", "http://example.com/", "example.com"),
        ("http://example.com\\@localhost/", "http://example.com/@localhost/", "example.com"),
        ("http://example.com#@localhost/", "http://example.com/#@localhost/", "example.com"),
        ("http://@example.com./", "http://example.com./", "example.com"),
        ("https://faß.de", "https://xn--fa-hia.de/", "xn--fa-hia.de"),
        ("http://a_b.example.com:81", "http://a_b.example.com:81/", "a_b.example.com"),
        ("http://0x8080808/", "http://8.8.8.8/", "8.8.8.8"),
        ("http://[::ffff:8.8.8.8]/", "http://[::ffff:808:808]/", "8.8.8.8"),
        ("http://[64:ff9b::8.8.8.8]/", "http://[64:ff9b::808:808]/", "8.8.8.8"),
        ("http://[2606:4700:0::1]/", "http://[2606:4700::1]/", "[2606:4700::1]"),
    ],
)
def test_the_normalised_url_and_its_host_are_returned(url, forwarded, host):
    assert UrlGuard().inspect(url) == (forwarded, [Resource("host", host, "connect")])
    assert UrlGuard().check(url) == [Resource("host", host, "connect")]


HOSTS = {
    "ok": """
        localhost.example.com internal.example.com notlocal.com 1.2.3.4.example.com 9.255.255.255
        11.0.0.0 100.63.255.255 100.128.0.0 126.255.255.255 128.0.0.0 172.15.255.255 172.32.0.0
        169.253.255.255 168.63.129.17 192.169.0.0 198.20.0.0 223.255.255.255 [2001:4860::8888]
        [2002:808:808::1] [2001:0:808:808::f7f7:fbfb]""",
    "private_host": """
        127.0.0.1 127.1 127.0.1 2130706433 0x7f000001 0177.0.0.1 0x7f.1 127.0.0.1. %31%32%37.1
        １２７.０.０.１ 127。0。0。1 ①②⑦.0.0.1 0 0.0.0.0 0x 10.0.0.1 172.16.0.0 172.31.255.255
        192.168.1.1 100.64.0.0 100.127.255.255 169.254.1.1 192.0.0.1 192.0.2.1 198.19.0.1 224.0.0.1
        255.255.255.255 [::] [::1] [0:0:0:0:0:0:0:1] [::ffff:127.0.0.1] [::ffff:a00:1] [::127.0.0.1]
        [::ffff:0:127.0.0.1] [64:ff9b::10.0.0.1] [64:ff9b:1::8.8.8.8] [2002:7f00:1::]
        [2001:0:808:808::80ff:fffe] [2001:0:a00:1::f7f7:f7f7] [2606:4700::5efe:10.0.0.1] [fc00::1]
        [fd12::1] [fe80::1] [fec0::1] [ff02::1] [100::1] [2001:db8::1] localhost LOCALHOST.
        ｌｏｃａｌｈｏｓｔ a.b.localhost localhost.localdomain intranet intranet. db.internal
        printer.local. home.arpa router.home.arpa kubernetes.default.svc""",
    "metadata": """
        169.254.169.254 2852039166 0xa9fea9fe 0251.0376.0251.0376 169.254.43518 169.254.170.2
        168.63.129.16 100.100.100.200 192.0.0.192 [fd00:ec2::254] [::ffff:169.254.169.254]
        [64:ff9b::a9fe:a9fe] [64:ff9b:1::a9fe:a9fe] [2002:a9fe:a9fe::] [::ffff:168.63.129.16]
        metadata Metadata.Google.Internal. metadata.goog metadata.tencentyun.com""",
    "invalid": "[fe80::1%25eth0] [fe80::1%eth0] 1.2.3.4.5 256.0.0.1 example.com:65536 [::1",
    "invalid_host": f"127.0.0.1.. localhost.. . a..com a.test;.example.com {'a' * 64}.com",
    "credentials": "user@example.com :word@example.com example.com:80@localhost",
}


@pytest.mark.parametrize(
    ("host", "expected"), [(host, rule) for rule, hosts in HOSTS.items() for host in hosts.split()]
)
def test_every_spelling_of_a_host(host, expected):
    assert verdict(f"http://{host}/") == verdict(f"https://{host}/", allow_hosts=["*"]) == expected


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        *((url, "invalid") for url in ("", "example.com/a", "//a.com", "http://a.com/\ud800")),
        *((value, "invalid") for value in (None, 1, b"http://a.com", ["http://a.com"])),
        *((url, "scheme") for url in ("file:///a", "ftp://a.com", "data:,a", "blob:http://a.com")),
        pytest.param("http://a.com/" + "a" * 8179, "ok", id="longest"),
        pytest.param("http://a.com/" + "a" * 8180, "too_long", id="long"),
        pytest.param("http://a.com/" + "é" * 2000, "too_long", id="long once encoded"),
    ],
)
def test_the_form_of_a_url(url, expected):
    assert verdict(url) == expected


@pytest.mark.parametrize(
    ("entries", "host", "resolved", "expected"),
    [
        ("", "example.com", None, "host_not_allowed"),
        ("Example.com.", "example.com:81", None, "ok"),
        ("example.com", "www.example.com", None, "host_not_allowed"),
        ("bücher.de", "xn--bcher-kva.de", None, "ok"),
        ("*.example.com", "a.b.example.com.", "8.8.8.8", "ok"),
        ("*.example.com", "example.com", None, "host_not_allowed"),
        ("*.example.com", "badexample.com", None, "host_not_allowed"),
        ("*.example.com", "8.8.8.8", None, "host_not_allowed"),
        ("example.com:80", "example.com", None, "ok"),
        ("example.com:443 *:443 *.com:443", "example.com", None, "host_not_allowed"),
        ("*.internal", "db.internal", None, "private_host"),
        ("db.internal", "db.internal", "10.0.0.1", "ok"),
        ("localhost:81", "localhost:81", "::1", "ok"),
        ("localhost:81", "localhost:82", None, "private_host"),
        ("localhost", "127.0.0.1", None, "private_host"),
        ("10.0.0.0/8:81", "10.1:81", None, "ok"),
        ("10.0.0.0/8:81", "10.1:82", None, "private_host"),
        ("10.0.0.0/8", "[::ffff:10.0.0.1]", None, "ok"),
        ("::ffff:10.0.0.0/104", "10.0.0.1", None, "ok"),
        ("::1", "[::1]:81", None, "ok"),
        ("[::1]:81", "[::1]:82", None, "private_host"),
        ("[fd00::]/8:81", "[fd00::1]:81", None, "ok"),
        ("64:ff9b::/96", "[64:ff9b::10.0.0.1]", None, "private_host"),
        ("169.254.0.0/16", "169.254.169.254", None, "metadata"),
        ("169.254.169.254", "169.254.169.254", None, "ok"),
        ("*", "example.com", "10.0.0.1", "private_host"),
        ("*", "example.com", "fe80::1%eth0", "private_host"),
        ("*", "example.com", "64:ff9b::8.8.8.8", "ok"),
        ("* example.com:81", "example.com", "10.0.0.1", "private_host"),
        ("*.example.com", "a.example.com", "::ffff:127.0.0.1", "private_host"),
        ("*.example.com 10.0.0.0/8", "a.example.com", "10.0.0.1", "ok"),
        ("example.com", "example.com", "169.254.169.254", "metadata"),
        ("example.com", "example.com", "fe80::a9fe:a9fe%eth0", "metadata"),
        ("metadata.goog", "metadata.goog", "169.254.169.254", "metadata"),
        ("metadata.goog 169.254.169.254", "metadata.goog", "169.254.169.254", "ok"),
    ],
)
def test_allow_hosts(entries, host, resolved, expected):
    assert verdict(f"http://{host}/", resolved, allow_hosts=entries.split()) == expected


@pytest.mark.parametrize(
    ("entry", "host", "resolved", "expected"),
    [
        ("example.com", "EXAMPLE.com.", None, "denied_host"),
        ("*.example.com", "a.example.com", None, "denied_host"),
        ("*.example.com", "example.com", "8.8.8.8", "ok"),
        ("*:25", "example.com:25", None, "denied_host"),
        ("*:25", "example.com", "8.8.8.8", "ok"),
        ("8.8.8.0/24", "[2002:808:808::]", None, "denied_host"),
        ("8.8.8.0/24", "example.com", "::ffff:8.8.8.8", "denied_host"),
    ],
)
def test_deny_hosts_wins(entry, host, resolved, expected):
    options = {"allow_hosts": ["*", "example.com"], "deny_hosts": [entry]}
    assert verdict(f"http://{host}/", resolved, **options) == expected


@pytest.mark.parametrize(
    "entry",
    [
        *("", "https://a.com", "a.com/b", "a.com:0", "a.com:70000", "a.com:", "a*.com", "*.", 1),
        *("*.1.2.3.4", "10.0.0.1/8", "127.1", "010.0.0.1", "fe80::1%eth0", "a@b.com", ".a.com"),
    ],
)
@pytest.mark.parametrize("option", ["allow_hosts", "deny_hosts"])
def test_a_bad_entry_is_named(option, entry):
    with pytest.raises(ValueError, match=f"{option} cannot hold .* Use"):
        UrlGuard(**{option: [entry]})


def test_only_the_rule_on_credentials_can_be_lifted():
    assert verdict("http://a:b@example.com/", lift=["url.credentials"]) == "ok"
    assert verdict("http://example.com@localhost/", lift=["url.credentials"]) == "private_host"
    with pytest.raises(ValueError, match="cannot lift"):
        UrlGuard(lift=["url.private_host"])


def test_a_refusal_names_the_remedy_and_keeps_the_password_out():
    with pytest.raises(Refused, match=r"Allowed: \*\.example\.com\."):
        UrlGuard(allow_hosts=["*.example.com"]).check("http://example.org/")
    with pytest.raises(Refused) as caught:
        UrlGuard().check("http://me:canary@example.com/?canary")
    assert "canary" not in repr(caught.value)


@seeded
@given(st.integers(0, 2**32 - 1))
def test_an_address_gets_one_verdict_however_it_is_spelt(number):
    plain, high, low = IPv4Address(number), number >> 16, number & 0xFFFF
    spellings = [number, hex(number), f"0{number:o}", f"{number >> 24}.{number & 0xFFFFFF}"]
    spellings += [f"[{prefix}{plain}]" for prefix in ("::", "::ffff:", "::ffff:0:", "64:ff9b::")]
    spellings += [
        f"[2002:{high:x}:{low:x}::]",
        f"[2001:0:808:808::{IPv4Address(number ^ 0xFFFFFFFF)}]",
    ]
    assert {verdict(f"http://{host}/") for host in spellings} == {verdict(f"http://{plain}/")}


@seeded
@given(st.lists(st.sampled_from([*"/\\@:#?.[]%; \t\0。é", "a.com", "8.8", "0x", "%2e", "80"])))
def test_another_parser_finds_the_checked_host_in_the_forwarded_url(pieces):
    for text in ("http://" + "".join(pieces), "http://b.org" + "".join(pieces)):
        if verdict(text) == "ok":
            url, resources = UrlGuard().inspect(text)
            assert urlsplit(url).hostname.removesuffix(".") == resources[0].name
            assert UrlGuard().inspect(url) == (url, resources)


def test_a_long_text_is_refused_before_it_is_parsed():
    assert verdict("https://example.com/" + "./" * 100) == "ok"
    assert verdict("https://example.com/" + "./" * 5000) == "too_long"
