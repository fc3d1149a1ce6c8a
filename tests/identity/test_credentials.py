"""Getting and keeping a server's tokens, from a stand-in endpoint."""

import asyncio
import base64
import itertools
import secrets
from types import SimpleNamespace

import pytest

from mantlet import config
from mantlet.config.oauth import OAuthSettings
from mantlet.engine.setup import open_engine
from mantlet.identity.credentials import Credentials, NoCredential
from mantlet.model import Caller, Token
from tests.support.configs import write_config
from tests.support.token_endpoint import token_endpoint

SECRET, OWN = secrets.token_hex(12), secrets.token_hex(12)
URL = "https://user:pw@docs.example/mcp?key=1"
TYPE = "urn:ietf:params:oauth:token-type:"


@pytest.fixture
def endpoint():
    with token_endpoint() as server:
        yield server


@pytest.fixture
def clock():
    return SimpleNamespace(now=0)


@pytest.fixture
def build(endpoint, clock):
    def credentials(grant="token_exchange", capacity=100, url=URL, **more):
        client = {"client_id": "a:b", "client_secret": f"{SECRET} +"}
        settings = OAuthSettings(grant=grant, token_url=endpoint.url, **client, **more)
        return Credentials(settings, url, capacity=capacity, clock=lambda: clock.now)

    return credentials


def caller(text=OWN, expires=10_000):
    return Caller("sales-user", "sales-user", token=Token(text, expires))


async def test_client_credentials_serve_everyone_and_name_no_caller(build, endpoint):
    credentials = build("client_credentials", scopes=("a", "b"))
    assert await credentials.token(caller()) == await credentials.token(None)
    basic = base64.b64encode(f"a%3Ab:{SECRET}%20%2B".encode()).decode()
    form = {
        "grant_type": "client_credentials",
        "scope": "a b",
        "resource": "https://docs.example/mcp",
    }
    assert endpoint.asked == [{**form, "authorization": f"Basic {basic}"}]


@pytest.mark.parametrize("refusal", [(401, b""), (400, {"error": "invalid_client"})])
async def test_the_secret_goes_in_the_form_once_basic_is_refused(build, endpoint, refusal):
    endpoint.refuses_basic, credentials = refusal, build()
    for text in ("one", "two"):
        assert endpoint.issued[await credentials.token(caller(text))] == text
    shown = [(bool(it["authorization"]), it.get("client_secret")) for it in endpoint.asked]
    assert shown == [(True, None), (False, f"{SECRET} +"), (False, f"{SECRET} +")]


@pytest.mark.parametrize(
    ("url", "resource"),
    [
        ("HTTPS://Docs.Example:8443/Mcp/#a", "https://docs.example:8443/Mcp/"),
        ("https://docs.example/", "https://docs.example"),
    ],
)
async def test_the_resource_is_the_canonical_url(build, endpoint, url, resource):
    await build(url=url).token(caller())
    assert endpoint.asked[0]["resource"] == resource


@pytest.mark.parametrize("kind", ["access_token", "jwt"])
async def test_an_exchange_may_give_these_types(build, endpoint, kind):
    endpoint.answer = 200, {"access_token": "issued", "issued_token_type": TYPE + kind}
    assert await build().token(caller()) == "issued"


async def test_an_exchange_is_for_one_token_and_one_audience(build, endpoint):
    credentials = build(audience="docs")
    tokens = await asyncio.gather(*(credentials.token(caller(it)) for it in ["one", "two"] * 10))
    assert [endpoint.issued[token] for token in tokens] == ["one", "two"] * 10
    form, _ = endpoint.asked
    assert form["grant_type"] == "urn:ietf:params:oauth:grant-type:token-exchange"
    assert form["subject_token_type"] == "urn:ietf:params:oauth:token-type:access_token"
    assert (form["audience"], form.get("resource")) == ("docs", None)


@pytest.mark.parametrize(
    ("life", "kept"), [(300, 270), ("300", 270), (10, 5), (None, 30), (1e30, 86370)]
)
async def test_a_token_is_kept_until_shortly_before_it_expires(build, endpoint, clock, life, kept):
    endpoint.answer = 200, {"access_token": "issued", "expires_in": life}
    credentials = build("client_credentials")
    for clock.now, requests in [(0, 1), (kept - 1, 1), (kept, 2)]:
        await credentials.token(None)
        assert len(endpoint.asked) == requests


async def test_an_exchanged_token_ends_with_the_callers(build, endpoint, clock):
    credentials = build()
    await credentials.token(caller(expires=50))
    clock.now = 50
    with pytest.raises(NoCredential, match="expired"):
        await credentials.token(caller(expires=50))
    assert len(endpoint.asked) == 1


async def test_an_api_keys_holder_has_no_token_to_exchange(build, endpoint):
    with pytest.raises(NoCredential, match="no token to exchange"):
        await build().token(caller(text=""))
    assert not endpoint.asked


async def test_the_least_recently_used_token_makes_room(build, endpoint):
    credentials = build(capacity=2)
    for text in "xyxzxy":
        await credentials.token(caller(text))
    assert [form["subject_token"] for form in endpoint.asked] == list("xyzy")


