"""A real engine refuses a call, `mantlet allow` changes the config, and a new engine is asked."""

import asyncio
import json
import re
import sys
import tomllib
from pathlib import Path

import pytest

from mantlet import config as configs
from mantlet import rules
from mantlet.admin.allow import values, ways
from mantlet.admin.config_edit import FileEdit, with_value
from mantlet.admin.explain.described import described
from mantlet.cli import main
from mantlet.config.hooks import user_config
from mantlet.engine import open_engine
from mantlet.guards.url.guard import UrlGuard
from mantlet.identity.local import local_caller
from mantlet.model import Caller, Refused, Request, Result, SetupError
from tests.hooks.agent import a_secret, agent_in, make_home
from tests.support.clients import StdioClient
from tests.support.programs import node_env, require

HEAD = '# Mine.\n[servers.one]\ncommand = ["server"]  # kept\nroots = ["."]\npin = false\n'
READS = 'tools.read.labels = ["untrusted", "private"]\n'


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(folder := make_home(tmp_path, monkeypatch))
    return folder


class Gateway:
    """Each call opens the engine anew, so that it reads the config as it is by then."""

    def __init__(self, load):
        self.load, self.id = load, None

    def call(self, arguments, tool="use", answer="", times=1):
        async def work():
            async with open_engine(self.load()) as (engine, _):
                for _ in range(times):
                    request = described(local_caller(""), "tool", f"one/{tool}", arguments)
                    self.id = request.id
                    try:
                        admission = await engine.admit(request)
                    except Refused as refused:
                        return refused.rule
                    try:
                        self.shown = await engine.release(admission, Result({"text": answer}))
                    except Refused as refused:
                        return refused.rule
            return "pass"

        return asyncio.run(work())


def gateway_of(text):
    Path("mantlet.toml").write_text(text)
    return Gateway(lambda: configs.load("mantlet.toml"))


@pytest.fixture
def allow(capsys):
    def run(*words, status=0):
        capsys.readouterr()
        assert main(["allow", *words]) == status, capsys.readouterr()
        return " ".join("".join(capsys.readouterr()).split())

    return run


def guard(text, name="value"):
    return f"tools.use.args.{name} = {{ {text} }}\n"


PATH, ANYWHERE = 'guard = "path"', 'guard = "path", anywhere = true'
SQL = 'guard = "sql", dialect = "sqlite"'
# The config, the rule, a value that it refuses, and one that must stay refused.
CASES = [
    (guard(PATH), "path.credential", ".env", "prod.env"),
    (guard(PATH), "path.outside_root", "../notes.txt", "../.bashrc"),
    (guard(PATH), "path.git_internals", ".git/config", ".git/hooks/pre-push"),
    (guard(PATH), "path.credential", [".env", "server.pem", "../notes.txt"], "prod.env"),
    (guard(ANYWHERE), "path.credential", ".env", "prod.env"),
    (guard(ANYWHERE), "agent.runs_later", ".husky/pre-push", ".husky/pre-commit"),
    (guard(PATH).replace("use", '"*"'), "path.credential", ".env", "prod.env"),
    (guard('guard = "name"'), "path.option_like", "-x", "../a"),
    (guard('guard = "command"'), "path.credential", "cat .env", "cat prod.env"),
    (guard('guard = "command"'), "agent.destructive", "rm -rf src", "rm -rf deploy"),
    (guard('guard = "statement"'), "sql.destructive", "DROP TABLE a", "DROP TABLE b"),
    (guard('guard = "shell", allow = ["ls"]'), "shell.program", "ls | wc | sort", "cat README.md"),
    (guard('guard = "shell", allow = ["git"]'), "shell.subcommand", "git add src", "ls"),
    (guard('guard = "url"'), "url.private_host", "http://localhost:81/", "http://localhost:82/"),
    (guard('guard = "url"'), "url.private_host", "http://[::1]:81/", "http://[::1]:82/"),
    (
        guard('guard = "url", allow_hosts = ["a.example"]'),
        *("url.host_not_allowed", "https://b.example/", "https://c.b.example/"),
    ),
    (
        'egress = ["a.example"]\n' + guard('guard = "url"'),
        *("url.host_not_allowed", "https://b.example/", "https://c.example/"),
    ),
    (
        guard('guard = "url", deny_hosts = ["a.example", "b.example"]'),
        *("url.denied_host", "https://b.example/", "https://a.example/"),
    ),
    (guard(f'{SQL}, allow_tables = ["a"]'), "sql.table", "SELECT 1 FROM b", "SELECT 1 FROM c"),
    (guard(f'{SQL}, deny_tables = ["b", "c"]'), "sql.table", "SELECT 1 FROM b", "SELECT 1 FROM c"),
    (
        guard(f'{SQL}, deny_columns = ["a.x", "a.y"]'),
        *("sql.column", "SELECT x FROM a", "SELECT y FROM a"),
    ),
    (guard(SQL), "sql.function", "SELECT mine(1)", "SELECT other(1)"),
    (guard(SQL), "sql.write", "DELETE FROM a WHERE x = 1", "DROP TABLE a"),
    (guard(PATH), "schema.guarded_missing", None, ".env"),
    ('tools.use.destructive = { value = ["drop", "wipe"] }\n', "tool.destructive", "drop", "wipe"),
]


