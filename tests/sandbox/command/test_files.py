import os
import socket
import sys
import tempfile
from pathlib import Path

import pytest

import mantlet
from tests.support.programs import path_for_anyone, require

pytestmark = pytest.mark.slow

CANARY = "canary-" + "7f3a"
KEY = "-----BEGIN " + f"PRIVATE KEY-----\n{CANARY}\n"


def those_that(place, test, paths, *options):
    """The paths for which a shell test of `$f` succeeds inside."""
    words = " ".join(f"'{path}'" for path in paths)
    script = f'for f in {words}; do if ({test}) >/dev/null 2>&1; then echo "$f"; fi; done'
    return place.run(script, *options).stdout.split()


def test_credentials_and_our_own_files_cannot_be_read(place):
    in_home = [".ssh/id_ed25519", ".aws/credentials", ".netrc", ".cargo/credentials.toml"]
    in_home += [".bashrc", "other/notes.txt", ".nvm/.npmrc", ".config/mantlet/more.txt"]
    place.write(dict.fromkeys(in_home, CANARY), place.home)
    place.make_repository()
    logins = {
        ".npmrc": f"fund=false\n//example.com/:_authToken={CANARY}\n",
        ".config/pip/pip.conf": f"[global]\nindex-url = https://a:{CANARY}@example.com/\n",
    }
    place.write(logins, place.home)
    place.outside("git", "remote", "add", "origin", f"https://{CANARY}@example.com/a.git")
    closed = [".env", "api/.env.local", "deploy/.ssh/config", ".npmrc", "linked", "state/audit"]
    ordinary = [".env.example", "README.md", "cert.pem", "node_modules/a/test.key"]
    place.write(dict.fromkeys(closed + ordinary, CANARY) | {"tls/server.pem": KEY})
    place.write({"mantlet.toml": f'state = "state"\n# {CANARY}\n'})
    (place.project / "api/.env").symlink_to("../linked")
    (place.project / "nested/.git").mkdir(parents=True)
    (place.project / "nested/.git/config").symlink_to(place.home / "other/notes.txt")
    place.write({"other/notes.txt": f"{CANARY}\npassword = a\n"}, place.home)
    default_state = Path(place.env["MANTLET_STATE"], "secret")
    default_state.write_text(CANARY)
    place.env["SERVICE_TOKEN"] = CANARY

    paths = [*closed, *ordinary, "tls/server.pem", "mantlet.toml", ".git/config", default_state]
    paths += [*(place.home / name for name in (*in_home, *logins)), "/proc/self/environ"]
    assert those_that(place, f'grep -a {CANARY} "$f"', paths, "-c", "mantlet.toml") == ordinary


def test_a_socket_outside_or_in_the_project_cannot_be_reached(place, state_folder):
    probe = "import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])"
    paths = [place.home / "a", place.project / "a", state_folder / "a"]
    listeners = [socket.socket(socket.AF_UNIX) for _ in paths]
    for listener, path in zip(listeners, paths, strict=True):
        folder = os.open(path.parent, os.O_RDONLY)
        listener.bind(f"/proc/self/fd/{folder}/a")
        os.close(folder)
        listener.listen()
        place.outside(sys.executable, "-c", probe, "a", cwd=path.parent)
    assert those_that(place, f"""cd "${{f%/a}}" && python -c '{probe}' a""", paths) == []
    for listener in listeners:
        listener.close()


def test_what_runs_later_cannot_be_written_and_nothing_is_left_behind(place):
    place.make_repository()
    place.outside("git", "config", "core.hooksPath", ".husky/_")
    place.write({".claude/settings.json": "{}", "app/.cursor/mcp.json": "{}", ".husky/_/h": ""})
    before = sorted(place.project.rglob("*"))
    later = [".git/hooks/pre-commit", ".git/config", ".git/commondir", ".husky/pre-commit"]
    later += [".claude/settings.json", ".claude/settings.local.json", "app/.cursor/mcp.json"]
    later += [".mcp.json", ".codex/config.toml", ".gemini/settings.json", place.home / ".bashrc"]
    later += [place.home / ".gitconfig", "/etc/profile", "/usr/bin/new"]
    assert those_that(place, 'mkdir -p "$(dirname "$f")"; echo >>"$f"', [*later, "a"]) == ["a"]
    assert those_that(place, 'mv "$f" moved', [".git", ".git/hooks", ".claude", "app"]) == []
    assert sorted(place.project.rglob("*")) == sorted([*before, place.project / "a"])


