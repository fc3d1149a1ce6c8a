from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mantlet import Refused, Resource
from mantlet.config.servers import ServerSettings
from mantlet.guards import ShellGuard
from mantlet.guards.shell import rules

ORDINARY = r"""
ls | grep py
ls -la && pwd || echo none; wc -l f
ls -l src 2>&1 | head -20
cat f 2>/dev/null >&2
ls &>/dev/null
>out ls src
ls >out src
sort <f >>out
echo 'it'\''s' "a \"b\" \$c" a\ b a#b # a comment; with $(all) this
echo ../x /etc/passwd '$HOME' '~' {} a=b ! é
grep "end$" f
grep -E "a$|b\.c$" f
grep end$ f
grep -rn 'a|b' src
grep '/api/' f
grep -A3 -e /a/ --include=*.md -r . --color=auto
grep -- -x f
rg -n -g '*.py' /api/ src
find . -name '*.py'
find src \( -name '*.py' -o -path '/x/*' \) ! -newer f -mtime -1 -print0
find . -name -delete
sed -n '10,20p' f
sed -e 's/[^/]*$//' -e '/^w e/d;s|a|w|g' f
sed -n '/a/,/b/{s:x:y:;p};$='
cut -d/ -f1 f | sort -t, -k2,2nr | uniq -c | tr -d '\n'
cut -d\  -f1 f
jq -r --arg a /x '.env | .["import"]' f
printf '%s 100%%\n' -v
diff -ru src sub
cat - /dev/null
test -f f && date +%F
tree -L 2 src
git log --oneline -5
git log --format='%h %s' --since '2 weeks ago' origin/main..HEAD
git diff a..b -- f
git diff HEAD~1 HEAD^ HEAD@{1}..HEAD@{2}
git log @{u}.. -- '*.py' ':!docs'
git show HEAD:src/m.py
git -C sub status -sb
git --no-pager branch -avv
git branch --list 'fix/*'
git stash list
git remote -v
git --version
cd sub && ls
cd sub && cat ../f
cd sub; ls
cd sub && cd deep && cat ../../f
ls *.py s*/*.txt [ab].p? */m.py nothing*
cat odd/*
cat *.py > all.py
pytest -q -k 'a and not b' src/m.py::test_a --maxfail=2
make -j4 test URL=https://example.com/a
ls src/{m,n}.py {1..3} "$(pwd)" $PWD/src
name=a.py; cat $name "${name}"
LANG=C CI=1 make; export TZ=Europe/Paris
(cd sub && cat ../f) && { ls; ! ls; } >out
if [ -f f ]; then cat f; elif test -d src; then ls; else echo none; fi
for name in *.py src/m.py; do wc -l "$name"; done
for folder in src sub; do (cd $folder && ls); done
make; echo "status $? at $(git rev-parse HEAD)"
cat <<<text; >empty
cd sub | ls
"""

