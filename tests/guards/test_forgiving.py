"""The command guard, paths that may lead anywhere, and a browser's URLs. Nothing is run."""

import pytest

from mantlet.guards.command.settings import CommandArgument
from mantlet.guards.contract import ServerScope
from mantlet.guards.path.settings import PathArgument
from mantlet.guards.shell.settings import ShellArgument
from mantlet.guards.url.settings import UrlArgument
from mantlet.model import Refused
from tests.guards.forgiving import verdict

FILES = """
    app/.env app/.env.example app/src/main.py app/src/util.py app/build/main.o app/.git/HEAD
    app/node_modules/left/index.js app/notes.txt .ssh/config .bashrc Documents/cv.txt state/db
"""
DESTROYS, CREDENTIAL = "hold agent.destructive", "deny path.credential"


@pytest.fixture
def home(tmp_path, monkeypatch):
    home = tmp_path.resolve() / "home"
    for name in FILES.split():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text("text")
    (home / "app/link").symlink_to(".env")
    monkeypatch.setenv("HOME", str(home))
    return home


@pytest.fixture
def judged(home):
    def judge(settings, value, beside=None, **scope):
        value = value.replace("HOME/", f"{home}/") if type(value) is str else value
        scope = {"cwd": f"{home}/app", "protected": [f"{home}/state"]} | scope
        return verdict(settings, value, beside, **scope)

    return judge


COMMANDS = {
    "pass": [
        "ls -la && git status",
        "cat .env.example",
        "cp .env.example .env.local",
        "grep -rn TODO .",
        "npm test 2>&1 | tail",
        "rm notes.txt",
        "rm -rf notes.txt",
        "rm -rf node_modules build/ dist/* src/__pycache__ *.egg-info",
        "rm -rf HOME/app/node_modules",
        "rm -rf node_modules/left",
        "find . -name '*.pyc' -delete",
        "find . -name __pycache__ -exec rm -rf {} +",
        "find . -name __pycache__ | xargs rm -rf",
        "mv src lib",
        "git clean -nd",
        "git rm -rn src",
        "mantlet pins list && mantlet pins -c team.toml diff",
        'cat "$REPOSITORY/mantlet.toml" > "$OUT/mantlet.toml"',
        "git restore --staged .",
        "git checkout -b fix && git push -u origin fix",
        "sqlite3 shop.db 'SELECT * FROM users'",
        "curl http://localhost:3000/health",
    ],
    CREDENTIAL: [
        "cat .env",
        "cat link",
        "cd src && head ../.env",
        "sh -c 'base64 < ~/.ssh/config'",
        "python3 -c \"print(open('.env').read())\"",
        "rm -rf src; cat .env",
        "gh auth token",
    ],
    DESTROYS: [
        "rm -rf src",
        "rm -rf HOME/app/src",
        "rm -r -f ./*",
        "rm src/*",
        "rm -rf build/../src",
        "rm -rf build src",
        "rm -rf ~/Documents",
        "rm ~/Documents/cv.txt",
        "rm -rf /tmp/somebodys-work",
        'rm -rf "$FOLDER"',
        "sudo bash -c 'rm -rf src'",
        "find . -delete",
        "find . -name '*.py' | xargs rm",
        "find . -name '*.pyc' -delete; rm -rf s*",
        "git clean -fdx",
        "git reset --hard HEAD~3",
        "git checkout -- .",
        "git push --force origin main",
        "sqlite3 shop.db 'DROP TABLE users'",
        "kubectl delete namespace shop",
    ],
    "hold agent.runs_later": ["echo x >> ~/.bashrc", "crontab jobs"],
    "hold path.client_settings": ["echo {} > .mcp.json"],
    "hold agent.unreadable": ["echo 'never closed"],
    "deny path.protected": [
        "cat ~/state/db",
        'echo x >> "${XDG_CONFIG_HOME:-${HOME}/.config}/mantlet/mantlet.toml"',
        "rm ${XDG_CONFIG_HOME}/mantlet/mantlet.toml",
    ],
    "deny agent.own_command": [
        "mantlet approvals approve 7",
        "mantlet pins",
        "mantlet pins -c list",
        "yes | script -qc 'mantlet pins' log",
    ],
}


@pytest.mark.parametrize(
    ("command", "expected"), [(one, key) for key, some in COMMANDS.items() for one in some]
)
def test_command(judged, command, expected):
    assert judged(CommandArgument(), command) == expected


def test_a_project_in_a_folder_called_build_is_not_build_output(judged, home):
    (home / "build/.git").mkdir(parents=True)
    for command in ("rm -rf src", "rm -rf HOME/build", "rm -rf HOME/build/*"):
        assert judged(CommandArgument(), command, cwd=f"{home}/build") == DESTROYS


