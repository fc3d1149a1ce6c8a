"""A running gateway follows its config."""

import os
import signal
from pathlib import Path

import pytest

from mantlet.config.changes import NEEDS_RESTART, ConfigSource, without_restart
from mantlet.config.loading import load
from mantlet.engine.setup import open_reloader
from mantlet.model import SetupError
from tests.support.clients import HttpClient, StdioClient, eventually, rule_of, text_of
from tests.support.configs import audit_records, journal, scripted, write_config
from tests.support.processes import announced
from tests.support.programs import MANTLET, ROOT

slow = pytest.mark.slow

CHANGED = "notifications/tools/list_changed"
PLAIN = scripted("handshake")
MARKER = '"action": '
"""Part of the answer to `question` that the server itself has written."""
PERMIT = "permit (principal, action, resource);"


def inspected(client, tool="inspect"):
    return client.call(tool)["structuredContent"]


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


def reloads():
    return [record for record in audit_records() if record["event"] == "config"]


def start_asking(client, tool="question"):
    """Start a call that stays under way. Returns a function that finishes it."""
    request = client.start("tools/call", {"name": tool, "arguments": {}})
    question = client.expect("elicitation/create")

    def finish():
        answer = {"action": "accept", "content": {"name": "Ada"}}
        client.send({"id": question["id"], "result": answer})
        return client.reply_to(request)["result"]

    return finish


@slow
@pytest.mark.parametrize("revision", ["handshake", "stateless"])
def test_servers_come_and_go_and_the_others_keep_their_process(gateway, tmp_path, revision):
    client = gateway({"a": PLAIN}, revision)
    if client.stateless:
        client.start("subscriptions/listen", {"notifications": {"toolsListChanged": True}})
        client.expect("notifications/subscriptions/acknowledged")
    first = inspected(client)["pid"]

    write_config(tmp_path, {"a": PLAIN, "b": PLAIN})
    client.expect(CHANGED)
    assert {"a__echo", "b__echo"} <= {tool["name"] for tool in client.listed()}
    assert inspected(client, "a__inspect")["pid"] == first
    second = inspected(client, "b__inspect")["pid"]

    write_config(tmp_path, {"b": PLAIN})
    assert inspected(client)["pid"] == second
    eventually(lambda: not is_running(first))
    assert [record["changed"] for record in reloads()] == [["servers.b"], ["servers.a"]]


@slow
def test_the_next_call_of_an_entry_sees_the_users_config(tmp_path):
    file = tmp_path / "settings/mantlet/mantlet.toml"
    words = ["--name", "notes", "--user-config", "--", *PLAIN["command"]]
    env = {"XDG_CONFIG_HOME": str(tmp_path / "settings"), "FROM_THE_CLIENT": "kept"}
    with StdioClient(words, env=env) as client:
        client.open()
        before = inspected(client)
        file.parent.mkdir(parents=True)
        file.write_text('[servers.notes]\ntools.echo.args.url = { guard = "url" }')
        assert rule_of(client.call("echo", url="ftp://example.com/")).startswith("url.")
        file.write_text("")
        assert not client.call("echo", url="ftp://example.com/").get("isError")
        assert inspected(client)["pid"] == before["pid"]
        assert before["env"]["FROM_THE_CLIENT"] == "kept"


@slow
def test_a_relaunched_server_finishes_its_call_under_the_old_config(gateway, tmp_path):
    log = tmp_path / "journal"
    server = scripted("handshake", "--journal", log)
    client = gateway({"a": server})
    old = inspected(client)["pid"]
    client.request("resources/subscribe", {"uri": "note://a"})
    finish = start_asking(client)

    dlp = {"patterns": {"marker": MARKER}}
    write_config(tmp_path, {"a": server | {"env": {"NEW": "1"}}}, dlp=dlp)
    client.expect(CHANGED)
    assert is_running(old)
    assert MARKER in text_of(finish())

    assert inspected(client)["env"]["NEW"] == "1"
    assert not is_running(old)
    assert len(journal(log, "resources/subscribe")) == 2
    client.call("touch", uri="note://a")
    client.expect("notifications/resources/updated")
    assert "<REDACTED_MARKER" in text_of(start_asking(client)())


@slow
def test_a_removed_server_finishes_its_call(gateway, tmp_path):
    client = gateway({"a": PLAIN, "b": PLAIN})
    finish = start_asking(client, "a__question")
    write_config(tmp_path, {"b": PLAIN, "c": PLAIN})
    assert "Unknown name" in client.request("tools/call", {"name": "a__echo"})["error"]["message"]
    assert "Ada" in text_of(finish())


@slow
def test_a_changed_command_still_waits_for_a_person(gateway, tmp_path):
    client = gateway({"a": PLAIN})
    inspected(client)
    write_config(tmp_path, {"a": scripted("handshake", "--journal", tmp_path / "journal")})
    assert rule_of(client.call("echo")) == "pin.changed"
    assert not (tmp_path / "journal").exists()


@slow
def test_limits_and_labels_are_not_reset(gateway, tmp_path):
    tools = {
        "inspect": {"labels": ["private", "untrusted"]},
        "echo": {"labels": ["outward"]},
        "work": {"limits": {"calls_per_minute": 1}},
        "question": {"limits": {"concurrent_calls": 1}},
    }
    client = gateway({"a": PLAIN | {"tools": tools}})
    client.call("work")
    inspected(client)
    finish = start_asking(client)
    write_config(tmp_path, {"a": PLAIN | {"tools": tools}}, approvals={"elicit": False})
    assert rule_of(client.call("work")).startswith("limit.")
    assert rule_of(client.call("question")).startswith("limit.")
    assert rule_of(client.call("echo", to="https://example.com")).startswith("flow.")
    assert "Ada" in text_of(finish())
    assert reloads()[0]["changed"] == ["approvals"]


