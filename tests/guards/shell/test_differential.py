"""The guard and the reader against the real programs, with harmless commands."""

import os
import random
import re
import shutil
import subprocess

import pytest

from mantlet import Refused
from mantlet.guards import ShellGuard
from mantlet.guards.shell import programs
from mantlet.guards.shell.arguments import ArgumentChecks
from mantlet.guards.shell.reader import UNKNOWN, read
from mantlet.guards.shell.scripts import SCRIPTS

pytestmark = pytest.mark.slow

ROUNDS = int(os.environ.get("MANTLET_SHELL_ROUNDS", "1"))
STAND_IN = """#!/bin/sh
printf '%s\\0' "${0##*/}" "$(pwd -P)" "$@" > "$LOG/$$"
[ "${0##*/}" != fails ]
"""
NAMES = ["one", "two", "fails", "one", "'one'", 'o"n"e', "\\two", "unlisted"]
PLAIN = [
    *("a", "b", "-n", "2", "é", "'a b'", '"a b"', "''", "\\ ", "\\;", "\\\\", "'\\'", '"\\a\\$"'),
    *("*", "*.txt", "?", "[ab]", "[!a]", "d*/", "'*'", ".h*", "@{1}", "{}", "=", ":", "]", "#"),
    *('"a$"', "'\n'", '"\n"', "..", "!", "^"),
    *("$v", '"$v"', "${v}", '"${w}"', "$w", "{a,b}", "{1..2}", '"$(pwd)"', "$(echo a b)", "$HOME"),
]
ODD = [*"{},$~\\'\"`()[&<>\r\f\u00a0", "\\\n", "$A", "$(unlisted)", "$'a'", "time", "unlisted"]
REDIRECTIONS = [">o", "> o", "2>&1", "2>/dev/null", "<a", ">>o", "&>o", ">&2", "0<a", ">|o"]
VALUES = ["a", "'a b'", "' a'", "''", "'*.txt'", "\\[ab]", '"$v"b', "~", "a:~", "{a,b}", "dir"]
DOCUMENTS = ["<<'E'\n$(unlisted)\\\nE", "<<E\n$v \\$(unlisted)\n E\nE", "<<-E\n\tunlisted\n\tE"]
FORMS = [
    *("( @ )", "{ @; }", "{ @; } >o", "! { @; }", "if @; then @; fi", "v=b; @", "export LANG=C; @"),
    *("if @; then @; elif @; then @; else @; fi", "for v in a 'a b'; do @; done"),
    *("for w in *.txt; do @; done", "for v in dir a; do @ && break; @; done", 'echo "$( @ )"'),
]
# What only the reader follows. `once` succeeds the first time, so that each loop ends.
MORE_FORMS = [
    *("while once; do @; done", "case $v in a|b) @;; *) @;& c) @;; esac", "f() { @; }; f a b"),
    *('f() { local v=$1; one "$@" $v; @; }; f c; @', "[[ -n $v ]] && @", "one `two $v` <( @ )"),
    *("eval 'v=c; one $v'; @", "v=c bash -c 'one $v $w \"$1\"' _ d; @", "env w=c one $w; @"),
    *("((v = 1)); @", ": ${u:=c}; one $u ${v:-c} ${v%a}", "read v <<<c; @", "v+=c; @", "time one"),
    *(
        "{ @; } & wait",
        "one $'a\\x62\\n' $((1 + 2))",
        "v=(c d); @",
        "echo 'one c' | bash",
        "unset v; @",
    ),
    *("( cd missing || exit; @ )", "one <<E\n$( @ )\nE\n:", "IFS=a; @", "echo c | xargs one"),
    *("( trap 'one $v' EXIT; v=c )", "declare -u v=c; @", "command cd dir; @", "set -- c; one $1"),
]
BLANKS = [" "] * 8 + ["\t", "  ", " \\\n", "\\\n "]
JOINERS = [";", " ; ", "\n", " && ", "||", " | ", "|\n", "|&", " # unlisted\n", "&&\n"]


def need(name):
    return shutil.which(name) or pytest.skip(f"needs {name}")


def run(*command, **options):
    options = {"stdin": subprocess.DEVNULL, "capture_output": True, "timeout": 30} | options
    return subprocess.run(command, check=False, **options)


