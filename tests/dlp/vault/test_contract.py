"""What holds for every vault. Only the clock is replaced."""

# ruff: noqa: F811 - fixtures are imported

import asyncio
import contextlib
import itertools
import secrets

import pytest

from mantlet.dlp.tokens import LOOK_ALIKE, PLACEHOLDER, Value, fingerprint, mask, mint
from mantlet.dlp.vault import VaultEntry, contract
from tests.support.vault import TTL, clock, hashicorp_vault, mounted, opened  # noqa: F401

SLOW = pytest.mark.slow
HASHICORP = pytest.param("hashicorp", marks=SLOW)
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


@pytest.fixture(params=[(70, 0, 0, 70), (0, 70, 70, 0)], ids=["first among many", "first alone"])
def token(request, settings):
    """Gets one value's token. In the state, a value has a row if alone, and else a record."""
    sizes = itertools.cycle(request.param if settings.get("vault", "state") == "state" else [0])

    async def token(vault, value=MAIL, *, caller="a", server="db", source=b"query"):
        others = [Value(value.kind, secrets.token_hex(8)) for _ in range(next(sizes))]
        return (await vault.tokenize(caller, server, source, [*others, value])).get(value)

    return token


@pytest.mark.parametrize("more", [0, 70])
async def test_values_come_back_exactly(vault, more):
    texts = "1", "", " a b ", "\0", "\ud800", "é\n\\u0041", "'; --", *map(hex, range(more))
    values = [Value(k, t, bare) for k in ("card", "ssn") for t in texts for bare in (False, True)]
    tokens = await vault.tokenize("a", "db", b"query", values)
    assert all(PLACEHOLDER.fullmatch(it) for it in tokens.values())
    entries = await vault.resolve("a", set(tokens.values()))
    assert [entries[tokens[it]].value for it in values] == values


async def test_nothing_gives_nothing(vault):
    await vault.note_supplied("a", set())
    assert await vault.tokenize("a", "db", b"", []) == await vault.resolve("a", set()) == {}


async def test_a_token_stays_the_same_and_gathers_its_servers(vault, token):
    servers = "db", "b", "db", "d><b", "%3C"
    [only] = {await token(vault, server=it, source=it.encode()) for it in servers}
    assert await vault.resolve("a", {only}) == {only: VaultEntry(MAIL, frozenset(servers))}


async def test_foreign_and_unknown_tokens_are_absent(vault, token):
    mine, theirs = await token(vault), await token(vault, caller="b")
    assert list(await vault.resolve("a", {mine, theirs, mint("email"), "\ud800"})) == [mine]
    assert await vault.resolve("c", {mine}) == {}


async def test_seeing_a_value_renews_it_and_resolving_does_not(vault, clock, token):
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


async def test_what_a_caller_supplied_is_left_out_for_it_alone_and_for_a_time(vault, clock, token):
    await vault.note_supplied("a", {fingerprint("SALES@example.com")})
    assert list(await vault.tokenize("a", "db", b"query", [MAIL, OTHER])) == [OTHER]
    assert await token(vault, caller="b")
    assert await token(vault, Value(LOOK_ALIKE, MAIL.text))
    clock.advance(TTL)
    assert await token(vault)


async def test_a_guess_does_not_unveil_the_answer_that_gave_the_token(vault, clock, token):
    first = await token(vault, source=b"first")
    assert await token(vault, source=b"second") == first
    clock.advance(1)
    await vault.note_supplied("a", {fingerprint(MAIL.text)})
    assert await token(vault, source=b"second") is None
    assert await token(vault, source=b"first") == first


