"""Discovery, the browser's return and refreshing, in this process against a mock provider."""

import asyncio
import time
from ipaddress import ip_address

import pytest
from msgspec.structs import replace

from mantlet.identity.sign_in import web
from mantlet.identity.sign_in.challenge import Challenge, bearer_challenge
from mantlet.identity.sign_in.discovery import covers
from mantlet.identity.sign_in.web import ProviderGuard, Reach, SignInError
from mantlet.model import Refused, SetupError
from tests.support.oauth_server import sign_in_at, visit

PUBLIC, PRIVATE, LOCAL = "https://mcp.example.com/mcp", "https://10.0.0.5/mcp", "http://[::1]:1/mcp"


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("", None),
        ('Basic realm="Bearer scope=x"', None),
        ("Bearer", Challenge()),
        ('DPoP scope="no", bearer Scope="a b", error=bad', Challenge("", ("a", "b"), "bad")),
        ('Bearer realm="x, scope=\\"no\\"", resource_metadata="u"', Challenge("u")),
        ('Bearer scope="a \x1b[0m", Basic scope="no"', Challenge("", ("a",))),
    ],
)
def test_only_the_bearer_challenge_is_read(header, expected):
    assert bearer_challenge(header) == expected


@pytest.mark.parametrize(
    ("configured", "url", "is_accepted"),
    [
        ([PUBLIC], "https://login.example.net/token", True),
        ([PUBLIC], "http://login.example.net/token", False),
        ([PUBLIC], "javascript:alert(1)", False),
        ([PUBLIC], "https://a:b@login.example.net/", False),
        ([PUBLIC], "http://127.0.0.1:8080/", False),
        ([PUBLIC], "https://10.0.0.6/", False),
        ([PUBLIC], "https://sso.corp/", False),
        ([PUBLIC, "https://sso.corp"], "https://sso.corp/token", True),
        ([PUBLIC, "https://sso.corp"], "https://sso.corp:8443/", False),
        ([PRIVATE], "https://sso.corp/", True),
        ([PRIVATE], "https://localhost/", False),
        ([LOCAL], "http://localhost:9/", True),
        ([LOCAL], "https://169.254.169.254/", False),
        ([LOCAL], "https://metadata.google.internal/", False),
    ],
)
def test_which_urls_a_server_may_name(configured, url, is_accepted):
    guard = ProviderGuard(Reach.of(*configured))
    if is_accepted:
        assert guard.accept(url).url == url
    else:
        with pytest.raises(SignInError):
            guard.accept(url)


def test_a_public_name_with_a_private_address_needs_a_private_server():
    url, address = "https://login.example.net/", ip_address("10.0.0.6")
    inside, outside = (ProviderGuard(Reach.of(server)) for server in (PRIVATE, PUBLIC))
    inside.check_address(inside.accept(url), address)
    with pytest.raises(Refused, match="public"):
        outside.check_address(outside.accept(url), address)


@pytest.mark.parametrize("url", ["https://sso.corp/", "https://login.example.net/"])
def test_a_private_server_cannot_name_this_machine_by_way_of_dns(url):
    address = ip_address("127.0.0.1")
    for guard in (ProviderGuard(Reach.of(LOCAL)), ProviderGuard(Reach.of(PRIVATE, url))):
        guard.check_address(guard.accept(url), address)
    guard = ProviderGuard(Reach.of(PRIVATE))
    with pytest.raises(Refused):
        guard.check_address(guard.accept(url), address)


@pytest.mark.parametrize("way", ["redirect", "old transport"])
async def test_the_challenge_is_found_where_a_call_would_find_it(remote, new_desk, way):
    challenge = {"WWW-Authenticate": f'Bearer resource_metadata="{remote.origin}/about", scope=a'}

    def answer(path, fields, _headers):
        if path == "/mcp" and way == "redirect":
            return 307, {}, {"Location": "/mcp/"}
        if path in ("/mcp", "/mcp/"):
            return (404, {}, {}) if fields and path == "/mcp" else (401, {}, challenge)
        return (200, remote.resource, {}) if path == "/about" else None

    remote.intercept(answer)
    assert (await sign_in_at(new_desk())).granted == ("a",)


