"""The default vault: what reaches the disk, and what leaves it."""

# ruff: noqa: F811 - fixtures are imported

import asyncio
import random
import secrets
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from mantlet.dlp.tokens import Value
from mantlet.dlp.vault import contract
from mantlet.model import Refused, SetupError
from tests.support.vault import TTL, clock, opened  # noqa: F401

MAIL = Value("email", "sales@example.com")


def on_disk(folder):
    # Read by another process: closing a file here would drop SQLite's locks on it.
    return subprocess.run(["cat", *folder.iterdir()], capture_output=True, check=True).stdout


async def sql(store, statement, *params):
    return await store.write(lambda tx: tx.execute(statement, params))


async def stored(vault, store):
    await vault.tokenize("a", "db", b"query", [MAIL])
    [(sealed,)] = await sql(store, "SELECT sealed FROM vault_values")
    return sealed.encode()


async def test_nothing_private_is_written_in_the_clear(state_folder):
    async with opened(state_folder) as (vault, _):
        await vault.note_supplied("sales-user", {"helpexamplecom"})
        tokens = await vault.tokenize("sales-user", "db", b"the query", [MAIL])
        data = on_disk(state_folder)
    assert tokens[MAIL].encode() in data
    assert [it for it in (b"example", b"sales-user", b"the query") if it in data] == []


async def test_ten_thousand_values_take_few_transactions_and_little_room(state_folder, monkeypatch):
    values = [Value("email", f"user{n}@example.com") for n in range(10_000)]
    async with opened(state_folder) as (vault, store):
        await vault.resolve("a", [])  # its first use finds the key
        await asyncio.sleep(0)  # the timer's first round
        before, writes, real = len(on_disk(state_folder)), [], store.write
        monkeypatch.setattr(store, "write", lambda fn: writes.append(fn) or real(fn))
        tokens = await vault.tokenize("a", "db", b"", values)
        data = on_disk(state_folder)
        assert (len(set(tokens.values())), len(writes)) == (10_000, 5)
        assert len(data) - before < 3 * sum(len(value.text) for value in values)
        assert b"example" not in data
        assert await vault.tokenize("a", "db", b"", values[::-1]) == tokens
        assert await sql(store, "SELECT sum(size) FROM vault_records") == [(10_000,)]


async def test_the_timer_erases_the_ciphertext(state_folder, clock, monkeypatch):
    monkeypatch.setattr(contract, "_ERASE_SECONDS", (0.01, 0.01))
    async with opened(state_folder) as (vault, store):
        sealed = await stored(vault, store)
        assert sealed in on_disk(state_folder)
        clock.advance(TTL)
        async with asyncio.timeout(20):
            while sealed in on_disk(state_folder):
                await asyncio.sleep(0.02)


@pytest.mark.parametrize("deleted_already", [False, True])
async def test_the_next_start_erases_the_ciphertext(state_folder, clock, deleted_already):
    async with opened(state_folder) as (vault, store):
        sealed = await stored(vault, store)
        await vault.close()  # the store stays open, so its log stays as after a crash
        clock.advance(TTL)
        if deleted_already:
            await vault.note_supplied("a", {"x"})
        assert sealed in on_disk(state_folder)
        async with opened(state_folder):
            assert sealed not in on_disk(state_folder)


async def test_erasure_that_a_reader_holds_up_is_finished_later(state_folder, clock, caplog):
    async with opened(state_folder) as (vault, store):
        sealed = await stored(vault, store)
        clock.advance(TTL)
        with closing(sqlite3.connect(state_folder / "mantlet.db")) as reader:
            reader.execute("BEGIN")
            reader.execute("SELECT * FROM vault_values").fetchall()
            await vault.erase_expired()
        assert "stay on disk" in caplog.text
        await vault.erase_expired()
        assert sealed not in on_disk(state_folder)


@pytest.mark.slow
async def test_values_are_erased_from_among_live_ones(state_folder, clock):
    chance, seen = random.Random(6), set()
    values = [Value("secret", f"{n}" + "x" * chance.choice((5, 30, 200))) for n in range(1500)]
    values += [Value("secret", str(n) * 9000) for n in range(5)]
    async with opened(state_folder) as (vault, store):
        for n in range(12):
            for _ in range(10):  # so few at a time that each has a row
                await vault.tokenize("a", f"server{n}", b"", chance.sample(values, 50))
            seen |= set(await sql(store, "SELECT sealed FROM vault_values"))
            clock.advance(TTL / 3)
            await vault.erase_expired()
            gone = seen - set(await sql(store, "SELECT sealed FROM vault_values"))
            data = on_disk(state_folder)
            assert [it[:30] for (it,) in gone if it[:30].encode() in data] == []
            seen -= gone
        assert gone


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("sealed = (SELECT max(sealed) FROM vault_values)", "altered"),
        ("sealed = '1.AAAA'", "altered"),
        ("sealed = '2' || substr(sealed, 2)", "Upgrade"),
    ],
)
async def test_a_changed_value_is_refused(state_folder, change, words):
    async with opened(state_folder) as (vault, store):
        tokens = await vault.tokenize("a", "db", b"", [MAIL, Value("ssn", "1")])
        await sql(store, f"UPDATE vault_values SET {change}")
        with pytest.raises(Refused, match=words):
            await vault.resolve("a", set(tokens.values()))


async def test_a_value_moved_to_another_caller_is_refused(state_folder):
    async with opened(state_folder) as (vault, store):
        [mine], [theirs] = [(await vault.tokenize(it, "db", b"", [MAIL])).values() for it in "ab"]
        move = "UPDATE vault_values SET caller = (SELECT caller FROM vault_values WHERE token = ?)"
        await sql(store, move, mine)
        with pytest.raises(Refused, match="altered"):
            await vault.resolve("a", {theirs})


async def test_only_the_key_file_opens_what_it_sealed(state_folder, tmp_path):
    key = tmp_path / "key"
    key.write_text(secrets.token_hex(32))
    async with opened(state_folder, key_file=str(key)) as (vault, _):
        tokens = set((await vault.tokenize("a", "db", b"", [MAIL])).values())
    async with opened(state_folder) as (vault, _):
        assert not await vault.resolve("a", tokens)
    async with opened(state_folder, key_file=str(key)) as (vault, _):
        assert await vault.resolve("a", tokens)
    key.write_text("short")
    with pytest.raises(SetupError, match="random bytes"):
        async with opened(state_folder, key_file=str(key)):
            pass


@pytest.mark.slow
def test_opening_imports_nothing_heavy(state_folder):
    script = """
import asyncio, sys
from mantlet.config.dlp import DlpSettings
from mantlet.dlp.vault import open_vault
from mantlet.store import open_store
from mantlet.store.key import StateKey
store = open_store(sys.argv[1])
asyncio.run(open_vault(DlpSettings(), store, StateKey(store, sys.argv[1])))
print({"cryptography", "hvac"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script, state_folder]) == b"set()\n"
