"""What report mode lets through, and what it does not. Pins, anomalies and our own servers have
their cases with their own tests."""

import contextlib
import json

import pytest

from tests.support.clients import StdioClient, rule_of
from tests.support.configs import audit_records, scripted, write_config

pytestmark = pytest.mark.slow

GUARDS = {
    "path": {"guard": "path"},
    "name": {"guard": "name"},
    "shell": {"guard": "shell", "allow": ["ls"]},
    "sql": {"guard": "sql", "dialect": "sqlite"},
    "url": {"guard": "url"},
    "record": {"guard": "record", "type": "Note"},
}
TOOLS = {
    **{kind: {"args": {"a": guard}} for kind, guard in GUARDS.items()},
    "read": {"labels": ["untrusted", "private"]},
    "send": {"labels": ["outward"]},
    "restore": {"labels": ["outward"], "args": {"to": {"restore": ["email"]}}},
    "once": {"limits": {"calls_per_minute": 1}},
    "forbidden": {},
    "asks": {},
}
POLICY = """
permit (principal, action, resource);
forbid (principal, action, resource == Tool::"one/forbidden");
forbid (principal, action, resource == Tool::"one/asks") unless { context.approved };
"""
LIFTED = [
    ("read", {"n": "text"}, "schema.invalid_arguments"),
    ("path", {}, "schema.guarded_missing"),
    ("path", {"a": "/elsewhere"}, "path.outside_root"),
    ("path", {"a": ".env"}, "path.credential"),
    ("name", {"a": "-x"}, "path.option_like"),
    ("shell", {"a": "pwd"}, "shell.program"),
    ("sql", {"a": "DELETE FROM t"}, "sql.write"),
    ("url", {"a": "ftp://example.com/"}, "url.scheme"),
    ("forbidden", {}, "policy.forbidden"),
    ("asks", {}, "policy.needs_approval"),
    ("send", {"to": "a"}, "flow.needs_approval"),
    ("send", {"text": "ghp_" + "aB3dE5gH7" * 4}, "dlp.secret_outward"),
]
KEPT = [
    ("path", {"a": "x", "A": "y"}, "wire.ambiguous_key"),
    ("path", {"a": "mantlet.toml"}, "path.protected"),
    ("path", {"a": ".mcp.json"}, "path.client_settings"),
    ("record", {"a": 1}, "policy.lookup_failed"),
    ("send", {"to": "TOKEN"}, "dlp.not_restorable"),
    ("restore", {"to": "TOKEN"}, "dlp.needs_approval"),
    ("once", {}, "limit.tool_rate"),
]


@contextlib.contextmanager
def started(folder, mode):
    schema = {"properties": {"n": {"type": "integer"}}}
    listed = json.dumps([{"name": name, "inputSchema": schema} for name in TOOLS])
    (folder / ".env").touch()  # one that is not there yet may be created
    (folder / "lookups.py").write_text("def note(id):\n    raise OSError\n")
    server = scripted("handshake", "--tools", listed, tools=TOOLS, roots=["."])
    config = write_config(
        folder,
        {"one": {**server, "env": {"CONTACT": "ann" + "@corp.example.org"}}},
        policy=POLICY,
        mode=mode,
        records={"Note": {"function": "lookups.py:note", "attributes": {}}},
        dlp={"actions": {"email": "tokenize"}},
    )
    with StdioClient(["-c", config], capabilities={}) as client:
        client.open()
        for tool in ("read", "once"):
            assert not client.call(tool).get("isError")
        yield client


@pytest.mark.parametrize("mode", ["enforce", "report"])
def test_which_rules_are_lifted(tmp_path, mode):
    with started(tmp_path, mode) as client:
        token = client.call("inspect")["structuredContent"]["env"]["CONTACT"]
        for tool, arguments, rule in KEPT + LIFTED * (mode == "enforce"):
            sent = {key: token if it == "TOKEN" else it for key, it in arguments.items()}
            assert rule_of(client.call(tool, **sent)) == rule
        if mode == "report":
            for tool, arguments, rule in LIFTED:
                assert not client.call(tool, **arguments).get("isError"), rule
            decisions = [it for it in audit_records() if it["event"] == "decision"]
            noted = [it["findings"][0]["rule"] for it in decisions[-len(LIFTED) :]]
            assert noted == [rule for _, _, rule in LIFTED]
            for name, rule in (("mantlet.toml", "protected"), (".mcp.json", "client_settings")):
                assert rule_of(client.call("path", a=["../x", name])) == f"path.{rule}"
