import asyncio
import contextlib
import shutil
import time

import pytest

from mantlet.identity.bearer import Challenge
from mantlet.store import open_store
from tests.support.tokens import DpopKey

HOLDER = DpopKey()


@pytest.fixture
def token(issuer):
    return issuer.bound_token("u", HOLDER)


async def outcome(auth, headers):
    try:
        return (await auth.authenticate("POST", headers)).subject
    except Challenge as caught:
        challenge = caught
    assert challenge.status == 401
    assert challenge.headers["WWW-Authenticate"].startswith("DPoP ")
    return challenge.rule


@pytest.mark.parametrize("alg", ["ES256", "PS256", "EdDSA"])
async def test_a_proof_works_once_across_gateways(authenticator, issuer, alg):
    holder, gateways = DpopKey(alg), [authenticator(), authenticator()]
    token = issuer.bound_token("u", holder)
    headers = holder.headers(token)
    results = await asyncio.gather(*(outcome(auth, headers) for auth in gateways * 2))
    assert sorted(results) == ["auth.replayed_proof"] * 3 + ["u"]
    assert await outcome(gateways[1], holder.headers(token)) == "u"


@pytest.mark.parametrize(
    "options",
    [
        {"htm": "GET"},
        {"htu": "https://mcp.example.com/other"},
        {"htu": "http://mcp.example.com/mcp"},
        {"htu": "https://u@mcp.example.com/mcp"},
        {"htu": "https://["},
        {"iat": 1},
        {"iat": 4e9},
        {"ath": "other"},
        *({name: None} for name in ("jti", "htm", "htu", "iat", "ath")),
        {"header": {"typ": "JWT"}},
        {"header": {"alg": "none"}},
        {"header": {"jwk": None}},
        {"header": {"jwk": {"kty": "EC"}}},
        {"header": {"jwk": {"kty": []}}},
        {"header": {"jwk": HOLDER.key.as_dict(private=True)}},
    ],
)
async def test_bad_proofs(authenticator, token, options):
    assert await outcome(authenticator(), HOLDER.headers(token, **options)) == "auth.invalid_proof"


async def test_a_seen_token_still_needs_its_holders_proof(authenticator, token):
    auth, other = authenticator(), DpopKey()
    assert await outcome(auth, HOLDER.headers(token)) == "u"
    for headers in (
        {"authorization": f"DPoP {token}"},
        other.headers(token),
        other.headers(token, header={"jwk": HOLDER.key.as_dict(private=False)}),
        HOLDER.headers(token) | {"dpop": f"{HOLDER.proof(token)}, {HOLDER.proof(token)}"},
    ):
        assert await outcome(auth, headers) == "auth.invalid_proof"
    as_bearer = HOLDER.headers(token) | {"authorization": f"Bearer {token}"}
    assert await outcome(auth, as_bearer) == "auth.dpop_required"


async def test_unbound_tokens(authenticator, issuer, token):
    strict = authenticator(dpop="required")
    assert await outcome(strict, HOLDER.headers(token)) == "u"
    assert await outcome(strict, issuer.headers("u")) == "auth.dpop_required"
    assert await outcome(strict, {}) == "auth.missing_token"
    assert await outcome(authenticator(), HOLDER.headers(issuer.token("u"))) == "auth.dpop_required"


@pytest.mark.parametrize(
    ("url", "host", "accepted"),
    [
        ("HTTPS://MCP.example.com:443/mcp?a#b", "gateway:80", True),
        ("https://mcp.example.com:/../a/%2e%2E/./%6dcp", "gateway:80", True),
        ("https://mcp.example.com/mcp/.", "gateway:80", False),
        ("https://mcp.example.com//mcp", "gateway:80", False),
        ("https://mcp.example.com/a%2F../mcp", "gateway:80", False),
        ("https://mcp.example.com:0/mcp", "gateway:80", False),
        ("https://mcp.example.com/m\ncp", "gateway:80", False),
        ("http://127.0.0.1:81/mcp", "127.0.0.1:81", True),
        ("http://[::1]:81/mcp", "[::1]:81", True),
        ("http://localhost:81/mcp", "localhost:81", True),
        ("http://localhost:82/mcp", "localhost:81", False),
        ("http://other.example.com/mcp", "other.example.com", False),
    ],
)
async def test_the_url(authenticator, token, url, host, accepted):
    headers = HOLDER.headers(token, url=url) | {"host": host}
    assert await outcome(authenticator(), headers) == ("u" if accepted else "auth.invalid_proof")


async def test_proofs_are_swept_only_after_their_window(
    authenticator, token, state_folder, monkeypatch
):
    auth, now = authenticator(), time.time()
    early = HOLDER.headers(token, iat=now + 55)
    assert await outcome(auth, early) == "u"
    monkeypatch.setattr(time, "time", lambda: now + 110)
    assert await outcome(auth, early) == "auth.replayed_proof"
    monkeypatch.setattr(time, "time", lambda: now + 1000)
    assert await outcome(auth, HOLDER.headers(token)) == "u"
    with contextlib.closing(open_store(str(state_folder))) as store:
        assert await store.read(lambda tx: tx.execute("SELECT count(*) FROM dpop_proofs")) == [(1,)]


async def test_a_broken_store_refuses(authenticator, token, state_folder):
    auth = authenticator()
    shutil.rmtree(state_folder)
    with pytest.raises(Challenge) as caught:
        await auth.authenticate("POST", HOLDER.headers(token))
    assert caught.value.status == 503
