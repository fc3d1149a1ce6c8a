import subprocess
import sys
import time
from typing import get_args

import pytest
from joserfc.jwk import OctKey

from mantlet.config.auth import Algorithm
from mantlet.identity.bearer import Challenge
from tests.support.tokens import AUDIENCE, ISSUER, DpopKey, Issuer, b64, new_key

METADATA = "https://mcp.example.com/.well-known/oauth-protected-resource/mcp"


async def refusal(auth, headers):
    with pytest.raises(Challenge) as caught:
        await auth.authenticate("POST", headers)
    challenge = caught.value
    for part in headers.get("authorization", "").partition(" ")[2].split("."):
        assert len(part) < 12 or part not in repr((challenge.args, challenge.headers))
    return challenge


async def test_a_token_becomes_a_caller(authenticator, issuer):
    text = issuer.token("sales-user", teams=["a b"], scopes=["x", "y"], azp="app", act={"sub": "z"})
    caller = await authenticator().authenticate("POST", {"authorization": f"bearer  {text}"})
    assert (caller.id, caller.subject) == (f"oauth:{ISSUER}#sales-user", "sales-user")
    assert (caller.teams, caller.scopes, caller.client) == ({"a b"}, {"x", "y"}, "")
    assert (caller.token.text, caller.token.client_id, caller.token.act) == (text, "app", "z")
    assert text not in repr(caller)


@pytest.mark.parametrize("alg", get_args(Algorithm))
async def test_each_algorithm_works_until_it_is_left_out(authenticator, tmp_path, alg):
    headers = Issuer(tmp_path, alg=alg).headers("u")
    assert await authenticator().authenticate("POST", headers)
    others = [name for name in get_args(Algorithm) if name != alg]
    assert "algorithm" in (await refusal(authenticator(algorithms=others), headers)).message


@pytest.mark.parametrize(
    "options",
    [
        {"aud": ["other", AUDIENCE]},
        {"aud": "HTTPS://MCP.Example.com/mcp"},
        {"typ": "Bearer", "token_use": "access", "nonce": "a", "events": ["a"]},
        {"header": {"kid": None}},
        {"header": {"typ": "JWT", "x5t": "a" * 900, "vendor": 1}},
        {"header": {"typ": "application/at+JWT"}},
        {"exp": 4e9 + 0.5, "nbf": 1},
    ],
)
async def test_ordinary_variations_pass(authenticator, issuer, options):
    assert await authenticator().authenticate("POST", issuer.headers("u", **options))


@pytest.mark.parametrize(
    ("options", "rule"),
    [
        ({"iss": ISSUER + "/"}, "wrong_issuer"),
        ({"aud": AUDIENCE + "2"}, "wrong_audience"),
        ({"aud": AUDIENCE.upper()}, "wrong_audience"),
        ({"aud": AUDIENCE + "?a"}, "wrong_audience"),
        ({"aud": []}, "wrong_audience"),
        ({"exp": 1}, "expired"),
        *(({name: None}, "invalid_token") for name in ("iss", "aud", "exp")),
        *(({"exp": it}, "invalid_token") for it in ("4000000000", True, float("nan"), 10**400)),
        ({"nbf": 4e9}, "invalid_token"),
        ({"groups": ["a", 1]}, "invalid_token"),
        ({"groups": ["\ud800"]}, "invalid_token"),
        ({"scope": {"a": 1}}, "invalid_token"),
        ({"cnf": {"x5t#S256": "a"}}, "invalid_token"),
        ({"header": {"alg": "none"}}, "invalid_token"),
        ({"header": {"alg": "HS256"}, "key": OctKey.generate_key(256)}, "invalid_token"),
        ({"header": {"crit": ["x"], "x": 1}}, "invalid_token"),
        *(({"header": {"typ": it}}, "invalid_token") for it in ("logout+jwt", "dc+sd-jwt", 1)),
        *(({"typ": it}, "invalid_token") for it in ("ID", "Refresh", "Offline", "Logout")),
        ({"token_use": "id"}, "invalid_token"),
        ({"events": {"http://schemas.openid.net/event/backchannel-logout": {}}}, "invalid_token"),
        ({"header": {"kid": ["x"]}}, "invalid_token"),
        ({"key": new_key()}, "invalid_token"),
        ({"header": {"alg": "EdDSA"}, "key": new_key("EdDSA")}, "invalid_token"),
        ({"padding": "a" * 40_000}, "invalid_token"),
    ],
)
async def test_bad_tokens_get_401(authenticator, issuer, options, rule):
    challenge = await refusal(authenticator(), issuer.headers("u", **options))
    assert (challenge.status, challenge.rule) == (401, f"auth.{rule}")
    assert challenge.headers["WWW-Authenticate"].startswith('Bearer error="invalid_token"')


