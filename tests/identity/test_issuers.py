"""Providers as they are deployed: their own claims, several at once, and DPoP for some."""

import pytest

from mantlet.config import load
from mantlet.model import SetupError
from tests.identity.test_bearer import refusal
from tests.support.configs import write_config
from tests.support.tokens import AUDIENCE, ISSUER, DpopKey, Issuer

PARTNER = "https://partner.example.org"


@pytest.fixture
def partner(tmp_path):
    (tmp_path / "partner").mkdir()
    return Issuer(tmp_path / "partner", issuer=PARTNER, audience="api://gateway")


@pytest.fixture
def both(authenticator, partner):
    return lambda **changes: authenticator(issuers={"partner": partner.settings}, **changes)


async def test_entra_is_asked_for_one_scope_and_grants_another(authenticator, issuer):
    auth = authenticator(required_scopes=["use"], advertised_scopes=["api://app/use"])
    assert auth.metadata["scopes_supported"] == ["api://app/use"]
    assert await auth.authenticate("POST", issuer.headers("u", scp="use other"))
    for headers, status in (({}, 401), (issuer.headers("u", scp="other"), 403)):
        challenge = await refusal(auth, headers)
        assert challenge.status == status
        assert 'scope="api://app/use"' in challenge.headers["WWW-Authenticate"]


@pytest.mark.parametrize("claims", [{"cid": "app"}, {"appid": "app"}, {"azp": "app", "cid": "b"}])
async def test_the_client_is_read_and_changes_no_id(authenticator, issuer, claims):
    caller = await authenticator().authenticate("POST", issuer.headers("u", **claims))
    assert caller.token.client_id == "app"
    assert (caller.id, caller.subject, caller.client) == (f"oauth:{ISSUER}#u", "u", "")


async def test_namesakes_of_two_issuers_share_nothing(both, issuer, partner):
    auth = both()
    assert auth.metadata["authorization_servers"] == [ISSUER, PARTNER]
    for _ in ("verified", "remembered"):
        ours = await auth.authenticate("POST", issuer.headers("ana", teams=["admins"]))
        theirs = await auth.authenticate("POST", partner.headers("ana", teams=["admins"]))
        assert (ours.id, ours.subject, ours.teams) == (f"oauth:{ISSUER}#ana", "ana", {"admins"})
        assert (theirs.id, theirs.subject) == (f"oauth:{PARTNER}#ana", "partner:ana")
        assert theirs.teams == {"partner:admins"}


@pytest.mark.parametrize("word", ["partner:ana", "key:ana"])
async def test_no_issuer_can_spell_the_names_of_another(both, authenticator, issuer, partner, word):
    auth = both(api_keys=True)
    for headers in (issuer.headers(word), issuer.headers("u", teams=[word])):
        assert (await refusal(auth, headers)).rule == "auth.invalid_token"
        assert await authenticator().authenticate("POST", headers)  # alone, it may use any name
    assert (await auth.authenticate("POST", partner.headers(word))).subject == f"partner:{word}"
    assert await auth.authenticate("POST", issuer.headers("partner", teams=["org:partner:a"]))


async def test_each_issuer_vouches_only_for_its_own_tokens(both, issuer, partner):
    auth = both()
    for headers, rule in (
        (partner.headers("ana", iss=ISSUER, aud=AUDIENCE), "invalid_token"),
        (partner.headers("ana", aud=AUDIENCE), "wrong_audience"),
        (partner.headers("ana", iss="https://third.example.org"), "wrong_issuer"),
        (partner.headers("ana", iss=[PARTNER]), "wrong_issuer"),
    ):
        assert (await refusal(auth, headers)).rule == f"auth.{rule}"


async def test_one_issuer_without_keys_costs_only_its_callers(both, issuer, partner):
    auth = both()
    partner.rotate()
    partner.file.unlink()
    assert (await refusal(auth, partner.headers("ana"))).status == 503
    assert await auth.authenticate("POST", issuer.headers("ana"))


async def test_required_scopes_hold_for_an_issuer_without_its_own(both, partner):
    assert (await refusal(both(required_scopes=["use"]), partner.headers("u"))).status == 403
    partner.settings["required_scopes"] = []
    assert await both(required_scopes=["use"]).authenticate("POST", partner.headers("u"))


async def test_dpop_is_required_of_some_teams(both, issuer, partner):
    auth, holder = both(dpop_teams=["admins", "partner:ops"]), DpopKey()
    assert auth.metadata["dpop_bound_access_tokens_required"] is False
    assert await auth.authenticate("POST", issuer.headers("u", teams=["ops"]))
    assert await auth.authenticate("POST", partner.headers("u", teams=["admins"]))
    bound = issuer.bound_token("u", holder, teams=["admins"])
    assert await auth.authenticate("POST", holder.headers(bound))
    for headers in 2 * [
        issuer.headers("u", teams=["ops", "admins"]),
        partner.headers("u", teams=["ops"]),
        issuer.headers("u", _claim_names={"groups": "src1"}),
        issuer.headers("u", hasgroups=True),
    ]:
        challenge = await refusal(auth, headers)
        assert challenge.rule == "auth.dpop_required"
        assert challenge.headers["WWW-Authenticate"].startswith("DPoP ")
    assert await both().authenticate("POST", issuer.headers("u", hasgroups=True))


def read(folder, **auth):
    return load(write_config(folder, {"a": {"command": ["server"]}}, policy="", auth=auth))


def test_every_issuer_may_have_a_name_and_its_keys_are_protected(tmp_path, partner):
    config = read(tmp_path, resource=AUDIENCE, issuers={"partner": partner.settings})
    assert str(partner.file) in config.protected


OURS = {"issuer": ISSUER, "audience": AUDIENCE}
THEIRS = {"issuer": PARTNER, "audience": "a"}


@pytest.mark.parametrize(
    ("auth", "problem"),
    [
        ({}, "auth.issuer: missing"),
        ({"api_keys": True, "audience": AUDIENCE}, "auth.issuer: missing"),
        ({"api_keys": True, "dpop": "required"}, "auth.api_keys"),
        ({"issuers": {"b": THEIRS}}, "auth.resource"),
        (OURS | {"advertised_scopes": ['a"']}, "auth.advertised_scopes"),
        (OURS | {"issuers": {"b": OURS}}, "issuers.b.issuer: is named twice"),
        (OURS | {"issuers": {"b": {"issuer": PARTNER}}}, "issuers.b.audience: missing"),
        *((OURS | {"issuers": {name: THEIRS}}, "not a name") for name in ("key", "a:b", "", "B")),
        (
            OURS | {"issuers": {"b": THEIRS | {"issuer": f"{ISSUER}#a", "jwks_file": "keys.json"}}},
            "cannot hold a #",
        ),
    ],
)
def test_mistakes(tmp_path, issuer, auth, problem):
    with pytest.raises(SetupError, match=problem):
        read(tmp_path, **auth)
