import sys

import pytest

from mantlet.cli import main
from mantlet.config import load, sandbox
from mantlet.gateway.builtin.setup import project_guards
from mantlet.model import SetupError

CODE = '[servers.a]\nbuiltin = "code"\n'
COMMAND = '[servers.a]\ncommand = ["x"]\n'


@pytest.fixture
def write(tmp_path):
    def write(text):
        (tmp_path / "m.toml").write_text(text)
        return str(tmp_path / "m.toml")

    return write


@pytest.mark.parametrize(
    ("text", "key", "words"),
    [
        (CODE + 'sandbox = "gvizor"', "sandbox", 'Did you mean "gvisor"?'),
        (CODE + 'inputs = ["none"]', "inputs[0]", "is not a folder"),
        (CODE + 'python = "."', "python", "not a Python environment"),
        (CODE + 'python = "m.toml"', "python", "not a Python environment"),
        (CODE + 'python = "."\nsandbox = "wasm"', "python", "its own Python"),
        (CODE + "cpu_seconds = inf", "cpu_seconds", "finite"),
        (CODE + 'withhold_binary = "newer"', "withhold_binary", '"never"'),
        (CODE + "egress = []", "egress", "does not apply"),
        (CODE + 'tools.run_pyton.sandbox = "wasm"', "tools.run_pyton", '"run_python"?'),
        (CODE + 'tools."*".sandbox = "wasm"', 'tools."*".sandbox', "server's table"),
        (
            CODE + 'tools.run_python.args.code.guard = "name"',
            "tools.run_python.args.code",
            "project",
        ),
        (COMMAND + 'sandbox = "gvisor"', "sandbox", 'Use "namespace"'),
        (COMMAND + "memory_mb = 64", "memory_mb", "needs a sandbox"),
        (COMMAND + 'workers = 1\nsandbox = "namespace"', "workers", "does not apply"),
        (COMMAND + 'tools.t.sandbox = "namespace"', "tools.t.sandbox", "only a tool of the code"),
        ('[servers.a]\nbuiltin = "files"\nsandbox = "namespace"', "sandbox", "does not apply"),
        ('[servers.a]\nurl = "https://example.com"\ninputs = ["."]', "inputs", "does not apply"),
    ],
)
def test_a_mistake_names_its_line_and_key(write, text, key, words):
    with pytest.raises(SetupError) as caught:
        load(write(text))
    assert f"m.toml:3: servers.a.{key}: " in str(caught.value)
    assert words in str(caught.value)


@pytest.mark.parametrize("python", ["env", "env/bin/python"])
def test_paths_start_at_the_config_and_an_interpreter_stays_a_link(write, tmp_path, python):
    (tmp_path / "env/bin").mkdir(parents=True)
    (tmp_path / "env/bin/python").symlink_to(sys.executable)
    server = load(write(f'{CODE}inputs = ["env"]\npython = "{python}"')).settings.servers["a"]
    assert server.inputs == (str(tmp_path / "env"),)
    assert server.python == str(tmp_path / "env/bin/python")


SHELL_GUARD = 'tools.run_shell.args.command = { guard = "shell", allow = ["ls"] }\n'


@pytest.mark.parametrize(
    ("text", "tools"),
    [
        ("", []),
        ('roots = ["."]', ["run_python", "run_shell"]),
        (SHELL_GUARD + 'roots = ["."]', []),  # as released, where they open nothing
        (
            SHELL_GUARD + 'roots = ["."]\ntools.run_python.args.project_files.guard = "path"',
            ["run_python"],
        ),
    ],
)
def test_roots_open_project_files_for_reading(write, text, tools):
    guards = project_guards(load(write(CODE + text)).settings.servers["a"])
    assert {tool: (guard.access, guard.optional) for tool, guard in guards.items()} == (
        dict.fromkeys(tools, ("read", True))
    )


def test_a_command_takes_the_shared_keys(write, tmp_path):
    keys = 'sandbox = "namespace"\ninputs = ["."]\nmemory_mb = 9\nprocesses = 9\ncpu_cores = 1\n'
    server = load(write(f"{COMMAND}{keys}disk_mb = 9\nrequire_limits = true")).settings.servers["a"]
    assert server.inputs == (str(tmp_path),)
    assert len(sandbox.given_limits(server)) == 4


def test_check_shows_the_tier_of_each_tool(write, capsys):
    text = CODE + 'sandbox = "wasm"\nmemory_mb = 64\ntools.run_python.sandbox = "gvisor"'
    assert main(["check", "-c", write(text)]) == 0
    out = capsys.readouterr().out
    assert "gvisor for run_python, wasm for run_shell, wasm for run_data_transform" in out
    assert "memory_mb=64" in out
    assert "warning: wasm runs only Python" in out
