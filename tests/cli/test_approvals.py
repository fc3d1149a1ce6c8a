"""`mantlet approvals`, on a state that holds one call."""

import asyncio
import contextlib
import json
import os
import pty
import subprocess

import pytest
from msgspec.structs import replace

from mantlet.audit import AuditLog
from mantlet.cli import main
from mantlet.config.settings import Settings
from mantlet.controls.approvals import ApprovalLedger
from mantlet.model import Caller, Finding
from mantlet.store import open_store
from tests.support.calls import new_decision
from tests.support.configs import write_config
from tests.support.programs import MANTLET

ARGUMENTS = {"to": "buyer@example.com", "body": "\x1b[2J\u202e" + "x" * 9000}


def hold(folder):
    call = new_decision(
        Caller("id", "sales-user"), "mail", "tools/call", "send", {"arguments": ARGUMENTS}
    )
    call = replace(call, holds=(Finding("dlp.needs_approval", "it would pass on private data."),))

    async def request():
        with contextlib.closing(open_store(str(folder))) as store:
            return await ApprovalLedger(store, await AuditLog.open(store), Settings()).request(
                call, "d"
            )

    return asyncio.run(request())


@pytest.fixture
def id(state_folder):
    return hold(state_folder).id


@pytest.fixture
def run(capsys):
    def run(*words):
        status = main(["approvals", *map(str, words)])
        out, err = capsys.readouterr()
        assert "\x1b" not in out + err
        assert "\u202e" not in out + err
        return status, out + err

    return run


def test_with_no_state_the_list_is_empty_and_none_is_made(run, state_folder):
    assert run("list", "--json") == (0, "[]\n")
    assert list(state_folder.iterdir()) == []


def test_the_list_has_the_real_values(run, id):
    [entry] = json.loads(run("list", "--json")[1])
    wanted = {"id": id, "caller": "sales-user", "tool": "send", "arguments": ARGUMENTS}
    assert entry.items() >= {**wanted, "reason": "it would pass on private data."}.items()
    assert "buyer@example.com" in run("list")[1]
    assert "x" * 9000 in run("show", id)[1]


def test_without_a_terminal_approving_needs_yes(run, id, state_folder):
    status, text = run("approve", id)
    assert (status, "--yes" in text, hold(state_folder).status) == (2, True, "pending")
    status, text = run("approve", id, "--yes")
    assert (status, "x" * 9000 in text, hold(state_folder).status) == (0, True, "approved")
    assert run("list", "--json")[1] == "[]\n"
    assert run("deny", id)[0] == 1


def test_a_denial_stands(run, id, state_folder):
    assert run("deny", id)[0] == 0
    assert run("approve", id, "--yes")[0] == 1
    assert hold(state_folder).status == "denied"


@pytest.mark.usefixtures("id")
@pytest.mark.parametrize("action", ["show", "approve", "deny"])
@pytest.mark.parametrize("unknown", ["0000", "", "\x1b[2J\udcff"])
def test_an_unknown_id_is_an_error(run, action, unknown):
    status, text = run(action, unknown)
    assert (status, "no held call" in text) == (2, True)


def test_a_config_needs_none_of_its_servers_variables(run, tmp_path):
    servers = {"mail": {"command": ["mail"], "env": {"KEY": "${MANTLET_TEST_UNSET}"}}}
    config = write_config(tmp_path, servers, state="state")
    assert run("approve", hold(tmp_path / "state").id, "--yes", "-c", config)[0] == 0


@pytest.mark.slow
@pytest.mark.parametrize(("typed", "status"), [(b"y\n", "approved"), (b"\n", "pending")])
def test_at_a_terminal_it_shows_the_call_and_asks(id, state_folder, typed, status):
    ours, theirs = pty.openpty()
    with subprocess.Popen([*MANTLET, "approvals", "approve", id], stdin=theirs, stdout=theirs):
        os.close(theirs)
        os.write(ours, typed)
        screen = b""
        with contextlib.suppress(OSError):
            while data := os.read(ours, 65536):
                screen += data
    os.close(ours)
    assert b"buyer@example.com" in screen
    assert hold(state_folder).status == status