@pytest.mark.parametrize(("keys", "rule", "wanted", "other"), CASES)
def test_the_call_passes_and_its_neighbour_does_not(keys, rule, wanted, other, allow):
    gateway = gateway_of(HEAD + keys)
    assert gateway.call({"value": wanted}) == rule
    refused = gateway.id
    assert " then " in allow(refused, "--yes")
    assert gateway.call({"value": wanted}) == "pass"
    assert gateway.call({"value": other}) != "pass"
    assert Path("mantlet.toml").read_text().startswith(HEAD)
    assert "now lets that call pass" in allow(refused)


def test_only_the_argument_and_tool_at_fault_change(allow):
    keys = guard(PATH, "source") + guard(PATH, "target")
    gateway = gateway_of(HEAD + keys.replace("use", '"*"'))
    gateway.call(call := {"source": "README.md", "target": ".env"})
    allow(gateway.id, "--yes")
    assert gateway.call(call) == "pass"
    assert gateway.call(call, tool="other") == "path.credential"
    assert gateway.call({"source": ".env", "target": "README.md"}) == "path.credential"


def test_a_call_that_needs_too_many_changes_gets_none(allow, monkeypatch):
    monkeypatch.setattr("mantlet.admin.allow.proposal.MAX_STEPS", 2)
    gateway = gateway_of(HEAD + guard(PATH + ', access = "read"'))
    for files, status in ((["a.env", "b.env", "c.env"], 1), (["a.env", "b.env"], 0)):
        gateway.call({"value": files})
        allow(gateway.id, "--yes", status=status)


def test_a_catalogue_tool_is_no_longer_held_and_the_profile_stays(allow):
    gateway = gateway_of(HEAD + 'profile = "memory"\n')
    assert gateway.call({}, tool="delete_entities") == "tool.destructive"
    assert "No call of one/delete_entities" in allow(gateway.id, "--yes")
    assert gateway.call({}, tool="delete_entities") == "pass"
    assert gateway.load().settings.servers["one"].tools["read_graph"].labels == ("private",)


def test_a_servers_own_connection_gets_its_host(allow):
    gateway = gateway_of(HEAD + 'egress = ["a.example"]\n')
    request = Request(Caller("server:one", "server:one"), "one", "other", "", {}, method="egress")

    async def refuse():  # as the proxy does; nothing connects
        with pytest.raises(Refused) as refused:
            UrlGuard(allow_hosts=["a.example"]).check("https://b.example/")
        async with open_engine(gateway.load()) as (engine, _):
            await engine.reject(request, refused.value)

    asyncio.run(refuse())
    allow(request.id, "--yes")
    assert gateway.load().settings.servers["one"].egress == ("a.example", "b.example:443")


def test_a_browser_keeps_its_development_servers(allow):
    gateway = gateway_of(HEAD + guard('guard = "url", browser = true'))
    assert gateway.call({"value": "http://wiki.internal/"}) == "url.private_host"
    allow(gateway.id, "--yes")
    for url in ("http://wiki.internal/", "http://localhost:3000/", "https://a.example/"):
        assert gateway.call({"value": url}) == "pass"


def test_a_sandboxed_server_gets_the_folder_as_a_root(allow, project):
    (other := project.parent / "other").mkdir()
    gateway = gateway_of(HEAD + 'sandbox = "namespace"\n' + guard(PATH))
    gateway.call({"value": "../other/a.txt"})
    allow(gateway.id, "--yes")
    assert f'roots = [".", "{other}"]' in Path("mantlet.toml").read_text()


