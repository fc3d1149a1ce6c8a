"""Searching, and finding calls by id, on both databases."""

import asyncio
import random
from contextlib import closing

import pytest

from mantlet.audit import AuditLog, checkpoints, entries, ids, paging, reader, stored
from mantlet.audit.columns import check_columns
from mantlet.audit.feed import Feed
from mantlet.audit.maintenance import maintained
from mantlet.audit.search import Search
from mantlet.audit.selection import Selection
from mantlet.audit.signing import Signer
from mantlet.audit.verify import Tampered
from mantlet.config.audit import AuditSettings
from mantlet.store import open_store

TEXTS = {
    "path": "../reports/Q3-Budget.xlsx",
    "percent": "100% sure!",
    "underscore": "a_b",
    "letters": "axb 100 sure",
    "quotes": 'it\'s "so"',
    "windows": "C:\\new\\u0041",
    "newline": "one\ntwo",
    "spelt": "one\\ntwo",
    "nul": "x\0y\u202e",
    "russian": "Годовой ОТЧЁТ.docx",
    "german": "Hauptstraße",
    "greek": "ΟΔΟΣ",
    "turkish": "İstanbul ıspanak",
    "mixed": "Größe [é]*?^ (ş.ı)\nև",
    "chinese": "预算表",
    "ligature": "ﬁnal",
    "surrogate": "bad\udcff",
    "nested": {"env": {"MY_VARIABLE": [4711999]}, "chain": "localnet"},
}
FOUND = {
    "q3-BUDGET": "path",
    "0% SURE!": "percent",
    "%": "percent",
    "A_B": "underscore",
    '\'s "SO"': "quotes",
    "'; --": "",
    "c:\\NEW": "windows",
    "\\u0041": "windows",
    "e\nt": "newline",
    "ntwo": "spelt",
    "one\\ntwo": "spelt",
    "x\0Y": "nul",
    "u0000": "",
    "x\\u0000y\\u202e": "nul",  # as a page spells it
    "reports/Q3-Bu...": "path",  # as a page cuts it
    "name: a_b": "underscore",  # as a row puts it
    "other: a_b": "",
    "годовой отчёт": "russian",
    "ГОДОВОЙ ОТЧЁТЫ": "",
    "HAUPTSTRASSE": "german",
    "straße": "german",
    "οδος": "greek",
    "GRÖSSE [É]*?^ (Ş.I)\nև": "mixed",
    "grös": "mixed",
    "*?^ (Ş": "mixed",
    "և": "mixed",
    "é*ş": "",
    "istanbul ISPANAK": "turkish",
    "İstanbul".lower(): "turkish",
    "预算": "chinese",
    "ﬁNAL": "ligature",
    "D\udcff": "surrogate",
    "my_variable": "nested",
    "4711999": "nested",
    "local": "nested",
    "ID-GREEK": "greek",
    "too far": "late",
    "office/erase": "late",
    "mcp__office__erase": "late",
    "mcp__mantlet__office__erase": "late",
    "fice/era": "late",
    "office__er": "late",
    "mail/era": "",
    "x" * 60_000: "",
    **dict.fromkeys(("outcome", "subject", "hash", "seq", "tool", "result", "duration", "{"), ""),
}


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def store(request, tmp_path):
    is_local = request.param == "sqlite"
    state = tmp_path if is_local else request.getfixturevalue("postgres").create_database()
    with closing(open_store(str(state))) as store:
        yield store


def decide(log, tx, id, subject="ann", **more):
    about = {
        "id": id,
        "caller": {"subject": subject},
        "caller_hash": subject,
        "server": "office",
        "tool": "get",
    }
    usual = {"method": "tools/call", "mode": "enforce", "outcome": "allow"}
    log.append_in(tx, "decision", about | usual | more)


def answer(log, tx, id, subject="ann", **more):
    usual = {
        "id": id,
        "caller": {"subject": subject},
        "caller_hash": subject,
        "status": "ok",
        "duration_us": 7,
    }
    log.append_in(tx, "result", usual | more)


async def test_any_text_is_found_in_any_case_and_stays_text(store, log):
    def write(tx):
        decide(log, tx, "id-late", tool="erase")
        for name, text in TEXTS.items():
            decide(log, tx, f"id-{name}", arguments={"name": text})
            answer(log, tx, f"id-{name}")
        answer(log, tx, "id-late", status="refused", message="Too far.")

    await store.write(write)
    for text, names in FOUND.items():
        found = await reader.latest(store, 50, Selection(search=text))
        assert [entry["id"][3:] for entry in found] == names.split(), text
        assert all(entry["result"] for entry in found)

    for text in ("e", ":"):  # most of the log's own names hold these
        assert await reader.latest(store, 1, Selection(search=text))

    [entry] = await reader.latest(store, 1)
    assert await reader.latest(store, 9, Selection(search=entry["hash"])) == [entry]
    assert await reader.latest(store, 9, Selection(search=entry["hash"][:20])) == []

    # The database itself rules these out, or a long log would take seconds.
    [span] = await stored.spans_in(store)
    others = "отчёты", "Квартальный отчёт", "Grüße [é]", "é*ş", "ş..)"
    for text in ("outcome", "subject", "hash", "tool", "result", "status", "name", *others):
        assert [
            one async for one in stored.records(store, span, Search(text).condition(store))
        ] == []


