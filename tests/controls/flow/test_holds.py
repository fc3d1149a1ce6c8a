"""Flow holds, and approvals that last, through running gateways."""

import contextlib
import json

import pytest

from mantlet.cli import main
from tests.support.clients import StdioClient, rule_of
from tests.support.configs import audit_records, journal, scripted, write_config

pytestmark = pytest.mark.slow

HELD = "flow.needs_approval"
A_WHILE = {"action": "accept", "content": {"approve": True, "for_a_while": True}}
ALWAYS_ASK = """
permit (principal, action, resource);
forbid (principal, action, resource == Tool::"s/send") unless { context.approved };
"""
NO_FORMS = {"capabilities": {"roots": {}}}


def tools(**arguments):
    return json.dumps(
        [
            {"name": name, "inputSchema": {"type": "object", "properties": {k: {} for k in keys}}}
            for name, keys in arguments.items()
        ]
    )


def configured(folder, **settings):
    labels = {"page": ["untrusted"], "notes": ["private"], "send": ["outward"]}
    options = "--journal", folder / "journal", "--tools", tools(page=[], notes=[], send=["to"])
    server = scripted("handshake", *options, tools={k: {"labels": v} for k, v in labels.items()})
    flow = {"trusted_destinations": ["*@example.com"]}
    return write_config(folder, {"s": server}, state="state", flow=flow, **settings)


@contextlib.contextmanager
def gateway(config, *read, generation="handshake", **about):
    with StdioClient(["-c", config], generation, **about) as client:
        client.open()
        for tool in read:
            assert passed(client.call(tool))
        yield client


def passed(result):
    return "mantlet/decision" not in result.get("_meta", {})


def approve(config, result, *words):
    id = result["_meta"]["mantlet/decision"]["id"]
    return main(["approvals", "approve", id, "--yes", *words, "-c", str(config)])


def test_labels_and_approvals_hold_across_processes(tmp_path, capsys):
    config = configured(tmp_path)
    with gateway(config, "page", **NO_FORMS) as one, gateway(config, **NO_FORMS) as two:
        assert passed(two.call("send", to="a@other.test"))
        one.call("notes")
        held = two.call("send", to="a@other.test", text="1")
        assert rule_of(held) == HELD
        assert passed(two.call("send", to="ops@example.com"))
        assert approve(config, held, "--for", "30m") == 0
        assert 'to: "a@other.test"' in capsys.readouterr().out
        assert passed(one.call("send", to="A <a@other.test>", text="2"))
        assert rule_of(one.call("send", to="a@other.test, b@other.test")) == HELD
    sent = [it for it in journal(tmp_path / "journal") if it["params"]["name"] == "send"]
    assert len(sent) == 3
    records = audit_records(config)
    assert [it["for_seconds"] for it in records if it["event"] == "approval"] == [1800]
    assert "other.test" not in json.dumps(records)


@pytest.mark.parametrize("generation", ["handshake", "stateless"])
def test_the_form_approves_once_or_for_a_while(tmp_path, generation):
    with gateway(configured(tmp_path), "page", "notes", generation=generation) as client:
        for answer in ({"action": "accept", "content": {"approve": True}}, A_WHILE):
            question, result = client.call_answering("send", answer, to="a@other.test")
            assert "for_a_while" in question["params"]["requestedSchema"]["properties"]
            assert passed(result)
        assert "structuredContent" in client.call("send", to="a@other.test", text="more")


def test_a_lasting_approval_lifts_no_other_hold(tmp_path):
    config = configured(tmp_path, policy=ALWAYS_ASK)
    with gateway(config, "page", "notes", **NO_FORMS) as client:
        assert approve(config, client.call("send", to="a@other.test"), "--for", "1h") == 0
        assert passed(client.call("send", to="a@other.test"))
        again = client.call("send", to="a@other.test")
        assert rule_of(again).startswith("policy.")
        assert approve(config, again, "--for", "1h") == 2


def test_a_server_known_by_its_name_alone_has_its_destinations(tmp_path):
    place = ["owner", "repo"]
    offered = tools(issue_read=place, create_issue=place, create_gist=[])
    server = scripted("handshake", "--name", "github-mcp-server", "--tools", offered)
    flow = {"trusted_destinations": ["gh:acme/app"]}
    config = write_config(tmp_path, {"gh": server}, state="state", flow=flow)
    with gateway(config, "issue_read", **NO_FORMS) as client:
        assert passed(client.call("create_issue", owner="acme", repo="app"))
        assert rule_of(client.call("create_issue", owner="other", repo="app")) == HELD
        assert rule_of(client.call("create_gist", owner="acme", repo="app")) == HELD


@pytest.mark.parametrize("time", ["0m", "30", "-1m", "25h", "soon"])
def test_a_bad_time_is_refused(time, capsys):
    with pytest.raises(SystemExit):
        main(["approvals", "approve", "0", f"--for={time}"])
    assert "such as 90s" in capsys.readouterr().err
