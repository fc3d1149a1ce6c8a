"""What the manual shows of Mantlet's output, beside the real thing."""

import contextlib
import json
import re
import sqlite3
import subprocess
from pathlib import Path

import pytest
from msgspec.structs import replace

from mantlet.cli import main
from mantlet.controls.approvals.details import Details
from mantlet.controls.approvals.format import describe
from mantlet.model import Caller, Finding
from tests.docs.manual import blocks, each
from tests.support.calls import new_decision
from tests.support.client_configs import save_servers
from tests.support.clients import StdioClient
from tests.support.configs import audit_records, scripted, write_config
from tests.support.programs import MANTLET

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    """A refusal, a query's result and an alert, from one gateway."""
    folder = tmp_path_factory.mktemp("output")
    with contextlib.closing(sqlite3.connect(folder / "shop.db")) as database:
        database.executescript("CREATE TABLE t AS SELECT 1 AS id, 'a@example.com' AS email")
    servers = {
        "files": {"builtin": "files"},
        "db": {"builtin": "sql", "database": "shop.db", "dlp": {"email": "allow"}},
        "docs": scripted("handshake"),
    }
    config = write_config(folder, servers, state="state")
    with StdioClient(["-c", config]) as client:
        client.open()
        refusal = client.call("files__read_project_file", path="../a")
        rows = client.call("db__query", sql="SELECT * FROM t")["structuredContent"]
        for number in range(15):
            client.call("docs__echo", text="a", id=number)
    [alert] = [it for it in audit_records(config) if it["event"] == "alert"]
    return {"refusal": refusal, "rows": rows, "alert": alert}


def agrees(shown, found):
    """`...` in a text that is shown stands for any text."""
    if isinstance(shown, dict):
        return shown.keys() == found.keys() and all(agrees(it, found[k]) for k, it in shown.items())
    if isinstance(shown, list):
        return len(shown) == len(found) and all(map(agrees, shown, found))
    if isinstance(shown, str):
        return bool(re.fullmatch(".+".join(map(re.escape, shown.split("..."))), found))
    return shown == found


def a_refusal(text, fixture):
    return json.loads(text), fixture("real")["refusal"]


def a_query_s_result(text, fixture):
    return json.loads(text), fixture("real")["rows"]


def an_alert(text, fixture):
    shown, alert = json.loads(text.replace("docs/get", "docs/echo")), fixture("real")["alert"]
    return shown, {key: alert[key] for key in shown}


def a_wrapped_entry(text, fixture):
    shown = json.loads(f"{{{text}}}") | {"command": ".../mantlet"}
    words = shown["args"]
    if "--url" in words:
        headers = {"Authorization": shown["env"]["MANTLET_HEADER_AUTHORIZATION"]}
        entry = {"type": "http", "url": shown["env"]["MANTLET_URL"], "headers": headers}
        shown["type"] = "stdio"
    else:
        command, *args = words[words.index("--") + 1 :]
        entry = {"command": command, "args": args}
    file = save_servers(".vscode/mcp.json", **{words[2]: entry})
    file.write_text(file.read_text().replace("mcpServers", "servers"))
    assert main(["init", "--yes"]) == 0
    found = json.loads(file.read_text())["servers"][words[2]]
    if "--sandbox" in words and "--sandbox" not in found["args"]:  # it depends on the host
        words.remove("--sandbox")
    return shown, found


def a_held_call(text, fixture):
    arguments = {"to": "buyer@example.com", "subject": "Your order"}
    caller = Caller("id", "sales-user", "editor")
    call = new_decision(caller, "mail", "tools/call", "send", {"arguments": arguments})
    call = replace(
        call,
        holds=(Finding("dlp.needs_approval", "it would pass on private data (email in to)."),),
        restored={arguments["to"]: ("email", "token")},
    )
    return text, describe("3fa9c2d41b7e8a05", Details.of(call), whole=False) + "\n"


def a_changed_record(text, fixture):
    fixture("tour")
    capsys = fixture("capsys")
    assert main(["audit", "export"]) == 0
    first, second, *_ = capsys.readouterr().out.splitlines(keepends=True)
    Path("audit.jsonl").write_text(first + json.dumps(json.loads(second) | {"event": "x"}), "utf-8")
    assert main(["audit", "verify", "--file", "audit.jsonl"]) == 1
    return text, capsys.readouterr().out


def the_console_s_start(text, fixture):
    fixture("tour")
    typed, *shown = re.sub(r":\d+/", ":.../", text).splitlines()
    argv = [*MANTLET, *typed.removeprefix("$ mantlet").split()]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(argv, text=True, **pipes) as console:
        try:
            return shown, [console.stdout.readline().rstrip("\n") for _ in shown]
        finally:
            console.terminate()


BY_START = {
    '{"isError"': a_refusal,
    '{"columns"': a_query_s_result,
    '{"event": "alert"': an_alert,
    '"command"': a_wrapped_entry,
    "Mantlet is holding": a_held_call,
    "Tampered": a_changed_record,
    "$ mantlet console": the_console_s_start,
}


@each(blocks("json", "text", "console"))
def test_what_is_shown_is_what_mantlet_gives(block, request):
    sources = [it for start, it in BY_START.items() if block.text.startswith(start)]
    assert sources, "add a function that produces this output to BY_START"
    shown, found = sources[0](block.text, request.getfixturevalue)
    assert agrees(shown, found), (shown, found)