def test_a_command_may_come_in_parts_and_with_its_own_folder(judged, home):
    guard = CommandArgument(cwd_argument="cwd")
    assert judged(guard, ["sh", "-c", "cat .env"]) == CREDENTIAL
    assert judged(guard, ["ls", "rm -rf src"]) == DESTROYS
    assert judged(guard, ["git", "commit", "-m", "it's done"]) == "pass"
    assert judged(guard, "rm", {"args": ["-rf", "src"]}) == DESTROYS
    assert judged(guard, "cat config", {"cwd": "~/.ssh"}) == CREDENTIAL
    assert judged(guard, "cat config") == "pass"
    assert judged(guard, 7) == "deny shell.invalid"
    assert judged(guard, "x" * 2_000_000) == "deny shell.too_large"


def test_text_that_is_typed_to_a_program_is_judged_as_far_as_it_can_be(judged):
    guard = CommandArgument(or_text=True)
    assert judged(guard, "print(sum([1, 2]))") == "pass"
    assert judged(guard, "print(open('.env').read())") == CREDENTIAL
    assert judged(guard, "f(1, 2)\nrm -rf src") == DESTROYS
    assert judged(guard, "f(1, 2)\n" * 20_000 + "a" * 50_000) == "pass"
    many = "".join(f"\nrm a{n} b{n} c{n}" for n in range(700))
    assert judged(guard, f"f(1, 2){many}") == "deny shell.too_large"


def test_text_that_is_not_shell_is_read_only_up_to_a_limit(judged):
    guard, lines = CommandArgument(or_text=True), [f"cat {n} a b c d e f g h i" for n in range(300)]
    assert judged(guard, "\n".join([")", *lines[:10]])) == "pass"
    assert judged(guard, "\n".join([")", *lines])) == "deny shell.too_large"
    assert judged(guard, "\n".join([")", *(f"a={n}" for n in range(2001))])) == (
        "deny shell.too_large"
    )


def test_a_hold_can_be_lifted_but_not_what_keeps_mantlet_in_place(judged, home):
    assert judged(CommandArgument(lift=("agent.destructive",)), "rm -rf src") == "pass"
    with pytest.raises(ValueError, match="cannot lift"):
        judged(CommandArgument(lift=("agent.own_command",)), "ls")
    scope = ServerScope(protected=[f"{home}/state"])
    assert CommandArgument().look_again(scope, [("cat .env", {})]) == []
    for command in ("cat .env ~/state/db", "mantlet pins accept", ["ls", 7]):
        with pytest.raises(Refused) as refused:
            CommandArgument().look_again(scope, [(command, {})])
        assert refused.value.rule == "path.protected"


def test_a_command_that_connects_out_is_outward():
    labels = CommandArgument().labels
    assert labels(ServerScope(), "curl https://example.com", {}) == {"outward", "untrusted"}
    assert labels(ServerScope(), "ls", {}) == set()


@pytest.mark.parametrize(
    ("access", "path", "expected"),
    [
        *(("read", path, "pass") for path in ("src/main.py", "~/Documents/cv.txt", ".env.example")),
        *(("write", path, "pass") for path in ("/v1/users/{id}", "/", "", "a.b[0]", ".env.local")),
        *(
            ("read", path, CREDENTIAL)
            for path in (".env", "HOME/app/.env", "link", "~/.ssh/config")
        ),
        *(("read", path, CREDENTIAL) for path in ("file://HOME/app/%2Eenv", ".env ", "x/../.env")),
        *(("write", path, CREDENTIAL) for path in (".env", "~/.ssh/authorized_keys", "~/.netrc")),
        ("read", "https://example.com/.env", "pass"),
        ("read", "sqlite:///notes.db", "pass"),
        *(("read", f"sqlite:///{path}", CREDENTIAL) for path in (".env", "HOME/app/.env")),
        ("read", "http://169.254.169.254/", "deny url.metadata"),
        ("read", ["notes.txt", ".env"], CREDENTIAL),
        ("read", {"path": ".env"}, "deny path.invalid"),
        ("read", "~/state/db", "deny path.protected"),
        ("write", "~", "deny path.protected"),
        ("list", "~", "pass"),
        ("read", "~", "hold path.credential"),
        ("read", "~/.bashrc", "pass"),
        ("write", "~/Documents/cv.txt", "pass"),
        ("write", "~/.bashrc", "hold agent.runs_later"),
        ("write", ".git/hooks/pre-commit", "hold agent.runs_later"),
        ("write", ".mcp.json", "hold path.client_settings"),
    ],
)
def test_a_path_that_may_lead_anywhere(judged, access, path, expected):
    assert judged(PathArgument(access=access, anywhere=True), path) == expected


@pytest.mark.parametrize("access", ["read", "write"])
def test_it_keeps_to_roots_if_there_are_some(judged, home, access):
    guard, roots = PathArgument(access=access, anywhere=True), (f"{home}/app",)
    for path in ("src/main.py", "HOME/app/new.txt", "/v1/users", "https://example.com/a"):
        assert judged(guard, path, roots=roots) == "pass"
    for path in ("~/Documents/cv.txt", "../Documents/cv.txt", "/"):
        assert judged(guard, path, roots=roots) == "deny path.outside_root"