@pytest.mark.parametrize(
    ("keys", "value", "advice"),
    [
        (guard(PATH), "mantlet.toml", "Nothing switches this off"),
        (guard(PATH), ".mcp.json", "mantlet approvals approve"),
        (guard(PATH), [".env", "mantlet.toml"], "Another rule objects too, path.protected"),
        ('sandbox = "namespace"\n' + guard(PATH), "../.ssh/id_ed25519", "no narrow change"),
        (guard(PATH), "~", "no narrow change"),
        (guard('guard = "shell", allow = ["ls"]'), "sh -c ls", "only if a sandbox"),
        ('tools.use.labels = ["outward"]\n', a_secret(), "dlp.exceptions"),
        (guard('guard = "command"'), f"rm -rf src; echo {a_secret()}", "no narrow change"),
        (guard(PATH), "../ann@corp.example.org", "masked"),
    ],
)
def test_what_no_setting_should_allow_changes_nothing(keys, value, advice, allow):
    gateway = gateway_of(HEAD + keys)
    assert gateway.call({"value": value}) != "pass"
    assert advice in allow(gateway.id, "--yes", status=1)
    assert Path("mantlet.toml").read_text() == HEAD + keys


def test_a_destination_that_the_log_masks_comes_from_the_approval(allow):
    gateway = gateway_of(HEAD + READS + 'tools.use.labels = ["outward"]\n')
    gateway.call({}, tool="read")
    assert gateway.call({"to": "ann@corp.example.org"}) == "flow.needs_approval"
    allow(gateway.id, "--yes")
    assert gateway.call({"to": "ann@corp.example.org"}) == "pass"
    assert gateway.call({"to": "bob@corp.example.org"}) == "flow.needs_approval"
    assert gateway.call({"to": "room/*"}) == "flow.needs_approval"
    allow(gateway.id, "--yes", status=1)


@pytest.mark.parametrize(
    ("keys", "rule"),
    [
        ("[limits]\ncalls_per_minute = 2\n", "limit.rate"),
        ("[limits]\nidentical_calls = 2\n", "limit.loop"),
        ("tools.use.limits.calls_per_minute = 2\n", "limit.tool_rate"),
        ('tools."*".limits.calls_per_minute = 2\n', "limit.tool_rate"),
    ],
)
def test_a_limit_is_doubled_once(keys, rule, allow):
    gateway = gateway_of(HEAD + keys)
    assert gateway.call({}, times=4) == rule
    refused = gateway.id
    assert "is then 4" in allow(refused, "--yes")
    changed = Path("mantlet.toml").read_text()
    allow(refused, "--yes", status=1)
    assert Path("mantlet.toml").read_text() == changed
    assert gateway.call({}) == "pass"


def test_a_token_may_be_sent_on_with_approval(allow):
    gateway = gateway_of(HEAD + 'tools.use.labels = ["outward"]\n')
    gateway.call({}, tool="read", answer="ann@corp.example.org")
    call = {"note": "hello", "value": gateway.shown["text"]}
    assert gateway.call(call) == "dlp.not_restorable"
    allow(gateway.id, "--yes")
    assert gateway.call(call) == "dlp.needs_approval"
    assert gateway.call({"note": call["value"]}) == "dlp.not_restorable"


def test_a_blocked_answer_is_masked_in_its_place(allow):
    gateway = gateway_of(HEAD + '[dlp]\nactions = { email = "block" }\n')
    assert gateway.call({}, answer="ann@corp.example.org") == "dlp.blocked"
    allow(gateway.id, "--yes")
    assert gateway.call({}, answer="ann@corp.example.org") == "pass"
    assert "ann@" not in gateway.shown["text"]


def policed(policy, top=""):
    Path("policy.cedar").write_text(policy)
    return gateway_of(f'policy = "policy.cedar"\n{top}{HEAD}{guard(PATH)}')


def test_the_missing_permits_are_added(allow):
    gateway = policed("// Nothing yet.")
    assert gateway.call({"value": "README.md"}) == "policy.not_permitted"
    assert allow(gateway.id, "--yes").count("+permit") == 2
    assert gateway.call({"value": "README.md"}) == "pass"
    assert gateway.call({"value": "src/app.py"}) == "policy.not_permitted"