@pytest.mark.parametrize("sub", [None, "", 7])
async def test_a_subject_is_required(authenticator, issuer, sub):
    assert (await refusal(authenticator(), issuer.headers(sub))).status == 401


async def test_a_key_in_the_token_is_not_trusted(authenticator, issuer):
    key = DpopKey().key
    headers = issuer.headers("u", key=key, header={"kid": None, "jwk": key.as_dict(private=False)})
    assert (await refusal(authenticator(), headers)).status == 401


@pytest.mark.parametrize(
    "header", [b"[]", b"\xff", b'{"alg": []}', b'{"a": "\xff"}', b'{"a":' + b"[" * 9000]
)
async def test_malformed_tokens_get_401(authenticator, header):
    auth = authenticator()
    for text in (f"{b64(header)}.e30.AAAA", "a.b.c", "é.é.é", "opaque"):
        assert (await refusal(auth, {"authorization": f"Bearer {text}"})).status == 401


async def test_leeway_is_seconds(authenticator, issuer):
    auth, now = authenticator(), time.time()
    assert await auth.authenticate("POST", issuer.headers("u", nbf=now + 3))
    assert (await refusal(auth, issuer.headers("u", exp=now - 30))).rule == "auth.expired"


@pytest.mark.parametrize("headers", [{}, {"authorization": "Basic dTpw"}])
async def test_no_token_gets_a_challenge_without_an_error(authenticator, headers):
    challenge = await refusal(authenticator(required_scopes=["a", "b"]), headers)
    expected = f'Bearer resource_metadata="{METADATA}", scope="a b"'
    assert (challenge.status, challenge.headers) == (401, {"WWW-Authenticate": expected})


async def test_two_tokens_get_400(authenticator, issuer):
    one = issuer.headers("u")["authorization"]
    assert (await refusal(authenticator(), {"authorization": f"{one}, {one}"})).status == 400


async def test_required_scopes(authenticator, issuer):
    auth, few = authenticator(required_scopes=["a", "b"]), issuer.headers("u", scopes=["a"])
    assert await auth.authenticate("POST", issuer.headers("u", scopes=["a", "b", "c"]))
    for _cached in (False, True):
        challenge = await refusal(auth, few)
        assert challenge.status == 403
        assert 'error="insufficient_scope"' in challenge.headers["WWW-Authenticate"]


@pytest.mark.parametrize(
    ("claim", "claims"),
    [
        ("realm.roles", {"realm": {"roles": ["hr"]}}),
        ("https://example.com/team", {"https://example.com/team": "hr"}),
        (["apps", "a.b", "roles"], {"apps": {"a.b": {"roles": ["hr"]}}}),
    ],
)
async def test_configured_claims(authenticator, issuer, claim, claims):
    auth = authenticator(teams_claim=claim, scopes_claim=claim)
    caller = await auth.authenticate("POST", issuer.headers("u", teams=["x"], scope="y", **claims))
    assert caller.teams == caller.scopes == {"hr"}


@pytest.mark.parametrize("scp", ["a b", ["a", "b"]])
async def test_scp(authenticator, issuer, scp):
    caller = await authenticator().authenticate("POST", issuer.headers("u", scp=scp))
    assert caller.scopes == {"a", "b"}