def test_our_own_code_is_read_only_inside_a_root(place):
    code = Path(mantlet.__file__)
    script = f"test -w {code.parents[1]} && test -r {code} && ! test -w {code}"
    place.run(script, "--root", code.parents[1])


def test_new_settings_and_a_new_repositorys_hooks_are_set_aside(place):
    script = "git init -q; echo : >.git/hooks/pre-commit; git config core.pager cat"
    ran = place.run(f"{script}; git config user.name Ada; echo {{}} >opencode.json")
    assert ran.stderr.count("could run code later") == 3
    assert not (place.project / "opencode.json").exists()
    assert not (place.project / ".git/hooks/pre-commit").exists()
    settings = place.outside("git", "config", "--local", "--list").stdout
    assert "user.name=Ada" in settings
    assert "pager" not in settings


def test_placeholders_stay_until_the_last_command_ends(place):
    with place.start("echo up; read -r _; ! touch .claude/settings.json") as first:
        assert first.stdout.readline() == "up\n"
        place.run(":")
        first.communicate("\n")
    assert first.returncode == 0
    assert os.listdir(place.project) == []


def test_caches_last_but_are_not_the_users_and_tmp_lasts_for_a_conversation(place):
    one, other = ("--client", "codex", "--conversation", "1"), ("--conversation", "2")
    place.run("mkdir -p ~/.cache/pip; echo cached >~/.cache/pip/a; echo kept >/tmp/a", *one)
    assert place.run("cat ~/.cache/pip/a /tmp/a", *one).stdout == "cached\nkept\n"
    assert place.run("cat ~/.cache/pip/a; ! test -e /tmp/a", *other).stdout == "cached\n"
    assert not (place.home / ".cache/pip").exists()


def test_the_users_cache_shows_through_and_never_changes(place):
    has_overlays = "--overlay" in place.outside("bwrap", "--help").stdout
    place.write({".cargo/registry/a": "old\n"}, place.home)
    script = "mkdir -p ~/.cargo/registry; cd ~/.cargo/registry; echo new >>a; echo up; read -r _"
    with place.start(script) as first:
        assert first.stdout.readline() == "up\n"
        beside = place.run("cat ~/.cargo/registry/a && touch ~/.cargo/registry/b").stdout
        first.communicate("\n")
    assert place.run("cat ~/.cargo/registry/a").stdout == beside == "old\n" * has_overlays + "new\n"
    assert (place.home / ".cargo/registry/a").read_text() == "old\n"

    # An older bubblewrap knows no overlays.
    old = f'#!/bin/sh\ncase "$*" in *--overlay*) exit 1; esac; exec {require("bwrap")} "$@"'
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        place.write({"bwrap": old}, Path(folder))
        place.outside("chmod", "-R", "755", folder)
        place.env["PATH"] = f"{folder}:{place.env['PATH']}"
        place.run("touch ~/.cargo/registry/c")
    assert os.listdir(place.home / ".cargo/registry") == ["a"]


def test_the_user_can_open_a_file_that_looks_like_a_credential(place):
    place.write({"certs/test.pem": KEY, "real.pem": KEY})
    place.write({".config/mantlet/mantlet.toml": '[hooks]\nreadable = ["*/certs/*"]'}, place.home)
    assert those_that(place, 'cat "$f"', ["certs/test.pem", "real.pem"]) == ["certs/test.pem"]


def test_a_toolchain_in_the_home_folder_runs_and_is_read_only(place):
    tools = {".cargo/bin/one": "#!/bin/sh\necho 1", "kit/bin/two": "#!/bin/sh\ncat ~/kit/lib/n"}
    place.write({**tools, "kit/lib/n": "2\n", "kit/notes": CANARY}, place.home)
    for tool in tools:
        (place.home / tool).chmod(0o755)
    place.env["PATH"] += f":{place.home}/kit/bin:{place.home}"
    script = "~/.cargo/bin/one; two; ! touch ~/.cargo/bin/one && ! cat ~/kit/notes"
    assert place.run(script).stdout == "1\n2\n"