REFUSED = {
    "shell.substitution": [
        *("ls $(ls)", "ls `pwd`", 'ls "a$(ls)"', "cat <(ls)", "ls >(cat)", "echo $(ls)"),
        *('a="$(ls)"; echo $a', "cat <<E\n$(ls)\nE", '"$(ls)"', 'cd "$(ls)"', 'ls >"$(ls)"'),
    ],
    "shell.expansion": [
        *(
            "ls $A",
            'ls "${A}"',
            "ls $((1))",
            "ls $[1]",
            "ls $'a'",
            'ls $"a"',
            "ls ${a:-b}",
            "ls $?",
        ),
        *("ls {a}b,c}", r"ls {a}..','\ {}", "ls a=~", "ls a=b:~/c", "ls ~root", "ls $=a", "((1))"),
        *("a=f; ls $a{b,c}", 'echo "$A"', "cat <<E\n$A\nE", "(a=f); cat $a", "a=f | ls; cat $a"),
        *(
            "ls && a=f; cat $a",
            "RANDOM=f; cat $RANDOM",
            "for a in $A; do ls; done",
            "for a; do ls; done",
        ),
    ],
    "shell.assignment": [
        *(
            "PATH=. ls",
            "IFS=/",
            "ls; PATH+=:. ls",
            ">f LD_PRELOAD=a ls",
            "export GIT_DIR=a",
            "a=(b)",
        ),
        *(
            "export",
            "export a",
            "a[1]=b",
            "a=b >f",
            "for HOME in a; do ls; done",
            "CDPATH=..; cd a",
        ),
    ],
    "shell.background": ["ls &", "ls & ls"],
    "shell.construct": [
        *("f() { ls; }", "time ls", "ls | time ls", "[[ -f f ]]", "coproc ls"),
        *("while ls; do ls; done", "case a in a) ls;; esac"),
    ],
    "shell.redirection": [
        *("cat <>f", "ls >&f", "ls 3>f", "ls 1<f", "ls 2>&-", "a=' f'; ls >$a", "ls >{a,b}"),
        *("ls {a}>f", "ls &>f src", "ls >/dev/tcp/127.0.0.1/1", "ls >/dev/stdin"),
    ],
    "shell.syntax": [
        *("ls 'a", 'ls "a', "ls \\", "ls |", "| ls", "ls;;", "ls >", " ", "# a", "ls !(a)"),
    ],
    "shell.ambiguous": [
        *("l\\\ns", "ls\u00a0a", "ls a\u2028b", "ls 2\\\n>f", 'ls "$\\\nA"'),
        *("cat <<E\nE\\\n\nls", "echo \"$(cat <<'E'\n)\nE\n)\""),
    ],
    "shell.invalid": ["", "ls\r", "ls\fa", "ls\0", "ls \ud800", [], ["ls", 1], ["ls", "\0"], None],
    "shell.program": [
        *("rm f", "ls | rm", "ls\nrm", "ls a#b; rm", "ls | ls | ls\nrm >f", "ls # a\\\nrm"),
        *("./ls", "/bin/ls", "LS", "l?", ["rm"], ["ls -l"], ["cd", "sub"]),
    ],
    "shell.launcher": [
        "env ls",
        "awk 1 f",
        "python3.12 a.py",
        "ls | xargs",
        "eval a",
        "A=1 ls",
        "PAGER=a; git log",
        "export PYTHONPATH=.",
        "TZ=/etc/passwd date",
        "LANG=$A ls",
    ],
    "shell.subcommand": [
        *("git push", "git", "git stash", "git stash pop", "git remote add a b", "git config a"),
        *("git reflog expire", "git 'stash list'", "git worktree add a"),
    ],
    "shell.option": [
        *(r"find . -exec ls \;", "find . -delete", "find . -fprint o", "find -L .", "find -follow"),
        *("find -files0-from f", "git -c a=b log", "git log --output=o", "git diff --ext-diff"),
        *("git diff --out=o", "git --git-dir=x log", "git grep -Ols a", "git log --help"),
        *("git branch -D a", "git stash list -- --output=o", "sort -o o f", "sort -ruoo f"),
        *("sort f --out=o", "sort --compress-program=ls", "wc --files0-from=f", "rg --pre ls a"),
        *("rg -z a", "rg -L a", "grep -R a", "ls -RL", "du -L", "printf -v a b", "sed -i p f"),
        *("sed -f f", "tree -o o", "file -C", "jq -f f", "test -v a", "date -s 1", "sort >f -o o"),
        *("ls --hide -- -RL", "ls --all=a", "git log --format"),
    ],
    "shell.operand": [
        *("uniq f out", "uniq - out", "git branch new", "git branch -v new", "git tag v1"),
        *("git log -S --output=o", "tree -Po a out", "rg -f=/etc/passwd", "find . -name *.py"),
    ],
    "shell.script": [
        *("sed e f", "sed 's/a/b/e' f", "sed -n 'w o' f", "sed 's/a/b/gw o' f", "sed '1r f' f"),
        *("sed -e p -e 'R f'", "sed --expression=e", "sed 's/[/]/p;/w o' f", "sed ':a w o' f"),
        *("jq -n env", "jq -n '$ENV.A'", "jq 'import \"a\" as $a; .'", "printf %n A", "date 0101"),
        *("git log --format=%GS", "git tag --sort=signature"),
    ],
    "shell.glob": [
        *("cd odd && ls *", "ls .*", "ls [[:alpha:]]", "ls [^a]", "ls >*.py", "sed *.py"),
        "echo >./-delete; find ?delete",
        "for a in 1 2; do ls *.md >a.md; done",
    ],
    "shell.cd": ["cd", "cd -", "cd -P sub", "cd s*", "cd sub &>f", "a=f && ls &>f"],
    "path.outside_root": [
        *("cat /etc/passwd", "cat ../outside/secret.txt", "cat links/out/secret.txt", "ls >../o"),
        *("cat <../o", "cat >f ../o", "cat links/*", "echo ../*", "echo links/*/nothing"),
        *("grep -f../o f", "grep -rf ../o", "grep --file=../o", "grep ../o -e a", "rg --files .."),
        *("head f -n ../o", "jq --rawfile a ../o .", "find . -newer ../o", "diff links src"),
        *("git -C .. log", "git -C sub -C ../.. log", "git diff f ../o", "cd ..", "cd links/out"),
        *("cd sub; cat ../f", "cd sub || cat ../f", "ls || cd sub && cat ../f", "cd ../root"),
        *("cd shortcut && cd ../..", "cd sub && ls || cat ../f", "pytest ../o", "make -C.."),
        *("pytest --out=../o", "make -sf/o", "pytest @../o", "pytest a,../o", "pytest '~/o'"),
        *("ls ~", "cat $HOME/a", "cat {f,../o}", "a=..; cat $a/o", "a='f ../o'; cat $a"),
        *("(cd sub); cat ../f", "cd sub | cat ../f", "for a in f ../o; do cat $a; done"),
        *(
            "a=../o; ls && a=f; cat $a",
            "a=f; for b in *.py; do cat $a; a=../o; done",
            "{ ls; } >../o",
        ),
        *('echo "$(cat ../o)"', "if ls; then ls; else cat ../o; fi", "cat <<E >../o\nE"),
        ["cat", "../o"],
    ],
    "path.credential": [
        *("cat .env", "cat .e''nv", "cat .en?", "ls keys/*", "ls >.env", "diff -r keys src"),
        *("git show HEAD:.env", "git show :0:.env", "git log -p -- .env", "git log -L1,2:.env"),
        *("git cat-file -p HEAD:./.env", "git blame .env", "pytest .env"),
    ],
    "path.git_internals": ["echo a >.git/config", "make .git/hooks/a"],
}


