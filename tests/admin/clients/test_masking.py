import json
import os
from pathlib import Path

import pytest

from mantlet.admin import clients
from mantlet.admin.clients import changes

WORD = "marma" + "lade"  # nothing about it looks like a password


def diffs(written, file="any", key="mcpServers"):
    """What `init` and then `--undo` show, on one line so that all of it is context."""
    Path(file).write_text(json.dumps({"key": WORD, key: {"a": written}, "other": WORD}))
    made = changes.protect(clients.read(file), "/usr/bin/mantlet")
    changes.apply(made)
    outcomes = (*made.outcomes, *changes.undo(clients.read(file)).outcomes)
    assert all(outcome.diff for outcome in outcomes)
    return "\n".join(line for each in outcomes for line in (*each.diff, *each.protection.gaps))


@pytest.mark.parametrize(
    "args",
    [
        ["db.test", "root", WORD],
        ["-p", WORD],
        [f"-p{WORD}"],
        ["--pw", WORD],
        [f"--login={WORD}"],
        ["--password", f"--{WORD}"],
        ["-u", f"me:{WORD}"],
        [f"Server=db;Uid=me;Pwd={WORD}"],
        [f"host=db password='a {WORD}'"],
        [f"sqlserver://db:1433;user=me;secret={WORD}"],
        [f"jdbc:oracle:thin:me/{WORD}@db"],
        [f"postgres://me:a {WORD}@db/x"],
        [f"postgres://me:a@{WORD}/b@db/x"],
        [f"postgres://{WORD}:12/b@db/x"],
        [f"https://h.test/?a=b@{WORD}"],
        [f"redis://me:{WORD}"],
        ["--config", json.dumps({"a": WORD})],
        [f"/{WORD}/abc"],
        [f"${{KEY:-{WORD}}}"],
    ],
)
def test_no_password_among_the_arguments_is_shown(args):
    assert WORD not in diffs({"command": "npx", "args": ["-y", "notes@1.0.0", *args]})
    listed = {"type": "local", "command": ["notes", *args]}
    assert WORD not in diffs(listed, "opencode.json", "mcp")


@pytest.mark.parametrize(
    "written",
    [
        {"command": f"notes me {WORD}"},
        {"command": f"/opt/gone/notes {WORD}"},
        {"command": "sh", "args": ["-c", f"notes {WORD}"]},
        {"command": "node", "args": ["-e", f"start('{WORD}')"]},
        {"command": "npx", "args": ["--token", WORD, "notes"]},
        {"command": "npx", "args": ["--//h.test/:_auth", WORD, "notes"]},
        {"command": "mcp-server-filesystem", "args": [f"${{DIR:-{WORD}}}"]},
        {"command": "uvx", "args": ["--index", f"https://me:{WORD}@h.test", "notes"]},
        {"command": "notes", "env": {"A": WORD, "B": f"${WORD.upper()}", "C": f"http://{WORD}"}},
        {"command": "notes", "args": [271828], "pin": 271828, "more": {"a": {"b": [WORD]}}},
        {"url": f"http://me:{WORD}@localhost/{WORD}?a={WORD}#{WORD}", "headers": {"A": WORD}},
    ],
)
def test_no_password_elsewhere_in_an_entry_is_shown(written):
    shown = diffs(written).lower()
    assert WORD not in shown
    assert "271828" not in shown


def test_what_says_which_server_it_is_stays_readable():
    args = ["-y", "@team/notes@1.2.3", "--read-only", os.getcwd(), "${workspaceFolder}/docs"]
    shown = diffs({"command": "npx", "args": [*args, f"postgres://me:{WORD}@db:5432/x"]})
    assert json.dumps(["--", "npx", *args, "postgres://***@db:5432/***"])[1:] in shown
    assert '"/usr/bin/mantlet", "args": ["run", "--name", "a", ' in shown