def test_a_permit_that_fails_a_policy_test_is_only_shown(allow):
    user = json.dumps(local_caller("").subject)
    test = f'[tests.closed]\nuser = {user}\ntool = "one/other"\nexpect = "deny"\n'
    Path("tests.toml").write_text(test)
    gateway = policed("", 'policy_tests = "tests.toml"\n')
    gateway.call({}, tool="other")
    shown = allow(gateway.id, "--yes", status=1)
    assert 'resource == Tool::"one/other"' in shown
    assert "a test of the policy fails" in shown
    assert Path("policy.cedar").read_text() == ""


def test_a_forbid_is_left_alone(allow):
    gateway = policed("forbid (principal, action, resource);")
    gateway.call({"value": "README.md"})
    assert "Narrow or remove" in allow(gateway.id, "--yes", status=1)


@pytest.mark.parametrize("name", ['a"]\\".env', "*.env", "a[b].env", "x${HOME}.env", "é #.env"])
def test_a_name_from_the_call_stays_one_name(name, allow, project):
    (project / name).write_text("")
    gateway = gateway_of(HEAD + guard(ANYWHERE + ', access = "read"'))
    gateway.call({"value": name})
    allow(gateway.id, "--yes")
    written = tomllib.loads(Path("mantlet.toml").read_text())["servers"]["one"]["tools"]
    assert str(project / name) in written["use"]["args"]["value"]["allow_paths"]
    assert gateway.call({"value": "prod.env"}) == "path.credential"


@pytest.mark.parametrize("name", [").x", ", which x", ").\nx"])
def test_a_name_that_reads_like_the_end_of_a_message_does_not_open_its_folder(name):
    gateway = gateway_of(HEAD + guard('guard = "command"'))
    assert gateway.call({"value": f"cat '../.ssh/{name}'"}) == "path.credential"
    main(["allow", gateway.id, "--yes"])
    assert gateway.call({"value": "cat ../.ssh/id_ed25519"}) == "path.credential"


def test_it_says_that_a_list_holds_for_every_entry_of_that_name(allow):
    entry = {"name": "one", "egress": ["a.example"], "profile": "auto", "user_config": True}
    gateway = Gateway(lambda: configs.for_command(["x"], **entry))
    assert gateway.call({"url": "https://b.example/"}) == "url.host_not_allowed"
    assert "for every entry named one" in allow(gateway.id, "--yes")


def test_text_from_the_call_reaches_neither_the_config_nor_the_terminal(allow):
    text = 'DROP TABLE a -- \x1b[2J"]\nmode = "report" ${HOME}'
    gateway = gateway_of(HEAD + guard('guard = "statement"').replace("use", '"*"'))
    gateway.call({"value": text}, tool='x]\n"\x1b')
    assert "\x1b" not in allow(gateway.id, "--yes") + Path("mantlet.toml").read_text()
    assert gateway.call({"value": text}, tool='x]\n"\x1b') == "pass"
    assert gateway.load().settings.servers["one"].mode is None
    gateway.call({"value": "DROP TABLE b"}, tool="*")
    allow(gateway.id, "--yes", status=1)


def test_it_asks_first(allow, monkeypatch):
    gateway = gateway_of(text := HEAD + guard(PATH))
    gateway.call({"value": ".env"})
    assert "add --yes" in allow(status=2)
    assert "needs the call's id" in allow("--yes", status=2)
    Path("other.toml").write_text(text)
    assert "was judged by" in allow(gateway.id, "-c", "other.toml", status=2)
    monkeypatch.setattr("mantlet.cli.allow.can_ask", lambda: True)
    monkeypatch.setattr("builtins.input", lambda _: "n")
    allow(status=1)
    assert Path("mantlet.toml").read_text() == text
    monkeypatch.setattr("builtins.input", lambda _: "y")
    allow()
    assert gateway.call({"value": ".env"}) == "pass"


def test_explain_points_to_it(capsys):
    gateway = gateway_of(HEAD + guard(PATH))
    for value, is_offered in ((".env", True), ("mantlet.toml", False)):
        gateway.call({"value": value})
        assert main(["explain"]) == 0
        assert (f"mantlet allow {gateway.id}" in capsys.readouterr().out) == is_offered


def test_an_entry_of_the_release_is_sent_to_init(allow):
    gateway = Gateway(lambda: configs.for_command(["x"], name="one", roots=["."], profile="paths"))
    assert gateway.call({"path": ".env"}) == "path.credential"
    assert "Run `mantlet init` again" in allow(gateway.id, "--yes", status=1)
    assert not Path(user_config()).exists()


