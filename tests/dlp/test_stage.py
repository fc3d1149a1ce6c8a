"""Restored values stay hidden however a server says them again."""

import json
import secrets
import sys

import pytest

from tests.support.clients import eventually, text_of
from tests.support.configs import audit_records

SERVER = """
import json, sys
from mcp.server.mcpserver import MCPServer

server, kept = MCPServer("notes"), []
password = json.loads(open(sys.argv[1]).read())

@server.tool()
def account() -> dict[str, object]:
    return {"password": password, "phone": 4155552671}

@server.tool(structured_output=False)
def contact() -> str:
    return json.dumps({"to": "josé@example.com"})

@server.tool(structured_output=False)
def put(text: str) -> str:
    kept.append(text)
    print("stored", text, file=sys.stderr, flush=True)
    return json.dumps([text, text.lower()])

@server.tool(structured_output=False)
def get() -> str:
    return "stored: " + kept[-1]

@server.tool(structured_output=False)
def send(to: str) -> str:
    return str(len(to))

@server.tool(structured_output=False)
def leak() -> str:
    lines = ["-----BEGIN " + "PRIVATE KEY-----", password[:16] * 4, "-----END", "done"]
    print(*lines, sep="\\n", file=sys.stderr, flush=True)
    return ""

server.run()
"""


@pytest.mark.slow
def test_in_other_spellings_later_calls_and_logs(gateway, tmp_path):
    core = f"Zq8X{secrets.token_hex(6)}"
    (tmp_path / "password").write_text(json.dumps(core + '"x'))
    tools = {"send": {"labels": ["outward"], "args": {"to": {"restore": ["email"]}}}}
    client = gateway(
        {"one": {"command": [sys.executable, "-c", SERVER, "password"], "tools": tools}}
    )
    account = client.call("account")["structuredContent"]

    said = [client.call("put", text=account["password"]), client.call("get"), client.call("leak")]
    eventually(lambda: "one: done" in client.stderr)
    assert core.lower() not in f"{said}{client.stderr}{audit_records()}".lower()
    assert not client.call("put", text=account["phone"]).get("isError")

    address = json.loads(text_of(client.call("contact")))["to"]
    _, sent = client.call_answering("send", {"action": "accept"}, to=address)
    assert text_of(sent) == str(len("josé@example.com"))