async def test_the_first_request_is_not_redirected_to_another_origin(remote, new_desk):
    moved = {"Location": remote.origin.replace("127.0.0.1", "localhost") + "/moved"}
    remote.intercept(lambda path, *_: (307, {}, moved) if path == "/mcp" else None)
    await sign_in_at(new_desk())
    assert not remote.sent_to("/moved")


async def test_the_address_that_a_name_resolves_to_is_checked(remote, monkeypatch):
    async def to_our_server(self, host, port=0, family=0):
        return [
            {
                "hostname": host,
                "host": "127.0.0.1",
                "port": port,
                "family": 2,
                "proto": 0,
                "flags": 0,
            }
        ]

    monkeypatch.setattr(web.aiohttp.ThreadedResolver, "resolve", to_our_server)
    monkeypatch.setenv("no_proxy", "*")
    url = remote.origin.replace("http://127.0.0.1", "https://login.example.net")
    with pytest.raises(SignInError, match=r"url\.private_host"):
        await web.request(Reach.of(PUBLIC), "GET", url)


def test_a_resource_covers_only_what_lies_under_it():
    assert all(covers(name, f"{PUBLIC}?a=1") for name in (PUBLIC, "https://MCP.example.com:443/"))
    others = (f"{PUBLIC}/x", PUBLIC[:-1], "https://example.com/mcp", "http://mcp.example.com", "x")
    assert not any(covers(name, PUBLIC) for name in others)


async def test_a_provider_that_does_not_list_pkce_must_be_named(remote, new_desk):
    del remote.metadata["code_challenge_methods_supported"]
    with pytest.raises(SignInError, match="PKCE"):
        await sign_in_at(new_desk())
    assert (await sign_in_at(new_desk(issuer=remote.origin))).granted == ("read",)


async def test_a_registered_client_is_not_shown_to_another_provider(remote, new_desk):
    await sign_in_at(new_desk(client_id="ours"))
    moved = remote.origin.replace("127.0.0.1", "localhost")
    remote.resource["authorization_servers"], remote.metadata["issuer"] = [moved], moved
    for oauth in ({}, {"issuer": remote.origin}):
        with pytest.raises(SignInError, match=r"oauth\.issuer"):
            await sign_in_at(new_desk(client_id="ours", **oauth))
    assert len(remote.sent_to("/token")) == 1
    assert not remote.sent_to("/registration")


@pytest.mark.parametrize(
    "oauth",
    [
        {"token_url": "https://a.example/token"},
        {"client_secret": "alone"},
        {"issuer": "http://a.example"},
        {"redirect_url": "https://a.example/back"},
        {"client_metadata_url": "https://a.example/"},
    ],
)
def test_a_mistake_in_the_table_is_named(new_desk, oauth):
    with pytest.raises(SetupError, match=next(iter(oauth))):
        new_desk(**oauth)


async def test_a_return_with_another_state_does_not_end_the_attempt(remote, new_desk):
    async with new_desk().in_browser() as attempt:
        back = await asyncio.to_thread(visit, attempt.url)
        stray = await asyncio.to_thread(visit, back.replace("state=", "state=x"))
        assert "another sign-in" in stray
        assert not remote.sent_to("/token")
        for _ in range(2):  # a reload of the page does not spend the code again
            assert "is signed in" in await asyncio.to_thread(visit, back)
    [form] = remote.sent_to("/token")
    assert form["resource"] == remote.sent_to("/authorization")[0]["resource"] == remote.url


async def test_the_configs_scopes_give_way_only_to_a_step_up(new_desk):
    desk = new_desk(scopes=["read"])
    for error, asked in (("invalid_token", ("read",)), ("insufficient_scope", ("read", "all"))):
        await desk.sign_ins.challenges.put(desk.owner(), Challenge("", ("all",), error))
        assert (await sign_in_at(desk)).asked == asked


async def test_too_long_an_answer_is_not_read(remote, new_desk):
    remote.metadata["padding"] = "a" * 255 * 1024
    assert await sign_in_at(new_desk())
    remote.metadata["padding"] += "a" * 1024
    with pytest.raises(SignInError, match="no metadata"):
        await sign_in_at(new_desk())