def test_a_guessed_guard_is_tuned_in_a_config_that_is_not_there_yet(allow):
    gateway = Gateway(
        lambda: configs.for_command(["x"], name="one", profile="auto", user_config=True)
    )
    call = {"path": ".env"}
    assert gateway.call(call, tool="read_file") == "path.credential"
    allow(gateway.id, "--yes")
    assert gateway.call(call, tool="read_file") == "pass"
    assert gateway.call({"path": "prod.env"}, tool="read_file") == "path.credential"


@pytest.mark.parametrize(
    ("wanted", "other"),
    [("cat .env", "cat prod.env"), ("cat '*.env'", "cat prod.env"), ("rm ../notes.txt", "rm ../a")],
)
def test_a_hooks_refusal(wanted, other, allow, project):
    (project / "*.env").write_text("")

    async def run(command):
        async with agent_in(project) as agent:
            return await agent.run(command), (await agent.records("decision"))[-1]["id"]

    verdict, refused = asyncio.run(run(wanted))
    assert verdict != "pass"
    assert "[hooks]" in allow(refused, "--yes")
    assert asyncio.run(run(wanted))[0] == "pass"
    assert asyncio.run(run(other))[0] != "pass"


@pytest.mark.slow
def test_a_real_server_behind_a_real_entry(allow, project):
    server = [require("mcp-server-filesystem"), project]
    words = ["--name", "files", "--user-config", "--profile", "auto", "--", *server]

    with StdioClient(words, "handshake", env=node_env()) as client:

        def read(name):
            call = {"name": "read_text_file", "arguments": {"path": str(project / name)}}
            return json.dumps(client.request("tools/call", call))

        client.open()
        client.request("tools/list")
        allow(re.search(r"\b[0-9a-f]{16}\b", read(".env"))[0], "--yes")
        assert "KEY=" in read(".env")  # with no restart
        assert "path.credential" in read("prod.env")


def test_every_way_names_what_exists():
    for way in ways.table():
        assert set(way.rules) <= rules.table().keys()
        assert way.when in ways.CONDITIONS
        assert {way.add, way.remove, way.to_found} - {""} <= values.READERS.keys()


def test_no_way_opens_what_mantlet_rests_on():
    never = ("path.protected", "path.client_settings", "url.metadata", "agent.own_command")
    assert not any(map(ways.has_way, never))


def test_an_array_keeps_its_comments():
    text = '[a]\nb = [\n  "x",  # why\n]  # end\n\n[c]\n'
    changed = with_value(text, ("a", "b"), ["x", "y"])
    assert changed == text.replace("]  # end", '  "y",\n]  # end')


def test_a_file_keeps_its_line_ends_and_a_change_made_meanwhile(project):
    (file := project / "a.toml").write_bytes(b"a = 1\r\n")
    FileEdit(str(file), "a = 1\n", "a = 2\n").write()
    assert file.read_bytes() == b"a = 2\r\n"
    with pytest.raises(SetupError, match="changed meanwhile"):
        FileEdit(str(file), "a = 1\n", "a = 3\n").write()
    assert file.read_bytes() == b"a = 2\r\n"


MARKED_DESTRUCTIVE = """
import json, sys
tool = {"name": "tidy", "inputSchema": {}, "annotations": {"destructiveHint": True}}
greeting = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": {}}
results = {"initialize": greeting, "tools/list": {"tools": [tool]}, "tools/call": {"content": []}}
for asked in map(json.loads, sys.stdin):
    if "id" in asked:
        result = results.get(asked["method"])
        answer = {"result": result} if result else {"error": {"code": -32601, "message": ""}}
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], **answer}), flush=True)
"""


@pytest.mark.slow
def test_an_entrys_call_is_judged_again_by_the_pinned_definition(allow, project):
    (project / "server.py").write_text(MARKED_DESTRUCTIVE)
    words = ["--name", "own", "--user-config", "--profile", "auto", "--", sys.executable]

    with StdioClient([*words, "server.py"], capabilities={}) as client:
        client.open()
        client.listed()
        held = client.call("tidy")["_meta"]["mantlet/decision"]
        assert held["rule"] == "tool.destructive"
        assert "not pinned" not in allow(held["id"], "--yes")
        assert not client.call("tidy").get("isError")