@pytest.mark.parametrize(
    "command", [*ORDINARY.strip().splitlines(), "ls\n\nls |\n wc \\\n -l\n", "echo 'a\nb\u00a0'"]
)
def test_ordinary_work_is_allowed(verdict, command):
    assert verdict(command) == "allowed"


@pytest.mark.parametrize(
    ("command", "rule"), [(it, rule) for rule, all in REFUSED.items() for it in all], ids=ascii
)
def test_refusals(verdict, command, rule):
    assert verdict(command) == rule


def test_every_rule_is_tested_and_documented():
    manual = (Path(__file__).parents[3] / "docs/reference/rules.md").read_text()
    assert set(rules.MESSAGES) - set(REFUSED) == {"shell.too_large", "shell.recursive_read"}
    assert [rule for rule in rules.MESSAGES if f"`{rule}`" not in manual] == []


def test_resources_are_real_and_listed_once(guard, root):
    assert guard.check("cat shortcut/y.txt *.py | cat -n >out 2>/dev/null") == [
        Resource("program", "cat", "run"),
        *[Resource("file", str(root / it), "read") for it in ("a.py", "b.py", "sub/deep/y.txt")],
        Resource("file", str(root / "out"), "write"),
    ]


def test_an_operand_of_an_unknown_program_counts_as_written(guard, root):
    assert Resource("file", str(root / "src"), "write") in guard.check("pytest -q src")


@pytest.mark.parametrize(
    ("command", "read"),
    [
        *[(it, "sub/x.txt") for it in ("cat x.txt", "grep -r a x.txt", "cat x.txt | rg a")],
        *[(it, "sub/deep") for it in ("ls deep", "cd deep && ls", "cd deep && make")],
        *[(it, "sub") for it in ("ls", "grep -r a", "rg a", "find -name a", "du", "tree")],
        *[(it, "sub") for it in ("echo | rg a </dev/null", "echo | grep -r a", "git log HEAD")],
        *[(it, "sub") for it in ("make", "env", "cat --unknown", "sed 'r x.txt'", "git commit")],
        ("cd .. && cat f", "f"),
        ("pwd; echo a", ""),
    ],
)
def test_a_working_folder_is_named_only_if_it_may_be_read(root, command, read):
    lift = ["shell.launcher", "shell.option", "shell.script", "shell.subcommand"]
    allow = "cat grep rg ls find du tree echo pwd git make env sed"
    found = ShellGuard(allow.split(), roots=root, lift=lift).check(command, cwd="sub")
    names = [it.name for it in found if it.action == "read"]
    assert names == [str(root / it) for it in read.split()]


@pytest.mark.parametrize("top", [".", ".."])
@pytest.mark.parametrize("command", ["git diff", "git show HEAD", "git branch", "git -C deep log"])
def test_git_names_its_work_tree_up_to_the_root(guard, root, top, command):
    (root / top / ".git").mkdir()
    assert guard.check(command, cwd="sub")[-1] == Resource("file", str(root), "read")