def generate(rng, forms=FORMS, odd=ODD, folders=("..", ".")):
    def word():
        if rng.random() < 0.15:
            return rng.choice(REDIRECTIONS)
        count = rng.choice([1, 1, 2, 3])
        return "".join(rng.choice(odd if rng.random() < 0.05 else PLAIN) for _ in range(count))

    def command(depth):
        chance = rng.random()
        if chance < 0.1:
            return "cd " + rng.choice(["dir", "missing", "link", *folders])
        if chance < 0.2:
            return rng.choice("vw") + "=" + rng.choice(VALUES)
        if chance < 0.25:
            return "{ one " + rng.choice(DOCUMENTS) + "\n}"
        if chance < 0.6 and depth:
            return re.sub(r"(?<!\$)@", lambda _: command(depth - 1), rng.choice(forms))
        words = [rng.choice(BLANKS) + word() for _ in range(rng.randrange(3))]
        return rng.choice(NAMES) + "".join(words)

    rest = "".join(rng.choice(JOINERS) + command(1) for _ in range(rng.randrange(3)))
    return "v=a w=b; " + command(2) + rest


def set_up(base):
    """The root, the log of what has started, and an environment with only stand-ins on its PATH."""
    root, stand_ins, log = base / "top/root", base / "bin", base / "log"
    stand_ins.mkdir()
    log.mkdir()
    for name in ("one", "two", "fails", "unlisted"):
        (stand_ins / name).write_text(STAND_IN)
        (stand_ins / name).chmod(0o755)
    env = {"PATH": str(stand_ins), "LOG": str(log), "HOME": str(root), "LC_ALL": "C", "A": "x"}
    return root, log, env


def started(log):
    for entry in log.iterdir():
        yield tuple(os.fsdecode(entry.read_bytes()).split("\0")[:-1])
        entry.unlink()


def lay_out(root):
    shutil.rmtree(root, ignore_errors=True)
    (root / "dir/in").mkdir(parents=True)
    (root / "link").symlink_to("dir/in")
    for name in ("a", "b", "a.txt", "a b.txt", ".hidden", "dir/a", "dir/c.txt"):
        (root / name).touch()
    return set(root.rglob("*"))


@pytest.mark.parametrize("shell", ["bash", "dash"])
def test_the_shell_starts_only_what_the_guard_saw(shell, tmp_path, monkeypatch):
    program, (root, log, env) = need(shell), set_up(tmp_path.resolve())
    monkeypatch.setenv("HOME", str(root))
    before, seen = lay_out(root), set()

    # Operands go unjudged here, so that only redirections account for the files that appear.
    def record(checks, arguments):
        name = [it.name for it in checks.files.resources if it.kind == "program"][-1]
        seen.add((name, os.path.realpath(checks.cwd), *(it.text for it in arguments)))

    monkeypatch.setattr(ArgumentChecks, "without_rules", record)
    guard = ShellGuard(["one", "two", "fails", "echo", "pwd", "break"], roots=root)
    rng, count = random.Random(shell), 0
    for _ in range(800 * ROUNDS):
        command = generate(rng)
        seen.clear()
        try:
            resources = guard.check(command)
        except Refused:
            continue
        if shell == "dash" and "&>" in command:
            continue  # dash would leave a job running behind the test
        run(program, "-c", command, cwd=root, env=env)
        for call in started(log):
            assert call in seen, command
            count += 1
        for created in set(root.rglob("*")) - before:
            assert str(created) in {it.name for it in resources if it.action == "write"}, command
            created.unlink()
    assert count > 300


def test_bash_starts_and_writes_only_what_the_reader_says(tmp_path):
    root, log, env = set_up(tmp_path.resolve())
    for name in ("bash", "env", "xargs"):
        (tmp_path / "bin" / name).symlink_to(need(name))
    (tmp_path / "bin/once").write_text('#!/bin/sh\n[ ! -e "$LOG.once" ] && : >"$LOG.once"\n')
    (tmp_path / "bin/once").chmod(0o755)
    before, rng, exact = lay_out(root), random.Random(0), 0
    odd = [piece for piece in ODD if piece not in "<>&"]  # files are made only by REDIRECTIONS
    for _ in range(300 * ROUNDS):
        text = generate(rng, FORMS + MORE_FORMS * 2, odd, folders=("~", "dir/.."))
        try:
            commands = read(text, str(root), str(root)).commands
        except Refused:
            continue
        (tmp_path / "log.once").unlink(missing_ok=True)
        run(need("bash"), "-c", text, cwd=root, env=env)
        for name, cwd, *words in started(log):
            found = [command for command in commands if covers(command, name, cwd, words)]
            assert found, (text, name, cwd, words)
            exact += any((command.program, [*command.words]) == (name, words) for command in found)
        written = [e.target for command in commands for e in command.effects if e.action == "write"]
        for created in set(root.rglob("*")) - before:
            assert None in written or str(created) in map(os.path.realpath, written), text
            created.unlink()
    assert exact > 300