@pytest.mark.parametrize(
    ("settings", "at_once"),
    [("state", 50), ("state", 100), ("memory", 50), pytest.param("hashicorp", 50, marks=SLOW)],
    indirect=["settings"],
)
async def test_a_caller_is_bounded_until_its_values_expire(vault, clock, monkeypatch, at_once):
    monkeypatch.setattr(contract, "LIMIT", 64)
    monkeypatch.setattr(contract, "BULK_LIMIT", 64)
    given = {}
    for label in "xyz":
        given |= await vault.tokenize("a", "db", b"query", many(at_once, label))
    kept = {value: token for value, token in given.items() if token != mask("email")}
    assert (len(given), 0 < len(kept) <= 64) == (3 * at_once, True)
    assert len(await vault.resolve("a", set(given.values()))) == len(kept)
    assert await vault.tokenize("a", "db", b"again", list(kept)) == kept
    assert mask("email") not in (await vault.tokenize("b", "db", b"", [MAIL])).values()
    clock.advance(TTL)
    assert mask("email") not in (await vault.tokenize("a", "db", b"", [MAIL])).values()


@pytest.mark.parametrize(
    ("settings", "at_once"),
    [("state", 50), ("state", 1000), ("memory", 50), pytest.param("hashicorp", 1000, marks=SLOW)],
    indirect=["settings"],
)
async def test_guesses_that_cannot_be_noted_confirm_nothing(vault, clock, monkeypatch, at_once):
    monkeypatch.setattr(contract, "LIMIT", 64)
    monkeypatch.setattr(contract, "BULK_LIMIT", 64)
    first = await vault.tokenize("a", "db", b"first", [MAIL])
    for start in range(0, 1000, at_once):
        await vault.note_supplied("a", {str(n) for n in range(start, start + at_once)})
    await vault.note_supplied("a", {fingerprint(MAIL.text), *map(hex, range(at_once))})
    echoed = await vault.tokenize("a", "db", b"second", [MAIL, OTHER])
    assert echoed == {MAIL: mask("email"), OTHER: mask("email")}
    assert await vault.tokenize("a", "db", b"first", [MAIL]) == first
    clock.advance(TTL)
    assert mask("email") not in (await vault.tokenize("a", "db", b"", [OTHER])).values()


async def test_many_supplied_values_are_left_out_like_a_few(vault, clock):
    await vault.note_supplied("a", {fingerprint(value.text) for value in many(100)})
    assert list(await vault.tokenize("a", "db", b"", [*many(1), MAIL])) == [MAIL]
    assert set(await vault.tokenize("a", "db", b"", many(200))) == set(many(200)[100:])
    clock.advance(TTL)
    assert await vault.tokenize("a", "db", b"", many(1))


@pytest.mark.slow
async def test_ten_thousand_values(vault):
    tokens = await vault.tokenize("a", "db", b"query", many(10_000))
    entries = await vault.resolve("a", set(tokens.values()))
    assert {entry.value: token for token, entry in entries.items()} == tokens
    assert len(tokens) == 10_000


@pytest.mark.parametrize("settings", ["state", HASHICORP], indirect=True)
@pytest.mark.parametrize("sizes", [(100, 100, 100), (10, 100, 200)])
async def test_vaults_that_race_agree(settings, state_folder, sizes):
    async with contextlib.AsyncExitStack() as stack:
        vaults = [
            (await stack.enter_async_context(opened(state_folder, **settings)))[0] for _ in "xyz"
        ]
        turns = enumerate(zip(vaults, sizes, strict=True))
        one, two, three = await asyncio.gather(
            *(it.tokenize("a", str(n), b"query", many(size)) for n, (it, size) in turns)
        )
    assert one.items() <= two.items() <= three.items()
    async with opened(state_folder, **settings) as (later, _):
        entries = await later.resolve("a", set(one.values()))
    assert [it.servers for it in entries.values()] == [{"0", "1", "2"}] * sizes[0]


@pytest.mark.parametrize("settings", ["memory"], indirect=True)
async def test_memory_lets_go_of_expired_values(vault, clock, token):
    first = await token(vault)
    clock.advance(TTL)
    await vault.erase_expired()
    clock.advance(-TTL)
    assert await vault.resolve("a", {first}) == {}
