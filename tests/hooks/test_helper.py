"""`mantlet hook` as a client runs it: a process for each event, and a real helper behind them."""

import asyncio
import contextlib
import json
import marshal
import os
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import time
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from mantlet.config.hooks import load_for_hooks, user_config
from mantlet.hooks import client, helper
from mantlet.hooks.adapters import ADAPTERS
from mantlet.hooks.helper import faults, server
from mantlet.known_clients import CLIENTS
from tests.support.client_configs import TOKEN, own_home  # noqa: F401
from tests.support.configs import audit_records
from tests.support.hook_helpers import end_helpers, helper_ids
from tests.support.programs import MANTLET, ROOT

slow = pytest.mark.slow


def reading(file, name="PreToolUse", **more):
    call = {"tool_name": "Read", "tool_input": {"file_path": file}}
    event = {"session_id": "s", "cwd": os.getcwd(), "hook_event_name": name, **call, **more}
    return json.dumps(event).encode()


def patched(code):
    """The command, with `code` run in the thin client's process first."""
    start = "import sys; from mantlet.hooks import client; from mantlet.cli import main"
    return [sys.executable, "-c", f"{start}; {code}; sys.exit(main())"]


def refusal(file, *options, program=MANTLET):
    """Why a read of the file is denied, or nothing. It returns only once the pipes are closed."""
    argv = [*program, "hook", "claude-code", *options]
    done = subprocess.run(argv, input=reading(file), capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, b"")
    if not done.stdout:
        return ""
    answer = json.loads(done.stdout)["hookSpecificOutput"]
    assert answer["permissionDecision"] == "deny"
    return answer["permissionDecisionReason"]


def assert_judged(*options, **how):
    assert refusal("README.md", *options, **how) == ""
    assert "Mantlet refused" in refusal(".env", *options, **how)


def wait_until_ended(pid):
    for _ in range(600):
        try:
            if Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] == "Z":
                return
        except OSError:
            return
        time.sleep(0.05)
    raise AssertionError("the helper is still running")


def test_the_tables_of_clients_agree():
    rows = {row.hooks.word: set(row.hooks.events) for row in CLIENTS if row.hooks}
    assert rows == {word: set(adapter.events) for word, adapter in ADAPTERS.items()}
    assert rows == {word: set(forms) for word, forms in faults._FORMS.items()}
    assert rows.keys() == set(client.WORDS)


