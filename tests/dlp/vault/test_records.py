"""Values that share a sealed record: their tokens, their erasure, and the rows beside them."""

# ruff: noqa: F811 - fixtures are imported

import base64
import random

import pytest

from mantlet.dlp import tokens
from mantlet.dlp.vault import contract, deposit, index
from mantlet.model import Refused
from tests.dlp.vault.test_contract import MAIL, many
from tests.dlp.vault.test_state import on_disk, sql
from tests.support.machine import YEAR, Machine
from tests.support.vault import TTL, clock, opened  # noqa: F401


def test_tokens_are_spelled_in_base_32_and_read_back():
    blocks = [bytes(16), b"\xff" * 16, *(random.Random(n).randbytes(16) for n in range(50))]
    spelled = tokens.spelled("card", b"".join(blocks))
    letters = [base64.b32encode(block).decode().rstrip("=").lower() for block in blocks]
    assert spelled == [f"<REDACTED_CARD_{each}>" for each in letters]
    assert list(map(tokens.bits_of, spelled)) == blocks


async def test_only_the_very_token_restores(state_folder):
    async with opened(state_folder) as (vault, _):
        given = list((await vault.tokenize("a", "db", b"", many(100))).values())
        token = given[0]
        spare_bits = token[:-2] + chr(ord(token[-2]) + 1) + ">"
        altered = [token.replace("EMAIL", "TEXT"), token.strip("<>"), spare_bits]
        assert list(await vault.resolve("a", [*altered, token])) == [token]
        assert await vault.resolve("a", altered) == {}
    assert len({token[16:22] for token in given}) == len({token[-8:-2] for token in given}) == 100


async def test_values_keep_their_tokens_between_rows_records_and_processes(state_folder, clock):
    chance, values, known = random.Random(3), many(300), {}
    async with opened(state_folder) as (one, _), opened(state_folder) as (other, _):
        for _ in range(30):
            vault, some = chance.choice((one, other)), chance.sample(values, chance.choice((3, 90)))
            for value, token in (await vault.tokenize("a", "db", b"", some)).items():
                earlier, expires = known.get(value, (None, 0))
                assert (token == earlier) == (expires > clock.now)
                known[value] = token, clock.now + TTL * 1000
            clock.advance(chance.choice((1, TTL / 5, TTL / 5, TTL / 2)))
            if chance.random() < 0.5:
                await chance.choice((one, other)).erase_expired()
            entries = await vault.resolve("a", [token for token, _ in known.values()])
            live = {token: value for value, (token, until) in known.items() if until > clock.now}
            assert {token: entry.value for token, entry in entries.items()} == live


async def test_values_that_share_a_mark_are_told_apart(state_folder, monkeypatch):
    for module in (index, deposit):
        monkeypatch.setattr(module, "marks_of", lambda ids: b"same" * len(list(ids)))
    async with opened(state_folder) as (vault, _):
        first = await vault.tokenize("a", "db", b"", many(100))
        second = await vault.tokenize("a", "db", b"", many(200))
    assert first.items() <= second.items()
    assert len(set(second.values())) == 200


async def test_a_value_is_erased_while_another_of_its_record_lives_on(state_folder, clock):
    async with opened(state_folder) as (vault, store):
        given = await vault.tokenize("a", "db", b"", [MAIL, *many(100)])
        clock.advance(TTL - 1)
        await vault.tokenize("a", "db", b"", [MAIL])
        for size in ([(1,)], []):
            [old] = await sql(store, "SELECT salt, sealed FROM vault_records, vault_record_bodies")
            assert old[0].encode() in on_disk(state_folder)
            clock.advance(TTL - 1)
            await vault.erase_expired()
            data = on_disk(state_folder)
            assert [part[:32] for part in old if part[:32].encode() in data] == []
            assert await sql(store, "SELECT size FROM vault_records") == size
            clock.advance(1 - TTL)  # what is erased does not come back with the time
            assert len(await vault.resolve("a", given.values())) == len(size)
            clock.advance(TTL - 1)


async def test_a_process_with_another_key_erases_a_record_that_has_expired(
    state_folder, clock, tmp_path
):
    (key := tmp_path / "key").write_text("0123456789" * 4)
    async with opened(state_folder, key_file=str(key)) as (vault, _):
        await vault.tokenize("a", "db", b"", many(100))
        clock.advance(TTL - 1)
        await vault.tokenize("a", "db", b"", many(1))
    for left in (1, 0):
        clock.advance(TTL - 1)
        async with opened(state_folder) as (_, store):
            assert await sql(store, "SELECT count(*) FROM vault_record_bodies") == [(left,)]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("vault_record_bodies SET sealed = (SELECT max(sealed) FROM vault_record_bodies)", "alter"),
        ("vault_record_bodies SET sealed = marks", "altered"),
        ("vault_records SET salt = 'other'", "altered"),
        ("vault_record_bodies SET sealed = '3' || substr(sealed, 2)", "Upgrade"),
    ],
)
async def test_a_changed_record_is_refused(state_folder, change, words):
    async with opened(state_folder) as (vault, store):
        given = [await vault.tokenize("a", "db", b"", many(70, label)) for label in "xy"]
        await sql(store, f"UPDATE {change}")
        with pytest.raises(Refused, match=words):
            await vault.resolve("a", [*given[0].values(), *given[1].values()])


async def test_a_vault_that_is_full_of_bulk_has_room_for_a_few(state_folder, monkeypatch):
    monkeypatch.setattr(contract, "BULK_LIMIT", 100)
    async with opened(state_folder) as (vault, _):
        given = await vault.tokenize("a", "db", b"", many(200))
        [lost, *_] = [value for value, token in given.items() if tokens.is_mask(token)]
        assert await vault.resolve("a", (await vault.tokenize("a", "db", b"", [lost])).values())


async def test_a_record_keeps_its_time_when_the_clock_goes_back(state_folder, monkeypatch):
    machine = Machine(monkeypatch)
    async with opened(state_folder) as (vault, _):
        machine.set_clock(YEAR)
        given = await vault.tokenize("a", "db", b"", many(100))
        machine.set_clock(-YEAR)
        assert len(await vault.resolve("a", given.values())) == 100
        machine.wait(TTL // 2)
        await vault.tokenize("a", "db", b"", many(1))
        machine.wait(TTL // 2 + 1)
        assert len(await vault.resolve("a", given.values())) == 1
