"""Examples, suggestions and completion."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig

import pytest

from mantlet.cli import COMMANDS, main, parser_for

ROOT = parser_for(list(COMMANDS))


def tree(parser):
    return [parser, *(it for command in parser.commands.values() for it in tree(command))]


@pytest.mark.parametrize("parser", tree(ROOT), ids=lambda it: it.prog)
def test_every_help_has_examples_that_parse(parser):
    lines = parser.format_help().partition("examples:\n")[2].partition("\n\n")[0]
    examples = re.findall(r"^  (mantlet .*?)(?: >.*|  .*)?$", lines, re.MULTILINE)
    assert examples
    for example in examples:
        assert example.startswith(parser.prog)
        assert ROOT.parse_args([it for it in shlex.split(example)[1:] if it != "--help"]).run
    assert all(it.help for it in parser.arguments if not isinstance(it.choices, dict))


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ("docter", "Did you mean doctor?"),
        ("version", "Did you mean --version?"),
        ("xyzzy", "Use one of: demo, init,"),
        ("audit", "Use one of: log, export,"),
        ("audit verfy", "Did you mean verify?"),
        ("audit log --jsno", "Did you mean --json?"),
        ("audit log -json", "Did you mean --json?"),
        ("audit log --outcome denny", "Did you mean deny?"),
        ("audit log -n5 --since soon", "give a time"),
        ("audit -c m.toml log", "-c goes after the action"),
        ("check --confg m.toml", "Did you mean --config?"),
        ("run --sandbx -- server --verbose", "Did you mean --sandbox?"),
        ("run --heder=hidden", "flag --heder. Did you mean --header?"),
        ("scan tools.json --jsno", "Did you mean --json?"),
        ("demo stray", "mantlet demo: error: unrecognized arguments: stray"),
        ("completion bsh", "Did you mean bash?"),
    ],
)
def test_a_mistyped_line_gets_a_suggestion(typed, said, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(typed.split())
    out, err = capsys.readouterr()
    assert (out, said in err, "hidden" in err) == ("", True, False), err


@pytest.mark.parametrize(
    ("shell", "word"),
    [("zsh", "compdef"), ("fish", "--command mantlet"), ("powershell", "-CommandName mantlet")],
)
def test_each_shell_gets_its_script(shell, word, capsys):
    assert main(["completion", shell]) == 0
    assert word in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_bash_completes_commands_flags_choices_and_files(tmp_path):
    (tmp_path / "gate.toml").touch()
    (tmp_path / "garden").mkdir()
    expected = {
        "mantlet doc": "doctor",
        "mantlet audit verify --chec": "--checkpoint",
        "mantlet audit log --outcome ho": "hold",
        "mantlet check -c gat": "gate.toml",
        "mantlet run --root ga": "garden/",
    }
    script = """eval "$(mantlet completion bash)"
    [[ $(complete -p mantlet) =~ -F\\ ([^ ]+) ]] && function=${BASH_REMATCH[1]}
    for COMP_LINE; do
        COMP_POINT=${#COMP_LINE} COMP_TYPE=9
        $function mantlet && echo ${COMPREPLY[@]}
    done"""
    done = subprocess.run(
        ["bash", "--norc", "-c", script, "bash", *expected],
        env={
            "PATH": sysconfig.get_path("scripts") + os.pathsep + os.defpath,
            "HOME": str(tmp_path),
        },
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.stdout.splitlines() == list(expected.values()), done.stderr


@pytest.mark.slow
def test_run_imports_nothing_else_of_the_command_line():
    code = "import sys, mantlet.cli as c; c.parser_for(['run']); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    ours = {it for it in loaded if re.match(r"mantlet\.cli\.|argcomplete|.*\.json_schema$", it)}
    common = {f"mantlet.cli.common{name}" for name in ("", ".lifecycle", ".parser")}
    assert ours == {"mantlet.cli.run", *common}
