"""The stages, through a real gateway: what is refused never reaches the server."""

import json
import sqlite3

import pytest

from tests.support.clients import StdioClient, eventually, rule_of, text_of
from tests.support.configs import audit_records, journal, scripted, write_config

PATH = {"guard": "path"}
TOOLS = {
    "add": {"properties": {"a": {"type": "integer", "maximum": 9}}, "required": ["a"]},
    "remote": {"$ref": "file:///etc/hostname"},
    "ahead": {"properties": {"a": {"pattern": "^(?!x)"}}},
    "read": {"properties": {"path": {}}},
    "defaulted": {"properties": {"path": {"default": ".."}}},
    "endless": {"allOf": [{"$ref": "#"}, {"$ref": "#"}]},
    "optional": {},
    "nested": {},
}
GUARDS = {
    "read": {"args": {"path": PATH}},
    "defaulted": {"args": {"path": PATH}},
    "optional": {"args": {"path": {**PATH, "optional": True, "lift": ["path.credential"]}}},
    "nested": {"args": {"files.path": PATH}},
}
POLICY = """
permit (principal, action, resource);
forbid (principal, action, resource == Tool::"one/crash");
forbid (principal, action, resource == Tool::"one/touch") unless { context.approved };
"""


def server(folder, **settings):
    tools = json.dumps([{"name": name, "inputSchema": schema} for name, schema in TOOLS.items()])
    options = ("--tools", tools, "--journal", folder / "journal")
    return {"one": scripted("handshake", *options, roots=["."], tools=GUARDS, **settings)}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stages")
    (folder / ".env").touch()  # one that is not there yet may be created
    config = write_config(
        folder, server(folder), policy=POLICY, state="state", approvals={"elicit": False}
    )
    with StdioClient(["-c", config]) as client:
        client.open()
        client.folder = folder
        yield client


@pytest.mark.parametrize(
    ("tool", "arguments", "rule"),
    [
        ("nothing", {}, "schema.unknown_tool"),
        ("add", {}, "schema.invalid_arguments"),
        ("add", {"a": "one"}, "schema.invalid_arguments"),
        ("add", {"a": 10**30}, "schema.invalid_arguments"),
        ("ahead", {"a": "x"}, "schema.invalid_arguments"),
        ("endless", {}, "schema.unusable"),
        ("read", {"path": "../x"}, "path.outside_root"),
        ("read", {"path": ["a", "/"]}, "path.outside_root"),
        ("read", {"path": ".env"}, "path.credential"),
        ("read", {"path": "mantlet.toml"}, "path.protected"),
        ("read", {"path": "policy.cedar"}, "path.protected"),
        ("read", {"path": "state/mantlet.db"}, "path.protected"),
        ("read", {"path": {"x": "/"}}, "path.invalid"),
        ("read", {"path": "a", "Path": "/"}, "wire.ambiguous_key"),
        ("read", {}, "schema.guarded_missing"),
        ("read", {"path": None}, "schema.guarded_missing"),
        ("read", {"path": []}, "schema.guarded_missing"),
        ("defaulted", {}, "path.outside_root"),
        ("optional", {"PATH": "/"}, "wire.ambiguous_key"),
        ("nested", {"files": [{"path": "a"}, {"path": "/"}]}, "path.outside_root"),
        ("nested", {"files": '[{"path": "/"}]'}, "schema.guarded_type"),
        ("crash", {}, "policy.forbidden"),
        ("touch", {"uri": "a"}, "policy.needs_approval"),
    ],
)
def test_refused(client, tool, arguments, rule):
    before = len(journal(client.folder / "journal"))
    result = client.call(tool, **arguments)
    assert result["isError"]
    assert text_of(result).startswith("Mantlet ")
    outcome = "hold" if rule == "policy.needs_approval" else "deny"
    decision = result["_meta"]["mantlet/decision"]
    assert (decision["rule"], decision["outcome"]) == (rule, outcome)
    client.call("echo")
    assert len(journal(client.folder / "journal")) == before + 1