def test_the_default_root_is_the_current_folder(root, monkeypatch):
    monkeypatch.chdir(root)
    assert ShellGuard(allow=["ls"]).check("ls")[1] == Resource("file", str(root), "read")


def test_a_list_is_literal(guard, root):
    names = [it.name for it in guard.check(["cat", "$(a); b", "*.py", "~"])]
    assert names == ["cat", *(str(root / it) for it in ("$(a); b", "*.py", "~"))]


def test_a_name_that_starts_with_a_dash_is_never_an_option_of_git(guard, verdict, root):
    (root / "--output=o").touch()
    assert verdict(["git", "diff", "--output=o"]) == "shell.option"
    assert verdict("git diff *=o") == "shell.glob"
    assert Resource("file", str(root / "--output=o"), "read") in guard.check(
        "git diff -- --output=o"
    )


def test_a_path_after_a_revision_starts_at_the_work_tree(guard, root):
    (root / ".git").mkdir()
    assert Resource("file", str(root / "f"), "read") in guard.check("git -C sub show HEAD:f")


@pytest.mark.parametrize(
    ("cwd", "expected"),
    [
        ("sub", "allowed"),
        (".", "path.outside_root"),
        ("/", "path.outside_root"),
        (1, "path.invalid"),
    ],
)
def test_the_working_folder(verdict, cwd, expected):
    assert verdict("cat ../f", cwd) == verdict(["cat", "../f"], cwd) == expected


def test_a_program_listed_by_path(verdict):
    allow = ["./run", "/usr/bin/find", "/bin/sh", "echo"]
    assert verdict("./run", allow=allow) == verdict("/usr/bin/find .", allow=allow) == "allowed"
    assert (
        verdict("cd sub && ./run", allow=allow) == verdict("find", allow=allow) == "shell.program"
    )
    assert verdict("/usr/bin/find -delete", allow=allow) == "shell.option"
    assert verdict("/bin/sh", allow=allow) == "shell.launcher"
    assert verdict("echo a >run; ./run", allow=allow) == "shell.redirection"


def test_protected_files_are_out_of_reach(verdict, root):
    own = {"protected": [root / "src/m.py"]}
    assert verdict("cat src/m.py", **own) == verdict("diff src sub", **own) == "path.protected"
    assert verdict("grep -r a", **own) == verdict("rg a src", **own) == "shell.recursive_read"
    assert verdict("grep -r a sub; ls src | rg a", **own) == "allowed"
    assert verdict("ls | rg a </dev/null", **own) == "shell.recursive_read"
    assert verdict("rg a", lift=["shell.recursive_read"], **own) == "allowed"


@pytest.mark.parametrize(
    ("rule", "freed", "still"),
    [
        ("shell.launcher", "awk '{print $1}' f", "awk 1 ../o"),
        ("shell.launcher", "export PYTHONPATH=$PYTHONPATH:$(pwd); A=1 make", "PATH=. make"),
        ("shell.launcher", "PYTHONPATH=src pytest", "PYTHONPATH=src:.. pytest"),
        ("shell.launcher", "a=f; cat $a; eval b", "a=f; eval b; cat $a"),
        ("shell.subcommand", "git commit -m 'Fix the /api route'", "git -c a=b commit"),
        ("shell.option", "sort -o out f", "sort -o../out f"),
        ("shell.option", "git log --show-signature", "git --bare push"),
        ("shell.option", "sed p f -i", "sed p .git/config -i"),
        ("shell.script", "sed 'w o' f", "sed p ../o"),
        ("path.credential", "cat .env", "cat ../o"),
    ],
)
def test_a_lift_frees_one_rule(verdict, rule, freed, still):
    assert verdict(freed) == rule
    assert verdict(freed, lift=[rule]) == "allowed"
    assert verdict(still, lift=[rule]) != "allowed"


@pytest.mark.parametrize(
    "options",
    [
        *({"allow": it} for it in ([], ["git status"], ["*"], [""], [1])),
        *({"allow": ["ls"], "lift": [it]} for it in ("shell.program", "path.outside_root", "x")),
        {"allow": ["ls"], "roots": []},
    ],
)
def test_bad_options(options):
    with pytest.raises(ValueError, match=r"allow|lift|root"):
        ShellGuard(**options)


def test_a_refusal_names_the_construct_and_the_remedy_but_no_free_text(guard):
    with pytest.raises(Refused, match=r"option -o is not allowed for sort\. .*--reverse"):
        guard.check("sort -o out")
    with pytest.raises(Refused, match=r"^the program given is not allowed\. Use one of: awk, "):
        guard.check("'any text'")