async def test_a_rejected_token_is_renewed_once_for_all(build, endpoint):
    credentials = build()
    old = await credentials.token(caller())
    new = await asyncio.gather(*(credentials.token(caller(), rejected=old) for _ in range(5)))
    assert {*new} == {await credentials.token(caller(), rejected=old)} != {old}
    assert len(endpoint.asked) == 2


async def test_a_cancelled_call_does_not_fail_another(build, endpoint):
    credentials = build()
    first, second = (asyncio.create_task(credentials.token(caller())) for _ in range(2))
    await asyncio.sleep(0)
    first.cancel()
    assert [await second] == list(endpoint.issued)


@pytest.mark.parametrize(
    ("status", "answer", "words"),
    [
        (401, {"error": "invalid_client", "error_description": SECRET}, "Check client_id"),
        (400, {"error": OWN}, "HTTP 400"),
        (500, {"access_token": "issued"}, "HTTP 500"),
        (307, {}, "redirect"),
        (200, SECRET.encode(), "no usable token"),
        (200, b'{"access_token": "\xff"}', "no usable token"),
        (200, [], "no usable token"),
        (200, {"access_token": "a\r\nb: c"}, "no usable token"),
        (200, {"access_token": "issued", "token_type": "DPoP"}, "not a bearer"),
        (200, {"access_token": "a", "issued_token_type": TYPE + "refresh_token"}, "not an access"),
        (200, {"access_token": "a", "issued_token_type": TYPE + "id_token"}, "not an access"),
        (200, {"access_token": "x" * 300_000}, "too long"),
        (200, {"access_token": OWN}, "caller's own token"),
        (200, {"access_token": f"wrapped.{OWN}"}, "caller's own token"),
    ],
    ids=itertools.count(),
)
async def test_a_failure_is_clear_holds_no_secret_and_is_not_kept(
    build, endpoint, clock, status, answer, words
):
    credentials = build()
    endpoint.answer = status, answer
    with pytest.raises(NoCredential, match=words) as failure:
        await credentials.token(caller())
    assert SECRET not in str(failure.value)
    assert OWN not in str(failure.value)
    assert len(endpoint.asked) == (2 if status == 401 else 1)
    endpoint.answer = None
    clock.now += 60 if status in (400, 401) else 0  # a refusal is believed for that long
    assert await credentials.token(caller()) in endpoint.issued


async def test_an_endpoint_that_is_down_is_reported(build, endpoint):
    endpoint.shutdown()
    endpoint.server_close()
    with pytest.raises(NoCredential, match="could not be reached"):
        await build().token(caller())


async def test_on_behalf_of_is_asked_for_as_entra_documents_it(build, endpoint):
    token = await build("on_behalf_of", scopes=("api://docs/.default",)).token(caller())
    assert token in endpoint.issued
    assert endpoint.asked == [
        {
            "grant_type": "urn:ietf:params:oauth:grant-type:jwt-bearer",
            "client_id": "a:b",
            "client_secret": f"{SECRET} +",
            "assertion": OWN,
            "scope": "api://docs/.default",
            "requested_token_use": "on_behalf_of",
            "authorization": None,
        }
    ]


@pytest.mark.parametrize("grant", ["token_exchange", "on_behalf_of"])
@pytest.mark.parametrize("code", ["invalid_grant", "interaction_required"])
async def test_a_refused_exchange_stops_and_the_log_names_the_person(
    build, endpoint, clock, caplog, grant, code
):
    endpoint.answer, credentials = (400, {"error": code}), build(grant)
    for clock.now in range(0, 2200, 100):
        with pytest.raises(NoCredential, match=f"{code}.*new token"):
            await credentials.token(caller())
    assert len(endpoint.asked) == 1
    [line] = caplog.messages
    assert "sales-user" in line
    assert OWN not in line
    endpoint.answer = None
    assert await credentials.token(caller("a new token")) in endpoint.issued


@pytest.mark.parametrize(
    ("answer", "pause"),
    [
        ((400, {"error": "invalid_scope"}), 60),
        ((400, {"error": "user_has_left"}), 60),
        ((403, b""), 60),
        ((429, {}), 0),
        ((503, {}), 0),
    ],
)
async def test_what_is_no_fault_of_the_caller_is_tried_again(build, endpoint, clock, answer, pause):
    endpoint.answer, credentials = answer, build()
    for _ in range(2):
        with pytest.raises(NoCredential):
            await credentials.token(caller())
    assert len(endpoint.asked) == (1 if pause else 2)
    endpoint.answer, clock.now = None, pause
    assert await credentials.token(caller()) in endpoint.issued


async def test_a_person_who_is_named_by_an_address_is_not_masked(build, endpoint, caplog, tmp_path):
    endpoint.answer = 400, {"error": "invalid_grant"}
    file = write_config(tmp_path, {"files": {"builtin": "files"}})
    async with open_engine(config.load(file)):
        with pytest.raises(NoCredential):
            await build().token(Caller("id", "ann@acme.com", token=Token(OWN, 10)))
    assert "ann at acme.com" in caplog.text