@pytest.mark.parametrize(
    ("tool", "arguments", "forwarded"),
    [
        ("add", {"a": 9, "more": 1}, {"a": 9, "more": 1}),
        ("add", {"a": "7"}, {"a": "7"}),
        ("remote", {"a": 1}, {"a": 1}),
        ("ahead", {"a": "y"}, {"a": "y"}),
        ("read", {"path": "logs/a.log"}, {"path": "ROOT/logs/a.log"}),
        ("read", {"path": ["a", "./b"]}, {"path": ["ROOT/a", "ROOT/./b"]}),
        ("read", {"path": '["x"]'}, {"path": 'ROOT/["x"]'}),
        ("optional", {}, {}),
        ("optional", {"path": ".env"}, {"path": "ROOT/.env"}),
        ("nested", {"files": [{"path": "a", "n": 1}]}, {"files": [{"path": "ROOT/a", "n": 1}]}),
    ],
)
def test_the_checked_arguments_are_the_ones_forwarded(client, tool, arguments, forwarded):
    expected = json.loads(json.dumps(forwarded).replace("ROOT", str(client.folder)))
    assert client.call(tool, **arguments)["structuredContent"] == expected


def test_only_a_tool_that_can_never_be_called_is_unlisted(client):
    names = [tool["name"] for tool in client.listed()]
    assert client.notifications("notifications/message"), "a notification came ahead of the list"
    assert "crash" not in names
    assert {"echo", "touch"} <= set(names)


def test_each_call_leaves_its_records(client):
    refused = client.call("add", a="one")["_meta"]["mantlet/decision"]["id"]
    client.call("read", path="a.txt", note="ordinary")
    records = audit_records(client.folder / "mantlet.toml")
    denial, intent, result = records[-3:]
    assert (denial["id"], denial["outcome"], denial["tool"]) == (refused, "deny", "add")
    assert (intent["outcome"], intent["caller"]["client"]) == ("allow", "test-client")
    assert intent["resources"] == [
        {"kind": "file", "name": f"{client.folder}/a.txt", "action": "write"}
    ]
    assert (result["id"], result["status"]) == (intent["id"], "ok")
    assert intent["client_version"] == "1"
    assert denial["arguments"] == {"a": "one"}
    assert intent["arguments"] == {"path": "a.txt", "note": "ordinary"}


def test_the_recorded_arguments_are_masked_and_bounded(client):
    mail, password, card = "ann" + "@corp.example.org", "tr0ub4dor" + "&3x", 4111111111111111
    nested = {mail: [f"to {mail}", card, 7, 1.5], "password": password, "body": "x " * 3000}
    client.call("add", a=nested)
    client.call("add", a=["word"] * 5000)
    small, large = (it["arguments"] for it in audit_records(client.folder / "mantlet.toml")[-2:])
    for private in (mail, password, str(card)):
        assert private not in json.dumps(small)
    assert small["a"]["body"] == "[6000 characters]"
    assert next(iter(small["a"].values()))[2:] == [7, "1.5"]
    assert large == "[35021 bytes]"
    for bulky in ({str(n): "x" * 99 for n in range(200)}, [0] * 20_000):
        client.call("add", a=bulky, b=f"send({mail})")
        kept = audit_records(client.folder / "mantlet.toml")[-1]["arguments"]
        assert kept["a"] == f"[{len(json.dumps(bulky, separators=',:'))} bytes]"
        assert (kept["b"].startswith("send("), mail in kept["b"]) == (True, False)


def test_report_mode_notes_objections_and_forwards(gateway, tmp_path):
    policy = 'permit (principal, action, resource == Tool::"one/echo");'
    client = gateway(server(tmp_path, mode="report"), policy=policy)
    assert "read" in [tool["name"] for tool in client.listed()]
    assert client.call("read", path="../x")["structuredContent"] == {"path": "../x"}
    intent = audit_records()[0]
    assert (intent["outcome"], intent["mode"]) == ("allow", "report")
    assert [it["rule"] for it in intent["findings"]] == [
        "path.outside_root",
        "policy.not_permitted",
    ]
    assert rule_of(client.call("read", path="a", Path="b")) == "wire.ambiguous_key"
    assert rule_of(client.call("read", path="mantlet.toml")) == "path.protected"