async def test_a_search_pages_as_reading_everything_would(store, log, monkeypatch):
    monkeypatch.setattr(stored, "_WINDOW", 70)
    monkeypatch.setattr(stored, "PAGE", 16)
    monkeypatch.setattr(entries, "_NEARBY", 4)
    chance, running = random.Random(1), []

    def write(tx):
        for number in range(150):
            id, subject, word = f"call{number}", *map(chance.choice, ("ab", ["red", "", "", ""]))
            if number % 7 == 0:
                decide(log, tx, id, subject, outcome="hold", message=word)
            decide(log, tx, id, subject, arguments={"colour": word})
            running.append((id, subject))
            while chance.random() < 0.45 and running:
                ended = running.pop(chance.randrange(len(running)))
                answer(log, tx, *ended, message=chance.choice(["red", "blue", "", ""]))

    await store.write(write)
    everything = await reader.latest(store, 999)
    for wanted in (
        Selection(search="RED"),
        Selection(search="blue", only_caller="a"),
        Selection(search="red", outcome="Held"),
    ):
        found, start = [], {}
        while start is not None:
            page, start = await paging.page(store, 9, wanted, start)
            found += [one.entry for one in page]
        assert found[::-1] == list(filter(wanted, everything)) != []


async def test_an_old_call_is_found_without_reading_the_log(store, log, monkeypatch):
    monkeypatch.setattr(ids, "STRETCH", 20)

    def write(tx):
        decide(log, tx, "slow")
        decide(log, tx, "lost")
        decide(log, tx, "held", outcome="hold")
        for number in range(100):
            decide(log, tx, f"call{number}", approval="held" if number == 50 else None)
            answer(log, tx, f"call{number}")
        answer(log, tx, "slow", status="error")

    async def statuses():
        found = [await reader.calls(store, prefix, 5) for prefix in ("slo", "lost", "call7", "no")]
        mentions = [one.entry["id"] async for one in ids.mentions(store, "held")]
        return [[entry["status"] for entry in calls] for calls in found], mentions

    await store.write(write)
    expected = [["error"], ["unknown"], ["ok"], []], ["held", "call50"]
    assert await statuses() == expected
    async with maintained(AuditSettings(), store, log), asyncio.timeout(30):
        while await store.read(lambda tx: ids.listed_up_to(tx, store.replica)) < 200:
            await asyncio.sleep(0.01)
    assert await statuses() == expected
    parts = await ids.stretches_with(store, "lost", await stored.spans_in(store))
    assert [part[1:] for part in parts] == [(1, 20), (201, 205)]
    await check_columns(store)


async def test_a_change_to_anything_that_readers_trust_is_found(store, log, monkeypatch):
    monkeypatch.setattr(ids, "STRETCH", 2)
    signer, store.replica = await Signer.open(None, store), "one"
    for id in ("a", "b", "c"):
        await store.write(lambda tx, id=id: decide(log, tx, id))
        await store.write(lambda tx: checkpoints.write(tx, "one", signer))
        await Feed(store, 0).look_for_more()
    await ids.list_new(store, of_every_chain=False)
    await check_columns(store)

    for table, change in [
        ("audit", "SET hash = 'other' WHERE seq = 3"),
        ("audit", "SET seq = 9 WHERE seq = 6"),
        ("audit", "SET chain = 'two'"),
        ("audit", """SET record = replace(record, '"ann"', '"\\u0061nn"') WHERE seq = 3"""),
        ("audit_checkpoints", "SET time = '1999' WHERE seq = 4"),
        ("audit_checkpoints", "SET seq = 3 WHERE seq = 4"),
        ("audit_checkpoints", "SET prunes = 1 WHERE seq = 4"),
        ("audit_ids", "SET ids = '[]' WHERE last_seq = 4"),
        ("audit_ids", """SET ids = '["\\u0062"]' WHERE last_seq = 4"""),
        ("audit_ids", "SET first_seq = 4 WHERE last_seq = 4"),
        ("audit_numbers", "SET records = 1 WHERE number = 4"),
        ("audit_numbers", "SET number = 3 WHERE number = 4"),
        ("audit_numbers", "SET last_seq = 7, records = 3, number = 7 WHERE number = 6"),
    ]:

        async def run(*statements):
            await store.write(lambda tx: [tx.execute(sql) for sql in statements])

        await run(f"CREATE TABLE kept AS SELECT * FROM {table}", f"UPDATE {table} {change}")
        with pytest.raises(Tampered):
            await check_columns(store)
        await run(
            f"DELETE FROM {table}", f"INSERT INTO {table} SELECT * FROM kept", "DROP TABLE kept"
        )
    await check_columns(store)


async def test_an_added_list_hides_no_call(store, log, monkeypatch):
    monkeypatch.setattr(ids, "STRETCH", 4)
    await store.write(lambda tx: [decide(log, tx, id) for id in "abcdef"])
    await ids.list_new(store, of_every_chain=False)

    async def add(*row):
        sql = "INSERT INTO audit_ids VALUES (?, ?, ?, ?)"
        await store.write(lambda tx: tx.execute(sql, (store.replica, *row)))

    await add(3, 3, '["a"]')
    await check_columns(store)
    assert len(await reader.calls(store, "a", 1)) == 1
    if store.dialect == "sqlite":  # it takes any type, and the unlisted would start after 5
        await add(9, 4.5, "[]")
        with pytest.raises(Tampered):
            await check_columns(store)


async def test_a_state_without_the_lists_is_searched_too(tmp_path):
    with closing(open_store(str(tmp_path))) as store:
        log = await AuditLog.open(store)
        await store.write(lambda tx: decide(log, tx, "old"))
        await store.write(lambda tx: tx.execute("DROP TABLE audit_ids"))
        assert len(await reader.calls(store, "old", 2)) == 1
        assert len(await reader.latest(store, 2, Selection(search="OLD"))) == 1
        await check_columns(store)
