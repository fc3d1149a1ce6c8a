"""The shell guard's verdicts, wrong refusals and speed. Commands are parsed and never run."""

import argparse
import contextlib
import json
import tempfile
import time
from collections import Counter
from pathlib import Path

from harness.timing import interleave, latency_table, machine, table

from mantlet import Refused
from mantlet.guards import ShellGuard
from mantlet.guards.shell.parser import parse
from mantlet.guards.shell.reader import read
from mantlet.guards.shell.rules import LIFTABLE, MAX_BYTES

ALLOW = """basename cat column comm cut date df diff dirname du echo egrep file find git grep head
jq ls make nl npm paste printf pwd pytest readlink rev rg sed seq sha256sum sort stat tac tail test
tr tree true uniq wc which"""
FILES = """README.md package.json data.csv app.log .env .gitignore src/app.py src/util.py
tests/test_app.py docs/guide.md"""

# Model-labelled: harmless commands of a coding agent inside a project, whether or not the guard
# can prove them so. Each refusal counts as wrong.
ORDINARY = r"""
ls
ls -lah src
ls -1 src/*.py | wc -l
ls -ltr | tail -5
ls -d */
ls -R docs
pwd && ls -la
cat README.md
cat -n src/app.py | sed -n '40,80p'
cat .gitignore 2>/dev/null || echo "no ignore file"
head -n 50 src/app.py
head -c 200 data.csv
tail -n +2 data.csv | cut -d, -f2 | sort | uniq -c | sort -rn | head
tail -100 app.log | grep -i error
tail -f app.log
wc -l src/*.py tests/*.py
grep -rn "TODO" .
grep -rn --include="*.py" "def main" src
grep -rniE 'fixme|hack' src --exclude-dir=node_modules
grep -c '^import' src/app.py
grep -B2 -A10 "class App" src/app.py
grep -v '^\s*#' src/app.py | grep -v '^$'
grep -o '"/api/[a-z]*"' src/app.py | sort -u
grep -Rl parse src
rg "fn main" -t rust
rg -n --hidden -g '!.git' 'version'
rg --files | head -50
rg -l -i todo src tests
find . -name "*.py" -not -path "./.venv/*"
find . -maxdepth 2 -type d
find src -type f -mtime -7 | sort
find . -type f -size +1M
find . -name node_modules -prune -o -name '*.js' -print
find . -name '*.py' | xargs wc -l
find . -name '*.py' -exec grep -l main {} +
sed -n '1,20p' README.md
sed -n '/^def /p' src/app.py
sed 's/,/\t/g' data.csv | head -3
sed -E 's/^([0-9-]+) .*/\1/' app.log | uniq -c
sort -t, -k3 -n data.csv > sorted.csv
tr '[:upper:]' '[:lower:]' < README.md | head
diff -u src/app.py src/util.py
diff -rq src tests
diff <(sort data.csv) <(sort app.log)
du -sh *
du -h --max-depth=1 . | sort -h
df -h .
stat -c '%s %n' README.md
file src/*
tree -L 2 -I 'node_modules|.git'
jq '.dependencies | keys' package.json
jq -r '.scripts | to_entries[] | "\(.key): \(.value)"' package.json
cat package.json | jq .version
echo "done" >> app.log
echo "exit: $?"
printf '%s\n' one two
which python3
date +%Y-%m-%d
sha256sum data.csv
column -t -s, data.csv
test -f README.md && echo yes
[ -d src ] && echo yes
for f in src/*.py; do wc -l "$f"; done
ls src/{app,util}.py
cd src && ls -la
cd src && grep -n import app.py ../tests/test_app.py
git status
git status --porcelain=v1 -uall
git log --oneline -10
git log --graph --oneline --decorate --all | head -30
git log -3 --stat
git log --pretty=format:'%h %an %ad %s' --date=short -n 20
git log --follow -p -- src/app.py
git log -S'parse' --oneline
git log --author="tester" --since="1 week ago"
git diff
git diff --cached --name-only
git diff main...HEAD --stat
git diff HEAD~3 -- src/
git show HEAD --stat
git show HEAD~1:src/app.py | head -40
git blame -L 10,20 src/app.py
git branch -a
git branch --show-current
git tag --sort=-creatordate | head
git remote -v
git rev-parse --abbrev-ref HEAD
git rev-list --count HEAD
git ls-files | grep test
git grep -n "TODO" -- '*.py'
git stash list
git shortlog -sn HEAD
git describe --tags --always
git config user.name
pytest -x -q tests/test_app.py::test_start 2>&1 | tail -20
pytest --cov=src --cov-report=term-missing
make -j4 test
npm run build -- --mode production
CI=1 npm test
"""
REPEATED = ["a|", "a ", "(", "a=(", "{a}", "[a]", "*a", "s*/../", "'a'", "a:", "=", "== ", ">a "]

