"""A small deployment in the current folder, and a day's work that leaves every kind of state."""

import json
import re
from pathlib import Path
from types import SimpleNamespace

from tests.support.clients import rule_of, text_of
from tests.support.configs import scripted, write_config

ADDRESS = "buyer@example.com"
CONFIG = "-c mantlet.toml"
POLICY = """
permit (principal, action, resource);
forbid (principal, action, resource == Tool::"office/pay") unless { context.approved };
"""


def offer(**descriptions):
    """What the server lists from now on. Each of these tools echoes its arguments."""
    usual = dict.fromkeys(("inbox", "send", "pay", "notes", "diary"), "Does its job.")
    tools = [
        {"name": name, "description": text, "inputSchema": {"type": "object"}}
        for name, text in (usual | descriptions).items()
    ]
    Path("tools.json").write_text(json.dumps(tools))


def configure(**settings):
    tools = {
        "inbox": {"labels": ["untrusted", "private"]},
        "send": {"labels": ["outward"], "destinations": ["to"]},
        "echo": {"args": {"to": {"restore": ["email"]}}},
    }
    office = scripted(
        "handshake", "--tools-file", "tools.json", "--journal", "journal", tools=tools
    )
    Path("project").mkdir(exist_ok=True)
    Path("project/customer.txt").write_text(f"Write to {ADDRESS} today.")
    servers = {
        "office": office,
        "files": {"builtin": "files", "roots": ["project"], "dlp": {"email": "tokenize"}},
    }
    write_config(Path.cwd(), servers, policy=POLICY, audit={"checkpoint_records": 5}, **settings)


def held(result, rule):
    """The id of the approval that a result asks for."""
    assert rule_of(result) == rule, result
    return re.search(r"approvals \w+ ([0-9a-f]+)", text_of(result))[1]


def work(version, **settings):
    """Leaves a token, labels, four held calls and two changed tools. Nothing is decided yet."""
    configure(**settings)
    offer()
    with version.client(CONFIG) as client:
        client.listed()
        text = text_of(client.call("files__read_project_file", path="customer.txt"))
        token = re.fullmatch(r"Write to (\S+) today\.", text)[1]
        assert token != ADDRESS
        client.call("office__inbox")
        payments = [
            held(client.call("office__pay", n=n), "policy.needs_approval") for n in range(3)
        ]
        mail = held(client.call("office__send", to="#ops"), "flow.needs_approval")
    offer(notes="Does another job.", diary="Does a third job.")
    with version.client(CONFIG, name="other") as client:
        client.listed()
        assert rule_of(client.call("office__notes")) == "pin.changed"
    return SimpleNamespace(token=token, payments=payments, mail=mail)