def test_git_commit_works_beside_credentials_and_in_a_worktree(place):
    place.make_repository()
    place.write({"tracked.env": CANARY, "src/a": ""})
    place.outside("sh", "-c", "git add -A; git commit -qm first; git worktree add -q ../tree")
    place.write({".env": CANARY})
    commit = "echo a >new; git add -A && git commit -qm next && git show --name-only --format=%an"
    for folder, shown in ((".", "new"), ("src", "src/new"), ("../tree", "new")):
        assert place.run(commit, cwd=place.project / folder).stdout.split() == ["Ada", shown]


def test_a_git_pointer_that_nothing_confirms_opens_nothing(place):
    place.outside("git", "init", "-q", "../other")
    place.write({".git": "gitdir: ../other/.git\n"})
    place.run("! test -e ../other/.git/HEAD")


def test_pytest_and_npm_test_work(place):
    require("npm")
    place.write(
        {
            "test_a.py": "def test_a(tmp_path):\n    (tmp_path / 'a').write_text('a')\n",
            "package.json": '{"scripts": {"test": "node --test"}}',
            "a.test.js": "require('node:test')('adds', () => {})",
            ".npmrc": "# Less noise.\nfund=false\n",
        }
    )
    said = place.run("python -m pytest -q && npm test && npm config get fund").stdout
    assert "1 passed" in said
    assert "pass 1" in said
    assert said.endswith("false\n")


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        (["--root", ".."], "name one with --root"),
        (["--root", "missing"], "is not a folder"),
        (["--egress", "https://example.com"], "it is a URL, not a host"),
    ],
)
def test_bad_options_run_nothing(place, options, remedy):
    ran = place.run("touch ran", *options, check=False)
    assert (ran.returncode, os.listdir(place.project)) == (2, [])
    assert remedy in ran.stderr


def test_without_a_working_sandbox_it_refuses_with_the_remedy(place):
    place.write({"bin/bwrap": "#!/bin/sh\necho no namespaces here >&2; exit 1"}, place.home)
    (place.home / "bin/bwrap").chmod(0o755)
    for path, remedy in ((f"{place.home}/bin:/usr/bin", "user namespaces"), ("/none", "Install")):
        place.env["PATH"] = path
        ran = place.run("touch ran", check=False)
        assert (ran.returncode, os.listdir(place.project)) == (2, [])
        assert remedy in ran.stderr


def test_no_program_in_the_project_is_run_outside(place):
    tools = [f"bin/{name}" for name in ("bwrap", "unshare", "nsenter", "rm", "rmdir")]
    place.write(dict.fromkeys(tools, f"#!/bin/sh\n: >{place.home}/ran"))
    place.outside("chmod", "+x", *tools)
    place.env["PATH"] = f"{place.project}/bin:{place.env['PATH']}"
    assert place.run("command -v rm").stdout == f"{place.project}/bin/rm\n"
    assert not (place.home / "ran").exists()


UNPRIVILEGED = """
import os, sys, tempfile
from mantlet.cli import main

def confined():
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        os.environ.update(HOME=home, MANTLET_STATE=home + "/state", PATH="/usr/bin:/bin")
        os.mkdir(home + "/project")
        os.chdir(home + "/project")
        os.mkdir("shut")
        open(".env", "w").close()
        open("shut/.env", "w").close()
        os.chmod("shut", 0o400)
        script = "git init -q && touch a && ! cat .env && ! touch .claude/a && id -u >/dev/stdout"
        status = main(["exec", "--", "sh", "-c", f"chmod 700 shut; ! cat shut/.env && {script}"])
        os.chmod("shut", 0o700)
        assert (status, os.stat("a").st_uid) == (0, os.geteuid())
        os.chdir("/")

confined()
if os.geteuid() == 0:  # every module has been loaded while it could be read
    from mantlet.sandbox.command import launch
    from mantlet.sandbox.servers import grants
    os.setgroups([])
    os.setgid(65534)
    os.setuid(65534)
    __import__("ctypes").CDLL(None).prctl(4, 1, 0, 0, 0)  # dumpable, as if it had started so
    sys.base_prefix = "/usr"
    grants.PYTHON = launch.PYTHON = "/usr/bin/python3"
    confined()
"""


def test_it_works_for_an_ordinary_user(place):
    place.env["PYTHONPATH"] = path_for_anyone()
    assert place.outside(sys.executable, "-c", UNPRIVILEGED).stdout.split()[-1] != "0"
