"""The document store, as its README runs it: behind the gateway, and with middleware."""

import contextlib
import json
import os
import runpy
import shutil
import subprocess
import sys

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from mantlet.cli import main
from tests.docs.manual import blocks, commands
from tests.support.configs import audit_records
from tests.support.processes import listening, serving
from tests.support.programs import ROOT

pytestmark = pytest.mark.slow

SECRET, MISSING = "hr-confidential-042", "hr-confidential-999"
CALLERS = {
    "sales-user": ["--team", "sales"],
    "hr-user": ["--team", "hr"],
    "auditor": ["--scope", "docs:read_all"],
}


class Store:
    def __init__(self, folder):
        self.folder, self.url = folder, ""
        for name, options in CALLERS.items():
            (folder / f"{name}.token").write_text(self.run("mint.py", name, *options).stdout)

    def run(self, *words):
        env = {**os.environ, "DOCUMENTS_URL": self.url}
        command = [sys.executable, *words]
        return subprocess.run(command, cwd=self.folder, env=env, capture_output=True, text=True)

    async def call(self, who, tool, mode="auto", **arguments):
        token = (self.folder / f"{who}.token").read_text().strip()
        async with (
            httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}"}) as http,
            Client(streamable_http_client(self.url, http_client=http), mode=mode) as client,
        ):
            return await client.call_tool(tool, arguments)


@pytest.fixture(scope="module", params=["gateway", "middleware"])
def store(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("example") / "documents"
    made = shutil.ignore_patterns("state", "*.json", "*.token")
    store = Store(shutil.copytree(ROOT / "examples/documents", folder, ignore=made))
    store.form = request.param
    with contextlib.ExitStack() as stack:
        if store.form == "gateway":
            path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
            store.url = stack.enter_context(serving(folder / "mantlet.toml", {"PATH": path}))
        else:
            command = [sys.executable, folder / "protected.py", "{port}"]
            store.url = stack.enter_context(listening(command)).url
        yield store


def blurred(result, document):
    """All that the caller sees, but for the id they sent and the decision's random id."""
    seen = result.model_dump_json().replace(document, "ID")
    return seen.replace(result.meta["mantlet/decision"]["id"], "DECISION")


@pytest.mark.parametrize("mode", ["auto", "legacy"])
@pytest.mark.parametrize(
    ("who", "document", "text"),
    [
        ("sales-user", "sales-plan-001", "Open two regions."),
        ("sales-user", SECRET, None),
        ("hr-user", SECRET, "Band C rises by 4%."),
        ("hr-user", "sales-plan-001", None),
        ("auditor", SECRET, "Band C rises by 4%."),
    ],
)
async def test_who_reads_what(store, who, document, text, mode):
    result = await store.call(who, "get_document", mode, id=document)
    assert result.is_error == (text is None)
    assert result.content[0].text.startswith(text or "Mantlet refused this call")


@pytest.mark.parametrize(
    ("who", "ids"),
    [
        ("sales-user", ["sales-plan-001"]),
        ("hr-user", [SECRET]),
        ("auditor", ["sales-plan-001", SECRET]),
    ],
)
async def test_search_shows_each_caller_their_own(store, who, ids):
    result = await store.call(who, "search", query="plan")
    for found in (result.structured_content, json.loads(result.content[0].text)):
        assert [it["id"] for it in found["results"]] == ids
    assert ("Salary" in result.model_dump_json()) == (SECRET in ids)


async def test_trying_ids_reveals_nothing_except_to_the_audit_log(store):
    tried = {it: await store.call("sales-user", "get_document", id=it) for it in (SECRET, MISSING)}
    assert blurred(tried[SECRET], SECRET) == blurred(tried[MISSING], MISSING)
    log = {it.get("id"): it for it in audit_records(store.folder / "mantlet.toml")}
    forbidden, missing = (log[it.meta["mantlet/decision"]["id"]] for it in tried.values())
    assert forbidden["caller"]["subject"] == "sales-user"
    assert forbidden["detail"].replace(SECRET, "") != missing["detail"].replace(MISSING, "")


async def test_only_the_middleware_has_a_tool_that_authorizes_by_itself(store):
    own, secret, missing = [
        await store.call("sales-user", "cite", link=f"docs://{it}")
        for it in ("sales-plan-001", SECRET, MISSING)
    ]
    cited = own.content[0].text == "Sales plan, retrieved by sales-user"
    assert cited == (store.form == "middleware")
    assert blurred(secret, SECRET) == blurred(missing, MISSING)


def test_no_token_gets_a_challenge(store):
    answer = httpx2.post(store.url, json={"jsonrpc": "2.0", "id": 1, "method": "ping"})
    assert answer.status_code == 401
    assert "resource_metadata=" in answer.headers["www-authenticate"]


def test_the_readme_s_lines_give_what_their_comments_say(store, monkeypatch, capsys):
    monkeypatch.chdir(store.folder)
    monkeypatch.setenv("DOCUMENTS_URL", store.url)
    for block in blocks("sh", page="examples/documents/README.md"):
        for words, output, comment in commands(block):
            if words[1] in ("serve", "protected.py"):  # the fixture has started one
                continue
            if words[0] == "mantlet":
                assert main(words[1:]) == 0
                assert "sales-user" in capsys.readouterr().out
                continue
            monkeypatch.setattr("sys.argv", words[1:])
            with contextlib.suppress(SystemExit):
                runpy.run_path(words[1], run_name="__main__")
            printed = capsys.readouterr().out
            if output:
                (store.folder / output[0]).write_text(printed)
            elif comment.startswith("refused"):
                assert printed.startswith("Mantlet refused this call")
            elif comment.startswith("finds only "):
                assert [it["id"] for it in json.loads(printed)["results"]] == comment.split()[2:]
            else:
                assert printed == comment + "\n"
