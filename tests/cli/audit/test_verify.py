import asyncio
import json
import sqlite3
from contextlib import closing

import pytest

from mantlet.audit import AuditLog
from mantlet.cli import main
from mantlet.store import open_store

CALL = {
    "caller": {"subject": "sales-user", "client": "editor"},
    "server": "files",
    "method": "tools/call",
    "tool": "read",
}
FILE = {"kind": "file", "name": "/srv/é.md", "action": "read"}
OUTSIDE = {"rule": "path.outside_root", "message": "stay inside the root."}
HOSTILE = "x\x1b[2J\x9b\nforged\u202e\u2028\udcff"
EVENTS = [
    ("decision", {**CALL, "id": "a", "outcome": "allow", "resources": [FILE]}),
    ("decision", {**CALL, "id": "b", "outcome": "deny", **OUTSIDE}),
    ("result", {**CALL, "id": "a", "status": "ok", "duration_us": 1500}),
    ("decision", {**CALL, "id": "c", "outcome": "allow", "findings": [OUTSIDE]}),
    ("decision", {**CALL, "id": "d", "outcome": "deny", "tool": HOSTILE}),
    ("reload", {"policy": "abc"}),
]


@pytest.fixture
def state(tmp_path, monkeypatch):
    folder = tmp_path / "state"
    monkeypatch.setenv("MANTLET_STATE", str(folder))

    async def fill(store):
        log = await AuditLog.open(store)
        for event in EVENTS:
            await log.append(*event)

    with closing(open_store(str(folder))) as store:
        asyncio.run(fill(store))
    with closing(sqlite3.connect(folder / "mantlet.db", isolation_level=None)) as db:
        yield db


@pytest.fixture
def audit(capsys):
    def audit(*words):
        return main(["audit", *map(str, words)]), *capsys.readouterr()

    return audit


def test_log_gives_one_safe_line_to_each_call(state, audit):
    status, out, _ = audit("log")
    assert status == 0
    assert [" ".join(line.split()[1:]) for line in out.splitlines()] == [
        "a allow ok sales-user (editor) files/read 1.5 ms read /srv/é.md",
        "b deny - sales-user (editor) files/read path.outside_root: stay inside the root.",
        "c allow unknown sales-user (editor) files/read "
        "would refuse: path.outside_root: stay inside the root.",
        r"d deny - sales-user (editor) files/x\u001b[2J\u009b\nforged\u202e\u2028\udcff",
        'reload {"policy":"abc"}',
    ]


def test_log_gives_the_latest_as_json(state, audit):
    entries = [json.loads(line) for line in audit("log", "--json", "-n", 3)[1].splitlines()]
    assert [entry.get("id") for entry in entries] == ["c", "d", None]
    assert (entries[0]["status"], entries[0]["findings"]) == ("unknown", [OUTSIDE])


def test_an_export_verifies_without_state_until_it_is_changed(state, audit, tmp_path, monkeypatch):
    out = audit("export")[1]
    assert [line.isprintable() for line in out.splitlines()] == [True] * len(EVENTS)
    monkeypatch.setenv("MANTLET_STATE", str(tmp_path / "none"))
    file = tmp_path / "audit.jsonl"
    file.write_text(out, encoding="utf-8-sig", newline="\r\n")
    assert audit("verify", "--file", file)[0] == 0
    file.write_text(out.replace('"deny"', '"allow"'), encoding="utf-8")
    status, out, _ = audit("verify", "--file", file)
    assert status == 1
    assert "record 2 of chain 'local' was changed" in out


@pytest.mark.parametrize(
    "tampering",
    [
        "UPDATE audit SET record = replace(record, 'deny', 'allow')",
        "UPDATE audit SET record = CAST(x'ff1b' AS TEXT) WHERE seq = 2",
        "UPDATE audit SET record = x'00' WHERE seq = 2",
        "UPDATE audit SET record = json_set(record, '$.caller', 7, '$.time', NULL)",
        "UPDATE audit SET seq = 'last' WHERE seq = 2",
        "UPDATE audit SET hash = 'other' WHERE seq = 2",
        "UPDATE audit SET seq = seq + 1000000000000000 WHERE seq > 2",
        "DELETE FROM audit WHERE seq = 1",
        "INSERT INTO audit SELECT chain, -1, hash, record FROM audit WHERE seq = 2",
    ],
)
def test_an_edited_database_fails_to_verify_and_can_still_be_read(state, audit, tampering):
    assert audit("verify")[0] == 0
    state.execute(tampering)
    assert [audit(action)[0] for action in ("verify", "log", "export")] == [1, 0, 0]
    assert audit("log", "--search", "files")[0] == 0


def test_reading_needs_no_lock(state, audit):
    state.execute("BEGIN IMMEDIATE")
    assert [audit(action)[0] for action in ("verify", "log", "export")] == [0, 0, 0]


def test_a_config_names_the_state(state, audit, tmp_path, monkeypatch):
    monkeypatch.setenv("MANTLET_STATE", str(tmp_path / "none"))
    config = tmp_path / "mantlet.toml"
    config.write_text('state = "state"\n[servers.files]\ncommand = ["files-server"]\n')
    assert "records 1 to 6" in audit("verify", "-c", config)[1]


def test_what_is_missing_is_no_verdict(audit, tmp_path, monkeypatch):
    monkeypatch.setenv("MANTLET_STATE", str(tmp_path / "none"))
    for words, cause in [([], "no state"), (["--file", tmp_path / "none"], "cannot read")]:
        status, out, err = audit("verify", *words)
        assert (status, out) == (2, "")
        assert cause in err


def test_verify_as_json(state, audit, tmp_path):
    def verdict(*words):
        status, out, _ = audit("verify", "--json", *words)
        return status, json.loads(out)

    status, found = verdict()
    assert (status, found["intact"], found["chains"][0]["last"]) == (0, True, len(EVENTS))
    (tmp_path / "empty").touch()
    status, found = verdict("--file", tmp_path / "empty")
    assert (status, found["chains"], found["signatures_checked"]) == (0, [], False)
    state.execute("DELETE FROM audit WHERE seq = 2")
    status, found = verdict()
    assert (status, found["intact"], found["seq"]) == (1, False, 2)
