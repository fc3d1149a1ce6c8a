"""Exports full of private values, through a real gateway."""

import json
import re
import sys

import pytest

from mantlet.dlp.notice import with_notice
from mantlet.model import Result
from tests.support.clients import text_of
from tests.support.configs import audit_records

SERVER = """
from mcp.server.mcpserver import MCPServer

server = MCPServer("crm")

@server.tool(structured_output=False)
def export(first: int, count: int) -> str:
    return "\\n".join(f"Ann,ann{n}@corp.example" for n in range(first, first + count))

@server.tool(structured_output=False)
def number_of(address: str) -> str:
    return address.removeprefix("ann").partition("@")[0]

server.run()
"""
TOKEN = re.compile(r"<REDACTED_EMAIL_[a-z2-7]{26}>")
MASK = "<REDACTED_EMAIL_MASKED>"


@pytest.mark.slow
def test_a_full_vault_masks_what_it_cannot_keep_and_says_so(gateway):
    client = gateway({"crm": {"command": [sys.executable, "-c", SERVER]}}, dlp={"vault": "memory"})
    first = client.call("export", first=0, count=100)
    full = client.call("export", first=0, count=100_005)
    export, notice = (block["text"] for block in full["content"])
    assert len(first["content"]) == 1
    assert export.startswith(text_of(first))
    assert (len(TOKEN.findall(export)), export.count(MASK), "@" in export) == (100_000, 5, False)
    assert "masked for good" in notice
    [record] = [one for one in audit_records() if "dlp.vault_full" in json.dumps(one)]
    assert (record["status"], record["notes"]["masked_for_good"]) == ("ok", 5)

    assert MASK in client.call("export", first=200_000, count=1)["content"][0]["text"]
    assert text_of(client.call("number_of", address=TOKEN.findall(export)[7])) == "7"
    assert client.call("number_of", address=MASK)["isError"]


@pytest.mark.slow
def test_a_token_of_an_export_restores_on_another_gateway(gateway):
    servers = {"crm": {"command": [sys.executable, "-c", SERVER]}}
    one, other = gateway(servers), gateway(servers)
    given = TOKEN.findall(text_of(one.call("export", first=0, count=3000)))
    assert text_of(other.call("number_of", address=given[2999])) == "2999"
    assert TOKEN.findall(text_of(other.call("export", first=2000, count=2))) == given[2000:2002]


@pytest.mark.parametrize("key", ["content", "contents", "messages"])
def test_a_notice_is_the_last_item_of_a_result(key):
    *before, last = with_notice(message := {key: [{}]}, Result(message), "Note")[key]
    assert (before, "Note" in json.dumps(last)) == ([{}], True)


def test_a_notice_goes_with_a_tasks_output_and_into_no_other_message():
    task, error = {"result": {"structuredContent": {}}}, {"code": 1, "message": "no"}
    [block] = with_notice(task, Result(task, "ok", "result"), "Note")["result"]["content"]
    assert block == {"type": "text", "text": "Note"}
    assert with_notice(error, Result(error, "error", None), "Note") == error