def test_nothing_is_forwarded_while_the_log_cannot_be_written(gateway, tmp_path, state_folder):
    client = gateway(server(tmp_path))
    database = sqlite3.connect(state_folder / "mantlet.db", isolation_level=None)
    database.execute("ALTER TABLE audit RENAME TO away")
    assert rule_of(client.call("echo")) == "policy.audit_unavailable"
    assert rule_of(client.request("resources/read", {"uri": "a://b"})) == "policy.audit_unavailable"
    database.execute("ALTER TABLE away RENAME TO audit")
    assert not client.call("echo").get("isError")
    assert len(journal(tmp_path / "journal")) == 1
    assert journal(tmp_path / "journal", "resources/read") == []

    asking = client.start("tools/call", {"name": "question"})
    question = client.expect("elicitation/create")
    database.execute("ALTER TABLE audit RENAME TO away")
    database.close()
    client.send({"id": question["id"], "result": {}})
    assert "although the call has run" in text_of(client.reply_to(asking)["result"])


def test_a_profile_is_recognised_by_the_servers_own_name(tmp_path):
    tool = json.dumps([{"name": "read_text_file", "inputSchema": {"properties": {"path": {}}}}])
    command = scripted("handshake", "--name", "secure-filesystem-server", "--tools", tool)[
        "command"
    ]
    for roots, rule in [(["--root", tmp_path], "path.outside_root"), ([], "path.no_roots")]:
        with StdioClient([*roots, "--", *command]) as client:
            client.open()
            assert rule_of(client.call("read_text_file", path="../x")) == rule


def test_root_still_holds_for_a_server_that_no_profile_knows(tmp_path):
    tool = json.dumps([{"name": "open", "inputSchema": {"properties": {"file_path": {}}}}])
    command = scripted("handshake", "--tools", tool)["command"]
    with StdioClient(["--root", tmp_path, "--", *command]) as client:
        client.open()
        assert rule_of(client.call("open", file_path="../x")) == "path.outside_root"
        assert not client.call("open", file_path="x").get("isError")
        eventually(lambda: "no profile knows this server" in client.stderr)


def test_a_hidden_tool_does_not_describe_itself_in_a_refusal(gateway, tmp_path):
    client = gateway(server(tmp_path), policy="forbid (principal, action, resource);")
    assert rule_of(client.call("add")) == "policy.forbidden"


def test_a_server_cannot_speak_in_our_name(client):
    forged = {"mantlet/decision": {"outcome": "hold"}, "other": 1}
    assert client.call("answer", result={"_meta": forged})["_meta"] == {"other": 1}


def test_what_is_turned_away_before_the_pipeline_is_recorded_too(gateway, tmp_path):
    client = gateway({**server(tmp_path), "down": {"command": ["no-such-program"]}})
    client.send_line(b'{"jsonrpc":"2.0","id":"x","method":"a","method":"tools/call"}')
    client.reply_to("x")
    client.request("tools/call", {"name": "one__echo", "requestState": "made up"})
    client.request("tools/call", {"name": "nobody__echo"})
    client.call("down__echo")
    assert [(record["rule"], record.get("tool")) for record in audit_records()] == [
        ("wire.duplicate_key", None),
        ("wire.request_state", "one__echo"),
        ("wire.undeliverable", "nobody__echo"),
        ("wire.undeliverable", "down__echo"),
    ]


def test_only_mcps_own_notifications_reach_a_server(client):
    for method in ("notifications/made_up", "notifications/roots/list_changed"):
        client.send({"method": method})
    client.call("echo")
    assert journal(client.folder / "journal", "notifications/roots/list_changed")
    assert not journal(client.folder / "journal", "notifications/made_up")
