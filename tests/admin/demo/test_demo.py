import asyncio
import os
import re
import signal
import subprocess
import sys

import pytest

from mantlet.admin.demo import folder as demo_folder
from mantlet.cli import main
from tests.support.programs import MANTLET, path_for_anyone, require

pytestmark = pytest.mark.slow

VERDICTS = r"(?m)^   (allowed|refused|held|tokenized|contained|failed|skipped) "
WITHOUT_CODE = [*["allowed", "refused"] * 3, "tokenized", "allowed", "allowed", "held"]
WITHOUT_CODE += ["allowed", "refused", "refused"]  # at the hook


@pytest.fixture
def home(tmp_path_factory):
    """A home and temporary folder, which must still be empty afterwards."""
    folder = tmp_path_factory.mktemp("home")
    yield {"HOME": str(folder), "TMPDIR": str(folder), "PATH": os.environ["PATH"]}
    assert list(folder.iterdir()) == []


def demo(env, *words, command=MANTLET, **options):
    return subprocess.run(
        [*command, "demo", *words], env=env, capture_output=True, text=True, **options
    )


def test_tour_behind_a_proxy_in_ascii_leaves_nothing(home):
    require("bwrap")
    proxies = dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"), "unusable://")
    done = demo(home | proxies | {"PYTHONIOENCODING": "ascii", "LC_ALL": "C"})
    assert (done.returncode, done.stderr) == (0, "")
    assert re.findall(VERDICTS, done.stdout) == [*WITHOUT_CODE, "allowed", "contained"]
    for evidence in ("policy.record", "path.outside_root", "sql.statement", "flow.needs_approval"):
        assert f"why: {evidence}" in done.stdout
    assert re.search(r"(?s)Bash.*why: path.credential\n.*why: agent.own_command\n", done.stdout)
    assert "<REDACTED_EMAIL_" in done.stdout
    assert "The audit log verifies" in done.stdout
    assert done.stdout.endswith("mantlet init\n")
    assert "\x1b" not in done.stdout


def test_without_a_sandbox_no_code_runs_and_keep_leaves_a_log(home, tmp_path, capsys):
    done = demo(home | {"PATH": str(tmp_path)}, "--keep", "my tour", cwd=tmp_path)
    assert done.returncode == 0
    assert re.findall(VERDICTS, done.stdout) == [*WITHOUT_CODE, "skipped"]
    assert "bubblewrap" in done.stdout
    assert "servers.code" not in (tmp_path / "my tour/mantlet.toml").read_text()
    assert "mantlet console -c 'my tour/mantlet.toml'" in done.stdout
    assert main(["audit", "verify", "-c", str(tmp_path / "my tour/mantlet.toml")]) == 0
    assert "Intact" in capsys.readouterr().out


def test_a_gateway_that_lets_attacks_through_fails_the_tour(monkeypatch, capsys):
    def furnish(folder, _tier):
        demo_folder.furnish(folder, None)
        config = folder / "mantlet.toml"
        config.write_text('mode = "report"\n' + config.read_text())

    monkeypatch.setattr("mantlet.cli.demo.furnish", furnish)
    monkeypatch.setattr("mantlet.cli.common.lifecycle.run_until_stopped", asyncio.run)
    monkeypatch.setattr("logging.Logger.setLevel", lambda *_: None)
    assert main(["demo"]) == 1
    shown = capsys.readouterr().out
    assert "Salary bands" in shown
    assert "WRONG: it should be refused, with policy.record" in shown
    assert "WRONG: it should be refused, with path.credential" in shown
    assert "mantlet init" not in shown


def test_ctrl_c_leaves_nothing(home):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}

    def as_in_a_terminal():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen([*MANTLET, "demo"], env=home, preexec_fn=as_in_a_terminal, **pipes) as it:
        it.stdout.readline()
        it.send_signal(signal.SIGINT)
        _, errors = it.communicate()
    assert (it.returncode, errors) == (130, b"")


def test_as_an_ordinary_user():
    require("bwrap")
    env = {"PATH": os.environ["PATH"], "HOME": "/nonexistent", "PYTHONPATH": path_for_anyone()}
    nobody = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}
    python = "/usr/bin/python3" if nobody else sys.executable
    done = demo(env, command=[python, "-m", "mantlet"], cwd="/", **nobody)
    assert (done.returncode, done.stderr) == (0, "")
    assert re.findall(VERDICTS, done.stdout)[-1] == "contained"


def test_keep_never_writes_among_other_files(home, tmp_path):
    (tmp_path / "mantlet.toml").write_text("mine")
    done = demo(home, "--keep", str(tmp_path))
    assert done.returncode == 2
    assert "is not empty" in done.stderr
    assert [it.read_text() for it in tmp_path.iterdir()] == ["mine"]