@slow
def test_a_bad_config_is_reported_once_and_the_old_one_kept(gateway, tmp_path):
    client = gateway({"a": PLAIN})
    pid = inspected(client)["pid"]
    file = tmp_path / "mantlet.toml"
    for text in ("\nmode = report", None):
        file.write_text(text) if text else file.unlink()
        assert inspected(client)["pid"] == inspected(client)["pid"] == pid
    eventually(lambda: f"stays in force: {file}:2: not valid TOML" in client.stderr)

    # The remedy lies in another file, which is written later.
    write_config(tmp_path, {"a": PLAIN}, policy="")
    (tmp_path / "policy.cedar").unlink()
    assert inspected(client)["pid"] == pid
    (tmp_path / "policy.cedar").write_text("")
    client.expect(CHANGED)
    assert rule_of(client.call("echo")).startswith("policy.")
    (tmp_path / "policy.cedar").write_text(PERMIT)
    assert inspected(client)["pid"] == pid
    assert [record["status"] for record in reloads()] == [*["rejected"] * 3, "loaded"]


@slow
def test_serve_follows_a_replaced_link_and_sighup(tmp_path):
    for version, servers in (("v1", {"a": PLAIN}), ("v2", {"a": PLAIN, "b": PLAIN})):
        (tmp_path / version).mkdir()
        write_config(tmp_path / version, servers, http={"drain_seconds": len(servers)})
    (tmp_path / "..data").symlink_to("v1")
    (tmp_path / "mantlet.toml").symlink_to("..data/mantlet.toml")
    command = [*MANTLET, "serve", "-c", tmp_path / "mantlet.toml", "--port", "0"]
    with announced(command) as server, HttpClient(server.url) as client:
        client.open()
        pid = inspected(client)["pid"]
        (tmp_path / "next").symlink_to("v2")
        (tmp_path / "next").replace(tmp_path / "..data")
        client.expect(CHANGED)
        assert inspected(client, "a__inspect")["pid"] == pid
        eventually(lambda: "only a restart changes http" in server.stderr)

        server.process.send_signal(signal.SIGHUP)
        client.expect(CHANGED)
        assert inspected(client, "a__inspect")["pid"] == pid
    found = [(record["changed"], record["needs_restart"]) for record in reloads()]
    assert found == [(["servers.b"], ["http"]), ([], ["http"])]


@slow
def test_run_ends_with_its_terminal(gateway):
    client = gateway({"a": PLAIN})
    pid = inspected(client)["pid"]
    client.process.send_signal(signal.SIGHUP)
    assert client.process.wait(30) == 0
    assert "SIGHUP" in client.stderr
    assert not is_running(pid)


def test_a_key_that_needs_a_restart_keeps_its_running_value(tmp_path):
    running = load(write_config(tmp_path, {"a": PLAIN}))
    limits = {"message_bytes": 1000, "calls_per_minute": 5}
    new = load(write_config(tmp_path, {"a": PLAIN}, state="elsewhere", limits=limits))
    config, waiting = without_restart(running, new)
    assert waiting == ["state", "limits.message_bytes"]
    assert config.state == running.state
    assert config.settings.limits.message_bytes == running.settings.limits.message_bytes
    assert config.settings.limits.calls_per_minute == 5
    assert {running.state, new.state} <= {*config.protected}


def test_callers_who_still_sign_in_keep_their_policy(tmp_path):
    auth = {"issuer": "https://id.example.com", "audience": "https://mcp.example.com/mcp"}
    running = load(write_config(tmp_path, {"a": PLAIN}, policy=PERMIT, auth=auth))
    with pytest.raises(SetupError, match="until a restart changes auth, auth: needs a policy"):
        without_restart(running, load(write_config(tmp_path, {"a": PLAIN})))


@slow
async def test_a_policy_cannot_read_a_claim_that_waits_for_a_restart(tmp_path):
    """Tokens are read as at the start, so the claim would be missing and its `forbid` idle."""
    auth = {"issuer": "https://id.example.com", "audience": "https://mcp.example.com/mcp"}
    file = write_config(tmp_path, {"a": PLAIN}, policy=PERMIT, auth=auth)
    async with open_reloader(ConfigSource(str(file), lambda: load(file))) as reloader:
        before = reloader.current.checks.policy.version
        barred = "forbid (principal, action, resource) when { principal.claims has guest };"
        auth["claims"] = {"guest": "boolean"}
        write_config(tmp_path, {"a": PLAIN}, policy=PERMIT + barred, auth=auth)
        await reloader.catch_up()
        assert reloader.current.checks.policy.version == before
    [record, *_] = (record for record in audit_records(file) if record["event"] == "config")
    assert (record["status"], "restart changes auth" in record["message"]) == ("rejected", True)


def test_the_reference_names_the_keys_that_need_a_restart():
    page = Path(ROOT, "docs/reference/reloading.md").read_text()
    section = page.partition("## Keys that need a restart\n\n")[2].partition("\n\n")[0]
    assert tuple(section.split("`")[1::2]) == NEEDS_RESTART


@slow
def test_clients_are_told_to_listen_although_the_server_never_changes(gateway, tmp_path):
    client = gateway({"files": {"builtin": "files"}}, "stateless")
    assert client.greeting["capabilities"]["tools"]["listChanged"] is True
    client.start("subscriptions/listen", {"notifications": {"toolsListChanged": True}})
    client.expect("notifications/subscriptions/acknowledged")
    write_config(tmp_path, {"files": {"builtin": "files"}, "more": {"builtin": "files"}})
    client.expect(CHANGED)
    assert "more__list_directory" in {tool["name"] for tool in client.listed()}
