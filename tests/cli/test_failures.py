"""A user's mistake gets a message, never a traceback."""

import errno
import io
import json
import os
import subprocess
import sys

import pytest

from mantlet.cli import main
from mantlet.model import SetupError
from tests.support.programs import MANTLET

TAKE_A_FILE = [
    *(f"{it} -c" for it in ("check", "run", "serve", "scan", "explain", "learn", "audit key")),
    *(f"{it} list -c" for it in ("pins", "approvals", "callers")),
    *(f"audit verify --{it}" for it in ("file", "key", "checkpoint")),
    "scan",
    "init --dry-run --client-config",
]
BAD_FILES = ["missing", "empty", "binary", "folder", "binary/below", "x" * 300, "\udcff\x1b"]
USE_THE_STATE = [
    *(f"audit {it}" for it in ("log", "export", "verify", "key", "checkpoint")),
    *(f"{it} list" for it in ("pins", "approvals", "callers")),
    "approvals deny a",
    "callers suspend a",
    "explain",
    "learn",
]


@pytest.fixture(autouse=True)
def _own_home(tmp_path, monkeypatch):
    for name in ("HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME", "CODEX_HOME", "CLAUDE_CONFIG_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.delenv("MANTLET_TRACEBACK", raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def mantlet(capsys):
    def mantlet(*words):
        try:
            status = main(words)
        except SystemExit as ending:
            status = ending.code
        out, err = capsys.readouterr()
        assert "\x1b" not in out + err
        return status, out, err

    return mantlet


@pytest.mark.parametrize("command", TAKE_A_FILE)
def test_a_bad_file(command, mantlet, tmp_path):
    (tmp_path / "empty").touch()
    (tmp_path / "binary").write_bytes(bytes(range(255, -1, -1)))
    (tmp_path / "folder").mkdir()
    mantlet("audit", "key")
    for file in BAD_FILES:
        status, out, err = mantlet(*command.split(), file)
        if (command, file) == ("audit verify --file", "binary"):
            assert (status, out[:9]) == (1, "Tampered:")
        elif file != "empty" or status:  # for some commands, an empty file is a valid one
            assert (status, err[:9]) == (2, "mantlet: "), file


@pytest.mark.parametrize("command", USE_THE_STATE)
def test_a_foreign_state_or_a_deleted_folder(command, mantlet, state_folder, tmp_path):
    (state_folder / "mantlet.db").write_bytes(b"not a database" * 100)
    status, _, err = mantlet(*command.split())
    assert (status, str(state_folder) in err) == (2, True), err
    tmp_path.rmdir()
    status, _, err = mantlet(*command.split())
    assert (status, "folder no longer exists" in err) == (2, True), err


@pytest.mark.parametrize(
    "command",
    [
        "audit log -n 0",
        "audit log -n 1.5",
        "audit log --since 99999999d",
        "audit log --until 9999-12-31T23:59-10:00",
        "audit prune --before 2026-02-30",
        "learn --since 1h --until 2h",
        "approvals approve a --for 1y",
        "approvals show \udcff",
        "callers suspend \udcff",
        "explain \udcff",
        "console --port 99999",
        "serve --port -1",
    ],
)
def test_a_bad_number_time_or_name(command, mantlet):
    mantlet("audit", "key")
    status, out, err = mantlet(*command.split())
    assert (status, out, "mantlet" in err) == (2, "", True)


@pytest.mark.parametrize(
    ("error", "status", "said"),
    [
        # Raised here, since root can read any file.
        (PermissionError(errno.EACCES, "Permission denied", "a.db"), 2, "a.db: Permission denied"),
        (ExceptionGroup("", [SetupError("mend this.")]), 2, "mantlet: mend this."),
        (KeyError("hidden"), 70, "MANTLET_TRACEBACK=1"),
    ],
)
def test_what_no_command_foresaw(error, status, said, mantlet, monkeypatch):
    def fail(_args):
        raise error

    monkeypatch.setattr("mantlet.cli.check.run", fail)
    ended, _, err = mantlet("check", "--schema")
    assert (ended, said in err, err.count("\n"), "hidden" in err) == (status, True, 1, False)
    monkeypatch.setenv("MANTLET_TRACEBACK", "1")
    ended, _, err = mantlet("check", "--schema")
    assert (ended, "Traceback (most recent call last)" in err) == (status, True)


def test_json_is_utf_8_in_any_locale_and_for_any_file_name(tmp_path, monkeypatch):
    for name in ("é.toml", "\udcff.toml"):
        (tmp_path / name).write_text('servers.a.builtin = "files"')
        monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii"))
        assert main(["check", "-c", name, "--json"]) == 0
        assert json.loads(sys.stdout.buffer.getvalue().decode())["file"].endswith(name)


@pytest.mark.slow
@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize(
    ("redirection", "status", "said"),
    [
        ("<&- >&-", 0, ""),
        (">/dev/full", 2, "mantlet: cannot read or write: No space left on device. Make room"),
    ],
)
def test_a_closed_or_full_stream(redirection, status, said):
    command = ["sh", "-c", f'"$@" pins list --json {redirection}', "sh", *MANTLET]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (status, bool(said))
    assert done.stderr.startswith(said)