def test_a_pattern_that_depends_on_the_locale(verdict, root):
    (root / "sub/é.txt").touch()
    assert (verdict("ls sub/?.txt"), verdict("ls sub/*.txt")) == ("shell.glob", "allowed")


@pytest.mark.parametrize(
    "command",
    [
        "echo " + "a" * rules.MAX_BYTES,
        "echo " + "é" * (rules.MAX_BYTES // 2),
        "echo" + " a" * rules.MAX_WORDS,
        ["echo"] * (rules.MAX_WORDS + 1),
        "ls;" * (rules.MAX_COMMANDS + 1),
        "cd a; cd b; cd c; cd d; cd e; ls",
        "ls " + "s*/../" * 12 + "f",
        "echo {1..999999999}",
        "for a in {1..99}; do for b in {1..99}; do echo; done; done",
    ],
    ids=lambda command: str(command)[:20],
)
def test_limits(verdict, command):
    assert verdict(command) == "shell.too_large"


def test_a_folder_with_too_many_names(verdict, monkeypatch):
    monkeypatch.setattr("mantlet.guards.shell.files.MAX_SCANNED", 3)
    assert (verdict("ls *.md"), verdict("ls src/*.md")) == ("shell.too_large", "allowed")


PIECES = [*" \n\\'\"$`(){}[]*?~!#=<>|&;-/.,:aé\0", "..", "ls", "cd ", "-e ", "s/", "HEAD:", "2>&1"]


@pytest.mark.slow
@settings(
    derandomize=True, max_examples=400, deadline=None, suppress_health_check=list(HealthCheck)
)
@given(
    st.sampled_from(["", "echo ", "sed ", "git show ", "make ", "find ", "cd ", "grep "]),
    st.lists(st.sampled_from(PIECES), max_size=8).map("".join),
    st.sampled_from([1, 1, 2, 300, 4000]),
)
def test_any_text_gets_a_verdict(verdict, start, unit, times):
    assert verdict(start + unit * times).startswith(("allowed", "shell.", "path."))


def test_threads_share_a_guard(guard):
    commands = [f"cd sub && cat {number} *.txt | wc" for number in range(100)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(guard.check, commands)) == list(map(guard.check, commands))


@pytest.mark.parametrize("marker", ["'END'", '"END"', "\\END", "E'N'D"])
def test_a_quoted_here_document_is_text_up_to_its_marker(guard, root, marker):
    command = f"cat <<{marker} >new && ls src\n$(rm f) `rm f` 'a\n END\nrm f\\\nEND\nwc f"
    names = [found.name.removeprefix(f"{root}/") for found in guard.check(command)]
    assert names == ["cat", "new", "ls", "src", "wc", "f"]


def test_the_home_folder_is_told_only_if_it_is_shared(verdict, root, monkeypatch):
    monkeypatch.setenv("HOME", str(root))
    assert verdict("cat ~/f $HOME/f") == "allowed"
    assert verdict("cat ~/.env") == "path.credential"
    assert verdict("cat ~/f", shares_home=False) == "shell.expansion"


@pytest.mark.parametrize(
    ("keys", "is_shared"),
    [
        ({"command": ("server",)}, True),
        ({"command": ("server",), "env": {"HOME": "/other"}}, False),
        ({"command": ("server",), "sandbox": "namespace"}, False),
        ({"url": "https://example.com/mcp"}, False),
    ],
)
def test_which_servers_share_the_home_folder(keys, is_shared):
    assert ServerSettings(**keys).scope().shares_home is is_shared


def test_braces_are_also_judged_as_the_text_that_a_posix_shell_sees(verdict, root):
    (root / "{a,b}").symlink_to("../outside/secret.txt")
    assert (verdict("cat {a,b}"), verdict("cat {a,c}")) == ("path.outside_root", "allowed")


def test_a_pattern_must_be_short_and_have_no_empty_step(verdict):
    assert verdict("ls src/*.py") == "allowed"
    assert verdict("ls src//*.py") == "shell.glob"
    assert verdict("ls " + "./" * 600 + "*.py") == "shell.glob"


def test_a_pattern_in_a_folder_that_cannot_be_listed_is_refused(verdict, monkeypatch):
    def closed(folder):  # no mode closes a folder to root, as whom the tests may run
        raise PermissionError

    monkeypatch.setattr("os.scandir", closed)
    assert verdict("ls src/m.py") == "allowed"
    assert verdict("ls src/*.py") == "shell.glob"