async def expired(desk):
    tokens = replace(await sign_in_at(desk), due=time.time(), expires=time.time())
    await desk.sign_ins.save(desk.owner(), tokens)
    return tokens


async def test_many_that_need_a_refresh_make_one(remote, new_desk):
    desks = [new_desk() for _ in range(4)]
    old = await expired(desks[0])
    got = await asyncio.gather(*(desk.sign_ins.current(desk.owner()) for desk in desks * 3))
    assert {tokens.access for tokens in got} == {remote.issued[2]}
    assert remote.refreshes == [old.refresh]


@pytest.mark.parametrize(("status", "is_sent_again"), [(503, True), (504, False)])
async def test_a_refresh_is_repeated_only_if_it_surely_failed(
    remote, new_desk, status, is_sent_again
):
    desk = new_desk()
    await expired(desk)
    remote.token_status = status
    with pytest.raises(SignInError, match=str(status)):
        await desk.sign_ins.current(desk.owner())
    remote.token_status = 200
    assert bool(await desk.sign_ins.current(desk.owner())) is is_sent_again
    assert len(remote.refreshes) == 1 + is_sent_again


async def test_a_token_that_does_not_rotate_outlasts_a_lost_answer(remote, new_desk):
    desk, remote.rotates = new_desk(), False
    await expired(desk)
    current = await desk.sign_ins.current(desk.owner())
    remote.token_status = 504
    with pytest.raises(SignInError):
        await desk.sign_ins.current(desk.owner(), rejected=current.access)
    remote.token_status = 200
    assert await desk.sign_ins.current(desk.owner(), rejected=current.access)


@pytest.mark.parametrize(
    ("status", "code"),
    [(400, "invalid_grant"), (400, "invalid_request"), (403, "bad_refresh_token"), (401, None)],
)
async def test_a_refused_refresh_is_not_tried_again(remote, new_desk, status, code):
    desk = new_desk()
    await expired(desk)
    remote.token_status, remote.token_failure = status, {"error": code}
    assert [await desk.sign_ins.current(desk.owner()) for _ in range(3)] == [None] * 3
    assert len(remote.refreshes) == 1


async def test_signing_out_during_a_refresh_leaves_nothing(remote, new_desk):
    desk = new_desk()
    await expired(desk)
    remote.may_answer.clear()
    refreshing = asyncio.create_task(desk.sign_ins.current(desk.owner()))
    while not remote.refreshes:
        await asyncio.sleep(0.01)
    await new_desk().sign_ins.delete(desk.owner())
    remote.may_answer.set()
    assert await refreshing is None
    assert not remote.refresh


async def test_tokens_are_sealed_and_belong_to_one_owner(remote, new_desk, state_folder):
    desk = new_desk()
    await sign_in_at(desk)
    stored = b"".join(file.read_bytes() for file in state_folder.rglob("*") if file.is_file())
    assert b"tokens.1" in stored
    assert not any(token.encode() in stored for token in remote.issued)
    assert await desk.sign_ins.current("another") is None


async def test_a_provider_that_is_busy_does_not_end_the_sign_in(remote, new_desk):
    desk = new_desk()
    await expired(desk)
    remote.token_status, remote.token_failure = 400, {"error": "temporarily_unavailable"}
    with pytest.raises(SignInError):
        await desk.sign_ins.current(desk.owner())
    remote.token_status = 200
    assert await desk.sign_ins.current(desk.owner())


async def test_without_its_key_a_sign_in_is_neither_deleted_nor_begun(
    remote, new_desk, state_folder
):
    desk = new_desk()
    tokens = await sign_in_at(desk)
    key = state_folder / "state.key"
    away = key.rename(state_folder / "away")
    with pytest.raises(SetupError, match="Put the file back"):
        await new_desk().sign_ins.delete(desk.owner())
    away.rename(key)
    assert await new_desk().sign_ins.delete(desk.owner()) == tokens

    key.unlink()
    with pytest.raises(SetupError, match="Put the file back"):
        await sign_in_at(new_desk())
    assert len(remote.sent_to("/authorization")) == 1