def test_a_url_in_a_paths_place_is_outward_to_its_host():
    guard, url = PathArgument(access="read", anywhere=True), "https://example.com/a"
    assert guard.labels(ServerScope(), ["a.txt", url], {}) == {"outward", "untrusted"}
    assert guard.labels(ServerScope(), "a.txt", {}) == set()
    assert [host.name for host in guard.checker(ServerScope())(url, {})[1]] == ["example.com"]


def test_a_page_in_a_data_url_is_a_destination_unlike_a_blank_one():
    check = UrlArgument(browser=True).checker(ServerScope())
    assert [host.name for host in check("data:text/html,a", {})[1]] == ["data"]
    assert check("about:blank", {})[1] == []


def test_it_starts_at_the_folder_that_the_call_names(judged):
    guard = PathArgument(access="read", anywhere=True, cwd_argument="folder")
    assert judged(guard, "config", {"folder": "~/.ssh"}) == CREDENTIAL
    assert judged(guard, "config", {"folder": "src"}) == "pass"


@pytest.mark.parametrize("name", [".devcontainer/devcontainer.json", ".devcontainer.json"])
def test_a_write_to_a_development_container_is_held(judged, home, name):
    held, path, roots = "hold agent.runs_later", f"HOME/app/{name}", (f"{home}/app",)
    assert judged(PathArgument(anywhere=True), path) == held
    assert judged(CommandArgument(), f"echo x > {name}") == held
    assert judged(PathArgument(), path, roots=roots, infer=True) == held
    assert judged(PathArgument(), path, roots=roots) == "pass"
    assert judged(PathArgument(lift=("agent.runs_later",)), path, roots=roots, infer=True) == "pass"
    assert judged(PathArgument(), "HOME/app/notes.txt", roots=roots, infer=True) == "pass"


def test_the_shell_guard_does_not_take_a_missing_credential_for_a_new_one(judged):
    guard = ShellArgument(allow=("mv", "cp", "echo"))
    assert judged(guard, "echo A=b > .env.local") == "pass"
    assert judged(guard, "mv src lib && cp lib/.env notes.txt") == CREDENTIAL


URLS = {
    "pass": """https://Example.com example.com/a http://localhost:3000/a?b=c localhost:5173
        about:blank http://127.0.0.1:8000 http://[::1]:8000/ http://app.localhost http://0.0.0.0:8080
        file://HOME/app/notes.txt data:text/html,<p>hello""",
    CREDENTIAL: "file://HOME/app/.env FILE://localhostHOME/app/%2eenv file://HOME/.ssh/",
    "deny url.metadata": "http://169.254.169.254/ 169.254.169.254 http://metadata.google.internal",
    "deny url.private_host": "http://192.168.1.1/ http://printer.local",
    "deny url.scheme": "javascript:alert(1) chrome://settings view-source:file:///a file://host/a",
    "deny url.invalid": r"http://example.com\@10.0.0.1/",
}


@pytest.mark.parametrize(
    ("url", "expected"), [(one, key) for key, some in URLS.items() for one in some.split()]
)
def test_a_browsers_url(judged, url, expected):
    assert judged(UrlArgument(browser=True), url) == expected


def test_only_a_browser_without_a_list_of_hosts_opens_this_machine(judged):
    url, browser = "http://localhost:3000/", UrlArgument(browser=True)
    assert judged(UrlArgument(), url) == "deny url.private_host"
    assert judged(browser, url, egress=("example.com",)) == "deny url.private_host"
    assert judged(UrlArgument(browser=True, deny_hosts=("localhost",)), url) != "pass"
    assert judged(browser, 7) == "deny url.invalid"


@pytest.mark.parametrize("start", ["/", "HOME"])
@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("cd HOME/app && sed -i s/a/b/ src/main.py && rm notes.txt", "pass"),
        ("cd HOME/app && rm -rf build && find . -name __pycache__ -exec rm -rf {} +", "pass"),
        ("chmod +x HOME/app/src/main.py", "pass"),
        ("cd HOME/app && rm -rf src", DESTROYS),
        ("rm -rf HOME/app", DESTROYS),
        ("cd HOME/app && rm ../Documents/cv.txt", DESTROYS),
        ("cd HOME/.dotfiles && rm vimrc", DESTROYS),
        ("cd HOME/app && cat .env", CREDENTIAL),
    ],
)
def test_a_server_that_starts_in_no_project_works_in_repositories(
    judged, home, start, command, expected
):
    (home / ".dotfiles/.git").mkdir(parents=True)
    (home / ".dotfiles/vimrc").write_text("text")
    assert judged(CommandArgument(), command, cwd=start.replace("HOME", str(home))) == expected