def test_the_way_to_the_helper_imports_next_to_nothing():
    code = (
        "import sys; before = set(sys.modules); import mantlet.cli, mantlet.hooks.client; "
        "print(*set(sys.modules) - before)"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    ours = {f"mantlet{name}" for name in ("", ".cli", ".hooks", ".hooks.client", ".hooks.helper")}
    assert loaded - {"_socket"} == ours


def test_the_package_has_its_public_names_all_the_same():
    import mantlet
    from mantlet import Refused, model

    assert Refused is model.Refused
    assert set(mantlet.__all__) <= set(dir(mantlet))
    assert not hasattr(mantlet, "Request")


@pytest.mark.parametrize(
    "variables",
    [
        {},
        {"MANTLET_STATE": ""},
        {"MANTLET_STATE": "~/state"},
        {"MANTLET_STATE": "state"},
        {"MANTLET_STATE": "postgresql://db.invalid/state"},
        {"MANTLET_STATE": "", "XDG_STATE_HOME": "/srv/state"},
        {"MANTLET_STATE": "", "XDG_STATE_HOME": " "},
    ],
)
def test_the_helper_is_in_a_protected_folder(variables, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    protected = load_for_hooks(None).protected
    assert os.path.dirname(helper.place_of(None)[0]) in protected


def test_each_config_and_home_has_a_helper_of_its_own(monkeypatch):
    places = {helper.place_of(None), helper.place_of("/a.toml"), helper.place_of("/b.toml")}
    monkeypatch.setenv("TERM", "other")
    assert helper.place_of(None) in places
    monkeypatch.setenv("HOME", "/home/other")
    assert len({*places, helper.place_of(None)}) == 4


@slow
def test_first_hooks_at_once_start_one_helper_in_a_deep_folder(tmp_path, monkeypatch):
    state = tmp_path / ("deep" * 40)
    monkeypatch.setenv("MANTLET_STATE", str(state))
    with ThreadPoolExecutor(6) as pool:
        reasons = list(pool.map(refusal, ["README.md", ".env"] * 3))
    assert ["Mantlet refused" in reason for reason in reasons[1::2]] == [True] * 3
    assert reasons[::2] == [""] * 3
    assert "Mantlet refused" in refusal(str(next(state.glob("helpers/*.lock"))))
    running = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (process / "cwd").readlink() == state / "helpers":
                running.append(int(process.name))
    [pid] = helper_ids(state)
    assert running == [pid]
    assert os.getsid(pid) == os.getpgid(pid) == pid
    assert {folder.stat().st_mode & 0o777 for folder in (state, state / "helpers")} == {0o700}
    end_helpers(state)
    wait_until_ended(pid)


@slow
def test_a_changed_config_or_variable_is_noticed_by_the_next_hook(
    tmp_path, state_folder, monkeypatch
):
    assert "Mantlet refused" in refusal(".env")
    config = Path(user_config())
    config.parent.mkdir(parents=True)
    config.write_text("[hooks]\nreadible = []\n")
    assert_judged()  # by the old config
    [record] = [record for record in audit_records() if record["event"] == "config"]
    assert (record["status"], "readible" in record["message"]) == ("rejected", True)
    end_helpers(state_folder)
    assert "readible" in (reason := refusal("README.md"))
    assert "mantlet doctor" in reason
    config.write_text('state = "${PLACE}"\n[hooks]\nreadable = ["*/.env"]\n')
    for place in (tmp_path / "one", tmp_path / "two"):
        monkeypatch.setenv("PLACE", str(place))
        assert refusal(".env") == ""
        assert place.is_dir()


@slow
def test_the_same_helper_follows_a_new_config(state_folder):
    assert "Mantlet refused" in refusal(".env")
    helpers, config = helper_ids(state_folder), Path(user_config())
    config.parent.mkdir(parents=True)
    config.write_text('[hooks]\nreadable = ["*/.env"]\n[servers.notes]\ntrusted = true\n')
    assert refusal(".env") == ""
    config.unlink()
    assert "Mantlet refused" in refusal(".env")
    assert helper_ids(state_folder) == helpers


@slow
def test_an_upgrade_is_noticed_and_a_broken_one_denies(tmp_path, state_folder):
    venv.create(tmp_path / "env", symlinks=True)
    [site] = tmp_path.glob("env/lib/*/site-packages")
    (site / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    package = shutil.copytree(ROOT / "src/mantlet", site / "mantlet")
    program = [tmp_path / "env/bin/python", "-m", "mantlet"]
    assert_judged(program=program)
    [old] = helper_ids(state_folder)
    (package / "__init__.py").touch()
    (package / "hooks/helper/server.py").write_text("import a_library_that_is_missing")
    reason = refusal("README.md", program=program)
    [log] = state_folder.glob("helpers/*.log")
    assert str(log) in reason
    assert "a_library_that_is_missing" in log.read_text()
    wait_until_ended(old)


@slow
def test_a_helper_that_is_stuck_or_dead_is_replaced(state_folder):
    assert_judged()
    [stuck] = helper_ids(state_folder)
    os.kill(stuck, signal.SIGSTOP)
    try:
        assert "no answer" in refusal("README.md", program=patched("client.ANSWER_SECONDS = 0.5"))
        assert_judged()
    finally:
        os.kill(stuck, signal.SIGKILL)
    [second] = helper_ids(state_folder)
    os.kill(second, signal.SIGKILL)
    assert_judged()


@slow
def test_a_state_that_was_replaced_is_opened_anew(state_folder):
    assert_judged()
    [old] = helper_ids(state_folder)
    for file in state_folder.glob("mantlet.db*"):
        file.unlink()
    assert "Try again" in refusal("README.md")
    wait_until_ended(old)
    assert_judged()


@slow
def test_the_projects_modules_are_not_imported(monkeypatch):
    Path.home().joinpath(".claude").mkdir()
    subprocess.run([*MANTLET, "init", "--yes"], check=True, capture_output=True)
    settings = json.loads(Path.home().joinpath(".claude/settings.json").read_text())
    for name in ("mantlet", "sitecustomize", "msgspec"):
        Path(f"{name}.py").write_text(f"open({os.path.abspath('imported')!r}, 'w')")
    monkeypatch.setenv("PYTHONPATH", os.getcwd())
    # Here the helper starts, and inherits the variable.
    assert_judged(program=[sys.executable, "-I", *MANTLET])
    command = settings["hooks"]["PreToolUse"][0]["hooks"][0]["command"]
    assert b"Mantlet refused" in subprocess.check_output(command, shell=True, input=reading(".env"))
    assert not os.path.exists("imported")


@slow
def test_without_unix_sockets_the_hook_judges_by_itself(state_folder):
    program = patched("client.is_supported = lambda: False")
    assert "Mantlet refused" in refusal(".env", program=program)
    assert refusal("README.md", program=program) == ""
    assert "missing.toml" in refusal("README.md", "--config=missing.toml", program=program)
    assert not (state_folder / "helpers").exists()


def test_a_folder_that_others_can_enter_is_refused(state_folder):
    (state_folder / "helpers").mkdir()
    (state_folder / "helpers").chmod(0o755)
    assert "not yours alone" in refusal("README.md")
    assert not list(state_folder.glob("helpers/*"))


@pytest.fixture
def listener(monkeypatch):
    folder, name = helper.place_of(None)
    os.mkdir(folder, 0o700)
    monkeypatch.chdir(folder)
    with socket.create_server(f"{name}.sock", family=socket.AF_UNIX) as listening:
        yield listening


def test_the_client_sends_nothing_to_another_user(listener):
    """The second user is pretended, since a test cannot count on being root."""
    another = "import os; uids = iter((os.getuid(), -1)); os.geteuid = lambda: next(uids)"
    assert "another user" in refusal("README.md", program=patched(another))
    with listener.accept()[0] as connection:
        assert connection.recv(1) == b""


async def test_the_helper_answers_only_its_user_and_ends_when_idle(listener, monkeypatch):
    address = listener.getsockname()

    async def ask():
        reader, writer = await asyncio.open_unix_connection(address)
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            writer.write(marshal.dumps(("cursor", b'{"hook_event_name": "stop"}', {})))
            writer.write_eof()
            return await reader.read()

    monkeypatch.setattr(server, "IDLE_SECONDS", 0.3)
    helping = server.Helper(listener, address, os.stat(address).st_ino)
    helping._last_used = float("inf")
    running = asyncio.create_task(helping.run(None))
    with monkeypatch.context() as patch:
        patch.setattr(helper, "os", type("os", (), {"geteuid": lambda: -1}))
        assert not await ask()
    assert marshal.loads(await ask()) == b"{}"
    await asyncio.wait_for(running, 30)


@pytest.mark.parametrize(
    ("word", "name", "expected"),
    [
        ("claude-code", "PreToolUse", '"permissionDecision": "deny"'),
        ("claude-code", "PostToolUse", '"updatedToolOutput": {"type": "text", "file": {"content"'),
        ("claude-code", "PostToolUseFailure", '"continue": false'),
        ("claude-code", "UserPromptSubmit", '{"systemMessage": '),
        ("codex", "PreToolUse", '"permissionDecision": "deny"'),
        ("codex", "PostToolUse", '"decision": "block"'),
        ("gemini", "BeforeTool", '"decision": "deny"'),
        ("gemini", "AfterTool", '"decision": "deny"'),
        ("cursor", "preToolUse", '"permission": "deny"'),
    ],
)
def test_a_fault_is_answered_in_the_clients_own_form(word, name, expected, state_folder):
    (state_folder / "helpers").touch()
    event = reading("a", name, tool_response={"type": "text", "file": {"content": TOKEN}})
    answer = subprocess.check_output([*MANTLET, "hook", word], input=event).decode()
    assert expected in answer
    assert f"{state_folder}/helpers" in answer
    assert "mantlet doctor" in answer
    assert TOKEN not in answer


def test_an_event_that_never_ends_is_denied():
    argv = [*patched("client.ANSWER_SECONDS = 0.1"), "hook", "codex"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as hook:
        assert b"no answer" in hook.stderr.read()
        assert hook.wait() == 2


def test_an_unknown_client_is_denied():
    done = subprocess.run([*MANTLET, "hook", "claude"], input=b"{}", capture_output=True)
    assert (done.returncode, b"claude-code" in done.stderr) == (2, True)