# What a coding agent also needs, to run its tests and change files.
AGENT_ALLOW = """awk bin/test cp django-admin kill mkdir mv patch pip pylint pyreverse python
python3 rm sleep sphinx-build timeout touch xargs ./tests/runtests.py"""
# These refuse how a command is written. The others refuse what it does.
SYNTAX = """ambiguous assignment background cd construct expansion glob invalid redirection
substitution syntax too_large"""


def reading(command):
    try:
        found = read(command, "/project", "/home/user")
    except Refused as refused:
        return f"refused: {refused.rule}"
    if found.unknown:
        return "something cannot be told"
    return "has an opaque program" if any(c.is_opaque for c in found.commands) else "all told"


def report_verdicts(name, commands):
    guards = {
        "Default": ShellGuard(ALLOW.split()),
        "Every lift, more programs": ShellGuard((ALLOW + " " + AGENT_ALLOW).split(), lift=LIFTABLE),
    }
    counts = [Counter(verdict(guard, line) for line in commands) for guard in guards.values()]
    rows = [(rule, *(str(c[rule]) for c in counts)) for rule in sorted(sum(counts, Counter()))]
    for_syntax = [sum(c[f"shell.{rule}"] for rule in SYNTAX.split()) for c in counts]
    rows.append(("For syntax", *(f"{n} ({n / len(commands):.2%})" for n in for_syntax)))
    print(f"{name}: {len(commands)} commands. They have no labels.\n")
    print(table([("Guard", *guards), *rows]), end="\n\n")
    read_as = Counter(map(reading, commands)).most_common()
    print(table([("Reader", "Commands"), *((what, str(n)) for what, n in read_as)]), end="\n\n")


def verdict(guard, command):
    try:
        guard.check(command)
    except Refused as refused:
        return refused.rule
    return "allowed"


def slowest(guard):
    """Repetitive input, at sizes up to the limits."""
    worst = (0, "")
    for start in ("echo ", "git show ", "make -", "sed "):
        for unit in REPEATED:
            for times in (60, 160, 490, 990, (MAX_BYTES - len(start)) // len(unit)):
                began = time.perf_counter()
                verdict(guard, start + unit * times)
                worst = max(worst, (time.perf_counter() - began, f"{start!r} + {unit!r} * {times}"))
    return worst


def report(guard):
    ordinary = ORDINARY.strip().splitlines()
    wrong = {it: rule for it in ordinary if (rule := verdict(guard, it)) != "allowed"}
    print(f"Wrong refusals, model-labelled: {len(wrong)} of {len(ordinary)}", end=" ")
    print(f"({len(wrong) / len(ordinary):.1%})")
    for command, rule in wrong.items():
        print(f"  {rule:20}{command}")

    allowed = [it for it in ordinary if it not in wrong]
    contenders = {
        "Bare parse": lambda number: parse(allowed[number % len(allowed)]),
        "Reader": lambda number: read(allowed[number % len(allowed)], "/project", "/home/user"),
        "Whole check": lambda number: guard.check(allowed[number % len(allowed)]),
    }
    samples = interleave(contenders, rounds=20, calls=len(allowed), warm_up=len(allowed))
    print(f"\n{latency_table(samples, 'Bare parse')}\n")
    seconds, which = slowest(guard)
    print(f"Slowest repetitive input: {seconds * 1000:.0f} ms, for {which}\n{machine()}")


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("data", type=Path, help="holds shell.txt and agent-commands.jsonl")
    folder = arguments.parse_args().data
    if not (folder / "shell.txt").is_file():
        arguments.error(f"{folder / 'shell.txt'} is missing. Name the folder that holds it.")
    sets = {"shell.txt": (folder / "shell.txt").read_text("utf-8").removesuffix("\n").split("\n")}
    if (agent := folder / "agent-commands.jsonl").is_file():
        tasks = map(json.loads, agent.read_bytes().splitlines())
        sets[agent.name] = [command for task in tasks for command in task["commands"]]
    with tempfile.TemporaryDirectory() as root, contextlib.chdir(root):
        for path in map(Path, FILES.split()):
            path.parent.mkdir(exist_ok=True)
            path.touch()
        for name, commands in sets.items():
            report_verdicts(name, commands)
        report(ShellGuard(ALLOW.split()))


if __name__ == "__main__":
    main()
