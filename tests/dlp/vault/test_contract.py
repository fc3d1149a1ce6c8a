"""What holds for every vault. Only the clock is replaced."""

# ruff: noqa: F811 - fixtures are imported

import asyncio
import contextlib

import pytest

from mantlet.dlp.tokens import LOOK_ALIKE, PLACEHOLDER, Value, fingerprint, mint
from mantlet.dlp.vault import VaultEntry, contract
from mantlet.model import Refused
from tests.support.vault import TTL, clock, hashicorp_vault, mounted, opened  # noqa: F401

HASHICORP = pytest.param("hashicorp", marks=pytest.mark.slow)
MAIL, OTHER = Value("email", "Sales@example.com"), Value("email", "help@example.com")

pytestmark = pytest.mark.usefixtures("clock")


def many(count, label="user"):
    return [Value("email", f"{label}{n}@example.com") for n in range(count)]


@pytest.fixture(params=["state", "memory", HASHICORP])
def settings(request):
    if request.param == "hashicorp":
        return mounted(request.getfixturevalue("hashicorp_vault"))
    return {"vault": request.param}


@pytest.fixture
async def vault(settings, state_folder):
    async with opened(state_folder, **settings) as (vault, _):
        yield vault


async def token(vault, value=MAIL, *, caller="a", server="db", source=b"query"):
    return (await vault.tokenize(caller, server, source, [value])).get(value)


async def test_values_come_back_exactly(vault):
    texts = "1", "", " a b ", "\0", "\ud800", "é\n\\u0041", "'; --"
    values = [Value(k, t, bare) for k in ("card", "ssn") for t in texts for bare in (False, True)]
    tokens = await vault.tokenize("a", "db", b"query", values)
    assert all(PLACEHOLDER.fullmatch(it) for it in tokens.values())
    entries = await vault.resolve("a", set(tokens.values()))
    assert [entries[tokens[it]].value for it in values] == values


async def test_nothing_gives_nothing(vault):
    await vault.note_supplied("a", set())
    assert await vault.tokenize("a", "db", b"", []) == await vault.resolve("a", set()) == {}


async def test_a_token_stays_the_same_and_gathers_its_servers(vault):
    servers = "db", "b", "db", "d><b", "%3C"
    [only] = {await token(vault, server=it, source=it.encode()) for it in servers}
    assert await vault.resolve("a", {only}) == {only: VaultEntry(MAIL, frozenset(servers))}


async def test_foreign_and_unknown_tokens_are_absent(vault):
    mine, theirs = await token(vault), await token(vault, caller="b")
    assert list(await vault.resolve("a", {mine, theirs, mint("email"), "\ud800"})) == [mine]
    assert await vault.resolve("c", {mine}) == {}


async def test_seeing_a_value_renews_it_and_resolving_does_not(vault, clock):
    first = await token(vault)
    clock.advance(TTL - 1)
    assert await token(vault) == first
    clock.advance(TTL - 1)
    await vault.erase_expired()
    assert await vault.resolve("a", {first})
    clock.advance(1)
    assert await vault.resolve("a", {first}) == {}
    second = await token(vault, server="files")
    assert await vault.resolve("a", {first, second}) == {
        second: VaultEntry(MAIL, frozenset({"files"}))
    }


async def test_what_a_caller_supplied_is_left_out_for_it_alone_and_for_a_time(vault, clock):
    await vault.note_supplied("a", {fingerprint("SALES@example.com")})
    assert list(await vault.tokenize("a", "db", b"query", [MAIL, OTHER])) == [OTHER]
    assert await token(vault, caller="b")
    assert await token(vault, Value(LOOK_ALIKE, MAIL.text))
    clock.advance(TTL)
    assert await token(vault)


async def test_a_guess_does_not_unveil_the_answer_that_gave_the_token(vault, clock):
    first = await token(vault, source=b"first")
    assert await token(vault, source=b"second") == first
    clock.advance(1)
    await vault.note_supplied("a", {fingerprint(MAIL.text)})
    assert await token(vault, source=b"second") is None
    assert await token(vault, source=b"first") == first


async def test_a_caller_is_bounded_until_its_values_expire(vault, clock, monkeypatch):
    monkeypatch.setattr(contract, "LIMIT", 64)
    first = await token(vault)
    with pytest.raises(Refused) as refused:
        await vault.tokenize("a", "db", b"query", many(64))
    assert refused.value.rule == "dlp.vault_full"
    with pytest.raises(Refused, match="as many private values"):
        await vault.note_supplied("a", {str(n) for n in range(65)})
    assert await token(vault) == first
    assert await token(vault, OTHER, caller="b")
    clock.advance(TTL)
    assert await token(vault, OTHER)


@pytest.mark.slow
async def test_ten_thousand_values(vault):
    tokens = await vault.tokenize("a", "db", b"query", many(10_000))
    entries = await vault.resolve("a", set(tokens.values()))
    assert {entry.value: token for token, entry in entries.items()} == tokens
    assert len(tokens) == 10_000


@pytest.mark.parametrize("settings", ["state", HASHICORP], indirect=True)
async def test_vaults_that_race_agree(settings, state_folder):
    async with contextlib.AsyncExitStack() as stack:
        vaults = [
            (await stack.enter_async_context(opened(state_folder, **settings)))[0] for _ in "xyz"
        ]
        one, two, three = await asyncio.gather(
            *(it.tokenize("a", str(n), b"query", many(100)) for n, it in enumerate(vaults))
        )
    assert one == two == three
    async with opened(state_folder, **settings) as (later, _):
        entries = await later.resolve("a", set(one.values()))
    assert [it.servers for it in entries.values()] == [{"0", "1", "2"}] * 100


@pytest.mark.parametrize("settings", ["memory"], indirect=True)
async def test_memory_lets_go_of_expired_values(vault, clock):
    first = await token(vault)
    clock.advance(TTL)
    await vault.erase_expired()
    clock.advance(-TTL)
    assert await vault.resolve("a", {first}) == {}
