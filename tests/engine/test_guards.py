"""Each kind of guard, as a config sets it up in the gateway."""

import json

import pytest

from mantlet.config import load
from mantlet.model import SetupError
from tests.support.clients import StdioClient, eventually, rule_of
from tests.support.configs import audit_records, scripted, write_config

pytestmark = pytest.mark.slow

SQL = {"guard": "sql", "dialect": "postgres", "deny_tables": ["secrets"]}
GUARDS = {
    "query": {"sql": SQL},
    "script": {"sql": {**SQL, "lift": ["sql.multiple_statements"]}},
    "exec": {"command": {"guard": "shell", "allow": ["ls", "cat"], "cwd_argument": "cwd"}},
    "get": {"url": {"guard": "url", "allow_hosts": ["*.example.com"]}},
}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guards")
    (folder / "sub").mkdir()
    (folder / "sub" / "out").symlink_to("/")
    listed = json.dumps([{"name": name, "inputSchema": {}} for name in GUARDS])
    tools = {name: {"args": arguments} for name, arguments in GUARDS.items()}
    server = scripted("handshake", "--tools", listed, tools=tools)
    config = write_config(folder, {"one": server}, state="state")
    with StdioClient(["-c", config]) as client:
        client.open()
        client.folder = folder
        yield client


@pytest.mark.parametrize(
    ("tool", "arguments", "rule"),
    [
        ("query", {"sql": "SELECT 1; SELECT 2"}, "sql.multiple_statements"),
        ("query", {"sql": ["SELECT 1", "TABLE secrets"]}, "sql.table"),
        ("query", {"sql": f"SELECT {'1, ' * 1500}a FROM secrets"}, "sql.table"),
        ("script", {"sql": "SELECT 1; SELECT * FROM secrets"}, "sql.table"),
        ("exec", {"command": "ls; rm x"}, "shell."),
        ("exec", {"command": ["rm", "x"]}, "shell."),
        ("exec", {"command": "cat mantlet.toml"}, "path.protected"),
        ("exec", {"command": "ls", "cwd": "/"}, "path.outside_root"),
        ("exec", {"command": "ls out", "cwd": "sub"}, "path.outside_root"),
        ("exec", {"command": "ls", "args": ["/"]}, "path.outside_root"),
        ("exec", {"command": "ls", "args": ["a;rm"]}, "shell."),
        ("get", {"url": "https://example.org/"}, "url."),
    ],
)
def test_refused(client, tool, arguments, rule):
    assert rule_of(client.call(tool, **arguments)).startswith(rule)


@pytest.mark.parametrize(
    ("tool", "arguments", "changed", "touched"),
    [
        ("query", {"sql": "SELECT count(*) FROM orders;"}, {}, "public.orders"),
        ("script", {"sql": "SELECT 1; TABLE orders"}, {}, "public.orders"),
        ("exec", {"command": ["cat", "a"], "cwd": "sub"}, {"cwd": "ROOT/sub"}, "ROOT/sub/a"),
        (
            "get",
            {"url": "HTTPS://A.example.com:443/x/../y"},
            {"url": "https://a.example.com/y"},
            "a.example.com",
        ),
    ],
)
def test_allowed_and_recorded(client, tool, arguments, changed, touched):
    root = str(client.folder)
    forwarded = {**arguments, **{k: v.replace("ROOT", root) for k, v in changed.items()}}
    assert client.call(tool, **arguments)["structuredContent"] == forwarded
    intent = audit_records(client.folder / "mantlet.toml")[-2]
    assert touched.replace("ROOT", root) in [it["name"] for it in intent["resources"]]


@pytest.mark.parametrize("cwd", [{}, {"cwd": "."}])
@pytest.mark.parametrize(("command", "read"), [("cat a", "a"), ("ls", ".")])
def test_a_command_reads_its_working_folder_only_if_it_does(client, command, read, cwd):
    client.call("exec", command=command, **cwd)
    touched = audit_records(client.folder / "mantlet.toml")[-2]["resources"]
    assert [it["name"] for it in touched if it["kind"] == "file"] == [str(client.folder / read)]


def guarding(argument):
    return {"command": ["x"], "tools": {"t": {"args": {"a": argument}}}}


@pytest.mark.parametrize(
    ("server", "message"),
    [
        (guarding({"guard": "sql"}), "a.dialect: missing"),
        (guarding({"guard": "shell"}), "a.allow: missing"),
        (guarding({**SQL, "lift": ["sql.nothing"]}), "cannot lift 'sql.nothing'"),
        (guarding({"guard": "url", "allow_hosts": ["https://a/b"]}), "args.a: "),
        ({"command": ["x"], "egress": ["a b"]}, "one.egress: "),
        ({"url": "https://example.com/", "egress": []}, "does not apply to a url server"),
        ({"builtin": "fetch", "tools": {"fetsh": {}}}, 'Did you mean "fetch"'),
        (
            {**guarding({"guard": "shell", "allow": ["ls"]}), "roots": ["."], "cwd": "/"},
            "outside the roots",
        ),
        ({"builtin": "sql"}, "names no database"),
        ({"builtin": "sql", "database": "none.db"}, "is not a file"),
        ({"builtin": "files", "max_rows": 1}, "does not apply to a builtin files server"),
        ({"builtin": "fetch", "tools": {"fetch": {"args": {"url": SQL}}}}, "keeps its guard"),
    ],
)
def test_a_guard_that_cannot_be_built_is_refused_at_load(tmp_path, server, message):
    with pytest.raises(SetupError, match=message):
        load(write_config(tmp_path, {"one": server}))


def test_a_server_with_a_shell_guard_runs_where_its_commands_are_judged(tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "server.py").touch()
    server = guarding({"guard": "shell", "allow": ["ls"]})
    server |= {"command": ["python", "server.py", "-v"], "roots": ["project"]}
    loaded = load(write_config(tmp_path, {"one": server})).settings.servers["one"]
    assert loaded.cwd == str(tmp_path / "project")
    assert loaded.command == ("python", str(tmp_path / "server.py"), "-v")


@pytest.mark.parametrize(
    "server",
    [{"command": ["x"], "profile": "postgres"}, {"builtin": "sql", "database": "postgresql:///a"}],
)
def test_a_denial_for_any_tool_replaces_the_shipped_guard(tmp_path, server):
    config = write_config(tmp_path, {"one": {**server, "tools": {"*": {"args": {"sql": SQL}}}}})
    assert load(config).settings.servers["one"].tools["query"].args["sql"].deny_tables == (
        "secrets",
    )


def test_a_misspelt_tool_is_reported(gateway):
    tools = {name: {"args": {"sql": SQL}} for name in ("ehco", "echo")}
    client = gateway({"one": scripted("handshake", "--page", 5, tools=tools)})
    client.listed()
    eventually(lambda: "does not offer what the config names: ehco." in client.stderr)
