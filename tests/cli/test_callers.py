"""`mantlet callers`, and escalated signals, beside a running gateway."""

import asyncio
import json

import pytest

from mantlet.cli import main
from mantlet.config import load
from mantlet.engine import open_engine
from mantlet.identity.local import local_caller
from tests.support.clients import rule_of
from tests.support.configs import audit_records, journal, scripted


@pytest.fixture
def start(gateway, tmp_path):
    def start(name="editor", **settings):
        tools = {"inspect": {"labels": ["private"]}, "work": {"labels": ["outward"]}}
        server = scripted("handshake", "--journal", tmp_path / "journal", tools=tools)
        approvals = {"elicit": False}
        return gateway({"one": server}, client={"name": name}, approvals=approvals, **settings)

    return start


@pytest.fixture
def run(capsys):
    def run(*words, status=0):
        assert main(["callers", *map(str, words)]) == status
        out, err = capsys.readouterr()
        assert "\x1b" not in out + err
        return err if status else out

    return run


def passes(result):
    return not result.get("isError")


def test_without_state(run, state_folder):
    assert run("list", "--json") == "[]\n"
    assert "no caller has" in run("suspend", "nobody", status=2)
    assert list(state_folder.iterdir()) == []


@pytest.mark.slow
def test_changes_are_audited_and_take_effect_at_once(start, run, tmp_path):
    client, config = start(state="state"), ("-c", tmp_path / "mantlet.toml")
    client.call("inspect")
    [before] = json.loads(run("list", "--json", *config))
    assert (before["labels"], before["suspended"]) == (["private"], None)
    run("suspend", "editor", *config)
    assert rule_of(client.call("echo")) == "anomaly.suspended"
    assert len(journal(tmp_path / "journal")) == 1
    assert client.listed()
    assert "SUSPENDED" in run("list", *config)
    run("restore", before["id"], *config)
    assert passes(client.call("echo"))
    run("reset", before["subject"], *config)
    assert json.loads(run("list", "--json", *config))[0]["labels"] == []
    actions = [it["action"] for it in audit_records(config[1]) if it["event"] == "caller"]
    assert actions == ["suspend", "restore", "reset"]


@pytest.mark.slow
def test_a_name_must_fit_one_caller(start, run):
    clients = [start(), start("other\x1b[2J")]
    for client in clients:
        client.call("echo")
    assert "other" in run("list")
    subject = json.loads(run("list", "--json"))[0]["subject"]
    assert "2 callers" in run("suspend", subject, status=2)
    assert "no caller has" in run("suspend", "edit\udcff", status=2)
    run("suspend", "editor")
    assert [passes(client.call("echo")) for client in clients] == [False, True]


@pytest.mark.slow
def test_a_walk_through_ids_is_suspended(start, run):
    client = start(anomalies={"enumeration": "suspend"})
    assert sum(passes(client.call("echo", id=n)) for n in range(20)) == 15
    [alert] = [it for it in audit_records() if it["event"] == "alert"]
    assert (alert["rule"], alert["action"]) == ("anomaly.enumeration", "suspend")
    assert "15 ids in sequence" in run("list")
    assert "15 ids in sequence" in client.stderr


@pytest.mark.slow
@pytest.mark.parametrize("response", ["hold", "suspend"])
def test_the_first_use_of_a_risky_tool_waits_for_a_person(start, run, tmp_path, response):
    client = start(anomalies={"new_tool": response, "baseline_calls": 1})
    client.call("echo")
    assert rule_of(client.call("work")) == "anomaly.new_tool"
    decision = client.call("work")["_meta"]["mantlet/decision"]
    assert len(journal(tmp_path / "journal")) == 1
    if response == "hold":
        assert main(["approvals", "approve", decision["id"], "--yes"]) == 0
    else:
        assert decision["rule"] == "anomaly.suspended"
        run("restore", "editor")
    assert passes(client.call("work"))


@pytest.mark.slow
def test_a_policy_can_deny_on_a_signal(start, run):
    client = start(
        policy="""permit (principal, action, resource);
        forbid (principal, action, resource) when { context.signals.contains("enumeration") };"""
    )
    assert sum(passes(client.call("echo", id=n)) for n in range(20)) == 15
    run("restore", "editor")
    assert passes(client.call("echo", id=21))


@pytest.mark.slow
def test_a_gateways_calls_label_the_conversations_that_announced_them(start, run, tmp_path):
    client, config = start(state="state"), ("-c", tmp_path / "mantlet.toml")

    async def announce(conversation):
        async with open_engine(load(config[1])) as (engine, _):
            caller = local_caller("editor")
            await engine.conversations.expect(caller, conversation, "mcp__one__inspect", {})

    for conversation in ("first", "second"):
        asyncio.run(announce(conversation))
        client.call("inspect")
    assert "labels     none\n  conversation second: private\n" in run("list", *config)
    assert "no conversation" in run("reset", "editor", "--conversation", "", *config, status=2)
    assert "conversation second" in run("reset", "editor", "--conversation", "second", *config)
    [entry] = json.loads(run("list", "--json", *config))
    assert [(one["id"], one["labels"]) for one in entry["conversations"]] == [
        ("first", ["private"])
    ]
    assert audit_records(config[1])[-1]["conversation"] == "second"


@pytest.mark.slow
def test_a_local_client_is_suspended_before_its_first_call(start, run):
    assert "not an id" in run("suspend", "local:me:editor", "--unseen", status=2)
    run("suspend", "editor", "--unseen")
    assert rule_of(start().call("echo")) == "anomaly.suspended"
    assert passes(start("another").call("echo"))