async def test_different_accounts_never_share_an_id(authenticator, issuer):
    auth = authenticator(subject_claim="name")
    pairs = [("1", "a"), ("2", "a"), ("1", "b"), ("a#1", "a#1"), ("a%231", "a%231")]
    callers = [await auth.authenticate("POST", issuer.headers(s, name=n)) for s, n in pairs]
    assert [caller.subject for caller in callers] == [name for _, name in pairs]
    assert len({caller.id for caller in callers}) == len(pairs)
    assert (await refusal(auth, issuer.headers("1"))).status == 401


async def test_the_cache_is_bounded_and_honours_expiry(authenticator, issuer, monkeypatch):
    monkeypatch.setattr("mantlet.identity.issuer.CACHED_TOKENS", 1)
    auth, headers = authenticator(), issuer.headers("u")
    first = await auth.authenticate("POST", headers)
    assert await auth.authenticate("POST", headers) is first
    await auth.authenticate("POST", issuer.headers("other"))
    assert await auth.authenticate("POST", headers) is not first
    monkeypatch.setattr(time, "time", lambda: first.token.expires + 6)
    assert (await refusal(auth, headers)).rule == "auth.expired"


async def test_metadata(authenticator):
    auth = authenticator(audience="api://docs", resource="https://a.example.com/x/mcp")
    assert auth.metadata["resource"] == "https://a.example.com/x/mcp"
    assert auth.metadata["authorization_servers"] == [ISSUER]
    root = "/.well-known/oauth-protected-resource"
    assert set(auth.metadata_paths) == {root, root + "/mcp", root + "/x/mcp"}


@pytest.mark.parametrize(("path", "suffix"), [("", ""), ("/", ""), ("/x/", "/x/")])
async def test_a_challenge_names_the_metadata_of_that_very_resource(authenticator, path, suffix):
    auth = authenticator(resource=f"https://a.example.com{path}")
    at = f"/.well-known/oauth-protected-resource{suffix}"
    challenge = (await refusal(auth, {})).headers["WWW-Authenticate"]
    assert challenge == f'Bearer resource_metadata="https://a.example.com{at}"'
    assert {at, at.rstrip("/")} <= set(auth.metadata_paths)


async def test_only_the_host_of_a_url_may_differ_in_case(authenticator, issuer):
    for audience, other in [
        ("api://docs", "api://DOCS"),
        ("https://k.test", "https://\u212a.test"),
    ]:
        auth = authenticator(audience=audience, resource=AUDIENCE)
        assert await auth.authenticate("POST", issuer.headers("u", aud=audience))
        assert (await refusal(auth, issuer.headers("u", aud=other))).rule == "auth.wrong_audience"


def test_aiohttp_is_imported_on_demand():
    code = "import sys, mantlet.identity.bearer; sys.exit('aiohttp' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


DECLARED = {"email": "string", "level": "integer", "org.staff": "boolean", "amr": "strings"}


async def test_only_declared_claims_reach_the_caller(authenticator, issuer):
    auth = authenticator(claims=DECLARED)
    headers = issuer.headers("u", level=0, org={"staff": False}, amr="pwd", name="Undeclared")
    caller = await auth.authenticate("POST", headers)
    assert dict(caller.claims) == {"level": 0, "org.staff": False, "amr": ("pwd",)}
    assert caller in {caller}


@pytest.mark.parametrize(
    "claims",
    [
        {"email": ["a@example.com"]},
        *({"level": value} for value in ("3", True, 3.5, 2**63)),
        *({"org": value} for value in ({"staff": "true"}, [{"staff": True}], '{"staff": true}')),
        {"amr": ["pwd", 1]},
    ],
)
async def test_a_declared_claim_of_another_type_refuses(authenticator, issuer, claims):
    challenge = await refusal(authenticator(claims=DECLARED), issuer.headers("u", **claims))
    assert (challenge.status, "auth.claims" in challenge.detail) == (401, True)
