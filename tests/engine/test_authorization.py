"""The policy on resources and records, and its reloading, through a real gateway."""

import json

import pytest

from tests.support.clients import StdioClient, eventually, rule_of, text_of
from tests.support.configs import audit_records, scripted, write_config

pytestmark = pytest.mark.slow

POLICY = """
permit (principal, action == Action::"call", resource);
permit (principal, action == Action::"read", resource == Table::"public.users");
forbid (principal, action, resource == Column::"public.users.ssn");
permit (principal, action == Action::"connect", resource == Host::"example.com");
permit (principal, action == Action::"read", resource == Resource::"one/scripted://note");
permit (principal, action == Action::"read", resource is Note) when { resource.public };
"""
LOOKUP = """
def note(id):
    if id == "broken":
        raise OSError
    return {"open": {"public": True}, "closed": {"public": False}}.get(id)
"""
FILTER = {"type": "Note", "items": "notes", "id": "id"}
TOOLS = {
    "query": {"args": {"sql": {"guard": "sql", "dialect": "postgres"}}},
    "get": {"args": {"url": {"guard": "url"}}},
    "note": {"args": {"id": {"guard": "record", "type": "Note"}}},
    "search": {"filter": FILTER},
    "job": {"filter": {**FILTER, "items": "result.content.notes"}},
}
ALLOW_ALL = "permit (principal, action, resource);\n"


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    folder = tmp_path_factory.mktemp("authorization")
    (folder / "lookups.py").write_text(LOOKUP)
    listed = json.dumps([{"name": name, "inputSchema": {}} for name in TOOLS])
    records = {"Note": {"function": "lookups.py:note", "attributes": {"public": "boolean"}}}
    server = scripted("handshake", "--tools", listed, tools=TOOLS)
    config = write_config(folder, {"one": server}, policy=POLICY, records=records, state="state")
    with StdioClient(["-c", config]) as client:
        client.open()
        client.config = config
        yield client


@pytest.mark.parametrize(
    ("tool", "allowed", "refused"),
    [
        ("query", {"sql": "SELECT name FROM users"}, {"sql": "SELECT 1 FROM orders"}),
        ("query", {"sql": "SELECT count(*) FROM users"}, {"sql": "SELECT * FROM users"}),
        ("get", {"url": "https://example.com/"}, {"url": "https://example.org/"}),
        ("note", {"id": "open"}, {"id": "closed"}),
        ("note", {"id": ["open"]}, {"id": ["open", "closed"]}),
        ("note", {"id": "open"}, {"id": "broken"}),
    ],
)
def test_each_resource_is_judged(client, tool, allowed, refused):
    assert client.call(tool, **allowed)["structuredContent"] == allowed
    assert rule_of(client.call(tool, **refused)).startswith("policy.")


def test_a_missing_record_differs_from_a_forbidden_one_only_in_the_log(client):
    forbidden, missing = (client.call("note", id=name) for name in ("closed", "absent"))
    assert text_of(forbidden).replace("closed", "absent") == text_of(missing)
    assert rule_of(forbidden) == rule_of(missing)
    first, second = audit_records(client.config)[-2:]
    assert first["detail"].replace("closed", "absent") != second["detail"]


NOTES = [{"id": "open"}, {"id": "closed"}, {"id": "absent"}]


def test_a_search_shows_only_what_may_be_read(client):
    found = client.call("search", notes=NOTES)
    assert found["structuredContent"] == json.loads(text_of(found)) == {"notes": NOTES[:1]}
    assert audit_records(client.config)[-1]["findings"][0]["rule"] == "policy.filtered"


def test_so_does_the_result_of_a_task(client):
    task = client.request("tools/call", {"name": "job", "task": {}})["result"]["task"]
    waiting = client.start("tasks/result", {"taskId": task["taskId"]})
    client.send(
        {"id": client.expect("elicitation/create")["id"], "result": {"content": {"notes": NOTES}}}
    )
    reply = json.dumps(client.reply_to(waiting))
    assert "open" in reply
    assert "closed" not in reply


def test_resources_and_prompts_are_judged_and_hidden(client):
    assert "result" in client.request("resources/read", {"uri": "scripted://note"})
    assert client.listed("resources/list", "resources")
    assert client.listed("prompts/list", "prompts") == []
    for method, params in [
        ("resources/read", {"uri": "scripted://other"}),
        ("resources/subscribe", {"uri": "scripted://other"}),
        ("prompts/get", {"name": "greet"}),
        ("completion/complete", {"ref": {"type": "ref/prompt", "name": "greet"}}),
    ]:
        assert rule_of(client.request(method, params)) == "policy.not_permitted"


def test_a_changed_policy_takes_effect_and_a_broken_one_does_not(gateway, tmp_path):
    client = gateway({"one": scripted("handshake")}, policy=ALLOW_ALL)
    assert not client.call("echo").get("isError")

    file = tmp_path / "policy.cedar"
    file.write_text(ALLOW_ALL + 'forbid (principal, action, resource == Tool::"one/echo");')
    client.expect("notifications/tools/list_changed")
    assert rule_of(client.call("echo")) == "policy.forbidden"

    for count, spoil in enumerate([lambda: file.write_text("permit ("), file.unlink], 1):
        spoil()
        eventually(lambda: client.stderr.count("the policy is broken") == count)  # noqa: B023
        assert rule_of(client.call("echo")) == "policy.forbidden"
        assert not client.call("inspect").get("isError")
    records = audit_records()
    changes = [record for record in records if record["event"] == "policy"]
    assert [change["status"] for change in changes] == ["loaded", "rejected", "rejected"]
    assert records[0]["policy"] == changes[0]["previous"] != records[-2]["policy"]


def test_a_folder_above_a_forbidden_one_can_be_listed(gateway, tmp_path):
    (tmp_path / "hr").mkdir()
    policy = ALLOW_ALL + f'forbid (principal, action, resource in Folder::"{tmp_path}/hr");'
    client = gateway({"files": {"builtin": "files"}}, policy=policy)
    assert not client.call("list_directory")["isError"]
    assert rule_of(client.call("list_directory", path="hr")) == "policy.forbidden"
    assert rule_of(client.call("read_project_file", path="hr/a")) == "policy.forbidden"


def test_a_rule_on_labels_filters_records_too(gateway, tmp_path):
    (tmp_path / "lookups.py").write_text(LOOKUP)
    records = {"Note": {"function": "lookups.py:note", "attributes": {"public": "boolean"}}}
    rule = "forbid (principal, action, resource is Note) "
    rule += 'when { context.labels.contains("untrusted") };'
    tools = {"echo": {"filter": FILTER}, "work": {"labels": ["untrusted"]}}
    client = gateway(
        {"one": scripted("handshake", tools=tools)}, policy=ALLOW_ALL + rule, records=records
    )
    assert client.call("echo", notes=NOTES[:1])["structuredContent"] == {"notes": NOTES[:1]}
    client.call("work")
    assert client.call("echo", notes=NOTES[:1])["structuredContent"] == {"notes": []}
