import asyncio
import json
import time

import pytest

from mantlet.identity import discovery, keys
from mantlet.identity.bearer import Challenge
from mantlet.model import SetupError
from tests.support.tokens import b64, new_key
from tests.support.web import answer, sites

OAUTH, OPENID = "/.well-known/oauth-authorization-server", "/.well-known/openid-configuration"


async def status(auth, headers):
    try:
        await auth.authenticate("POST", headers)
    except Challenge as challenge:
        return challenge.status
    return 200


@pytest.fixture
def wait(monkeypatch):
    """Moves the monotonic clock on."""

    def wait(seconds):
        clock = time.monotonic
        monkeypatch.setattr(time, "monotonic", lambda: clock() + seconds)

    return wait


@pytest.fixture
async def site(issuer):
    """A loopback issuer. `publish` serves its metadata and its current keys."""
    async with sites() as start:
        site = await start()
        issuer.issuer = f"{site.url}/tenant"
        issuer.settings |= {"issuer": issuer.issuer, "jwks_file": None}

        def publish(path=OAUTH + "/tenant", **changes):
            metadata = {"issuer": issuer.issuer, "jwks_uri": f"{site.url}/keys"} | changes
            site.pages[path] = answer(json.dumps(metadata).encode(), connection="close")
            site.pages["/keys"] = answer(json.dumps(issuer.jwks).encode(), connection="close")

        for path in (OAUTH + "/tenant", OPENID + "/tenant", "/tenant" + OPENID):
            site.pages[path] = answer(status=404, connection="close")
        site.publish = publish
        site.fetches = lambda: sum(request.target == b"/keys" for request in site.requests)
        yield site


async def test_a_file_is_followed(authenticator, issuer, wait):
    auth, old = authenticator(), issuer.headers("u")
    assert await status(auth, old) == 200
    issuer.rotate(keep=True)
    kept = issuer.headers("u")
    assert [await status(auth, kept), await status(auth, old)] == [200, 200]
    issuer.file.write_text(json.dumps({"keys": issuer.jwks["keys"][1:]}))
    wait(keys.FILE_SECONDS)
    assert [await status(auth, old), await status(auth, kept)] == [401, 200]


async def test_nobody_gets_in_while_the_file_is_gone(authenticator, issuer, wait):
    auth, headers = authenticator(), issuer.headers("u")
    assert await status(auth, headers) == 200
    issuer.file.unlink()
    wait(keys.FILE_SECONDS)
    assert await status(auth, headers) == 503
    issuer.rotate(keep=True)
    assert await status(auth, headers) == 200


@pytest.mark.parametrize(
    "key",
    [
        {"kty": "oct", "k": b64(bytes(32))},
        {"kty": "RSA", "n": b64(b"\xff" * 128), "e": "AQAB"},
        {"kty": "new"},
        new_key().as_dict(private=True),
        "text",
    ],
)
async def test_unusable_keys_are_skipped(authenticator, issuer, key):
    issuer.file.write_text(json.dumps({"keys": [key]}))
    with pytest.raises(SetupError, match="no usable key"):
        authenticator()
    issuer.file.write_text(json.dumps({"keys": [key, *issuer.jwks["keys"]]}))
    assert await status(authenticator(), issuer.headers("u")) == 200


@pytest.mark.parametrize("limit", [{"use": "enc"}, {"alg": "ES384"}, {"key_ops": ["deriveKey"]}])
async def test_a_key_serves_only_its_stated_purpose(authenticator, issuer, limit):
    issuer.file.write_text(json.dumps({"keys": [issuer.jwks["keys"][0] | limit]}))
    assert await status(authenticator(), issuer.headers("u")) == 401


@pytest.mark.parametrize("path", [OAUTH + "/tenant", OPENID + "/tenant", "/tenant" + OPENID])
async def test_many_callers_share_one_discovery(authenticator, issuer, site, path):
    site.publish(path)
    auth = authenticator()
    results = await asyncio.gather(*(status(auth, issuer.headers(f"u{n}")) for n in range(20)))
    assert (set(results), site.fetches()) == ({200}, 1)


async def test_rotation_refetches_at_a_limited_rate(authenticator, issuer, site, wait):
    site.publish()
    auth, old = authenticator(), issuer.headers("u")
    assert await status(auth, old) == 200
    issuer.rotate()
    site.publish()
    results = await asyncio.gather(*(status(auth, issuer.headers("u")) for _ in range(10)))
    assert (set(results), await status(auth, old), site.fetches()) == ({200}, 401, 2)
    wait(discovery.RETRY_SECONDS)
    assert [await status(auth, old), await status(auth, old), site.fetches()] == [401, 401, 3]


async def test_a_withdrawn_key_ends_its_cached_tokens(authenticator, issuer, site, wait):
    site.publish()
    auth, old = authenticator(), issuer.headers("u")
    assert await status(auth, old) == 200
    issuer.rotate()
    site.publish()
    wait(discovery.FRESH_SECONDS)
    assert await status(auth, old) == 401


async def test_an_outage_is_bridged_for_a_while(authenticator, issuer, site, wait):
    site.publish()
    auth, headers = authenticator(), issuer.headers("u")
    assert await status(auth, headers) == 200
    site.pages["/keys"] = answer(status=500)
    wait(discovery.FRESH_SECONDS)
    assert [await status(auth, headers), await status(auth, headers)] == [200, 200]
    assert site.fetches() == 2
    wait(discovery.STALE_SECONDS)
    assert await status(auth, headers) == 503
    site.publish()
    wait(discovery.RETRY_SECONDS)
    assert await status(auth, headers) == 200


@pytest.mark.parametrize("fault", ["for the issuer", "answered 302", "more than", "no answer"])
async def test_bad_discovery_gives_503(authenticator, issuer, site, monkeypatch, caplog, fault):
    site.publish()
    if fault == "for the issuer":
        site.publish(issuer=site.url)
    elif fault == "answered 302":
        site.pages["/moved"] = site.pages["/keys"]
        site.pages["/keys"] = answer(status=302, location="/moved")
    elif fault == "more than":
        site.pages["/keys"] = answer(json.dumps(issuer.jwks).encode() + b" " * keys.MAX_BYTES)
    else:
        monkeypatch.setattr(discovery, "TIMEOUT_SECONDS", 0.05)
        site.pages["/keys"] = None
    assert await status(authenticator(), issuer.headers("u")) == 503
    assert fault in caplog.text


async def test_one_caller_hanging_up_does_not_end_the_fetch(authenticator, issuer, site):
    site.publish()
    auth = authenticator()
    first, second = (asyncio.create_task(status(auth, issuer.headers("u"))) for _ in range(2))
    await asyncio.sleep(0)
    first.cancel()
    assert await second == 200


@pytest.mark.parametrize(
    ("base", "uri", "allowed"),
    [
        ("https://id.example.com", "https://keys.example.com/k?v=1", True),
        ("http://localhost:1", "http://127.0.0.1:1/k", True),
        ("https://id.example.com", "http://127.0.0.1/k", False),
        ("http://localhost:1", "http://keys.example.com/k", False),
        ("http://localhost:1", "http://localhost@keys.example.com/k", False),
        ("https://id.example.com", "file:///k", False),
    ],
)
def test_where_keys_may_come_from(base, uri, allowed):
    assert discovery.may_hold_keys(base, uri) is allowed