def covers(command, name, cwd, words):
    """A part that cannot be told stands for any text, and so does a word with a pattern."""
    if not command.program:
        return command.is_opaque
    pieces = [UNKNOWN if re.search(r"[*?[]", word) else word for word in command.words]
    loose = ".*".join(map(re.escape, "".join(pieces).split(UNKNOWN)))
    fits = re.fullmatch(loose, "".join(words), re.DOTALL) if ".*" in loose else pieces == words
    return fits and command.program == name and os.path.realpath(command.cwd or cwd) == cwd


def test_sed_finds_nothing_to_run_or_open_in_an_accepted_script(tmp_path):
    """With --sandbox, GNU sed rejects e, r and w while it parses. It is given no input."""
    sed = need("sed")
    if b"sandbox mode" not in run(sed, "--sandbox", "w o", cwd=tmp_path).stderr:
        pytest.skip("needs GNU sed")
    parts = [*"/////[[]]\\;;\n{}:^ !pewaiby1", "s/", "s/", "s:", "w o", "[:alpha:]", "[.", "s/a/"]
    rng, accepted = random.Random(0), set()
    while len(accepted) < 400 * ROUNDS:
        script = "".join(rng.choices(parts, k=rng.randrange(2, 12)))
        if re.search("[ew]", script) and SCRIPTS["sed"][0](script):
            accepted.add(script)
    for script in sorted(accepted):
        answer = run(sed, "--sandbox", "-n", "-e", script, cwd=tmp_path)
        assert b"sandbox mode" not in answer.stderr, script


WANTS_VALUE = re.compile(
    rb"requires (an? )?(argument|value)|missing argument|takes (one|two) param"
    rb"|value is required|invalid argument `-\w+' to",
    re.IGNORECASE,
)
TABLES = [
    name
    for name, rules in programs.all_rules().items()
    if rules.style not in ("text", "builtin") and name not in ("gfind", "ggrep", "gsed", "gsort")
]
NOT_ON_EVERY_SYSTEM = {"rg", "tree", "jq", "column", "file", "rev"}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    env = {"PATH": os.environ["PATH"], "HOME": str(folder), "LC_ALL": "C"}
    git = [need("git"), "-c", "user.name=tester", "-c", "user.email=tester@example.com"]
    for step in ("init", "add f", "commit -m first", "stash"):
        (folder / "f").write_text(step)
        assert run(*git, *step.split(), cwd=folder, env=env).returncode == 0
    return {"cwd": folder, "env": env}


@pytest.mark.parametrize(
    "name", [it for it in TABLES if it not in NOT_ON_EVERY_SYSTEM or shutil.which(it)]
)
def test_the_tables_agree_with_the_programs_on_which_options_take_a_value(name, repository):
    """A mistake here would shift every later word, and so hide an option or a file."""
    rules, (program, *subcommand) = programs.rules_for(name), name.split()
    if b"GNU" not in run(need("ls"), "--version").stdout:
        pytest.skip("needs GNU coreutils")
    bare = {it for it in rules.flags | rules.attached if not it.endswith("=")}
    valued = {it for it in rules.values if it not in bare and f"{it}=" not in rules.attached}
    # These take the next word if there is one, and have a default otherwise.
    valued -= {"--contains", "--merged", "--no-contains", "--no-merged", "--points-at"}
    bare -= {"-f"} if name == "tail" else set()  # it would never return
    wrong = []
    for option in sorted(bare | valued):
        answer = run(need(program), *subcommand, option, **repository)
        refused = WANTS_VALUE.search(answer.stderr) if option in bare else answer.returncode
        if bool(refused) != (option in valued):
            wrong.append(option)
    assert wrong == []


@pytest.mark.parametrize("name", [it for it in TABLES if it.startswith("git ")])
def test_git_reads_no_accepted_operand_as_an_option(name, repository):
    folder = repository["cwd"]
    guard = ShellGuard(["git"], roots=folder)
    for rest in (["--output=o"], ["--", "--output=o"], ["--", "--output=o", "f", "f"], ["new"]):
        try:
            guard.check([*name.split(), *rest])
        except Refused:
            continue
        before = set(folder.rglob("*"))
        run(*name.split(), *rest, **repository)
        assert set(folder.rglob("*")) == before, rest
