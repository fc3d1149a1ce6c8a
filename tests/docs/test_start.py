"""The README and the first pages of the manual, followed as a reader would follow them."""

import contextlib
import json
import os
import re
import shlex
import sqlite3
import subprocess
from pathlib import Path

import pytest

from mantlet.cli import main
from tests.docs.manual import blocks, each
from tests.docs.test_python import run as run_python
from tests.support.client_configs import save_servers
from tests.support.clients import StdioClient, rule_of, text_of
from tests.support.configs import audit_records, write_config
from tests.support.programs import MANTLET, node_env, require

pytestmark = pytest.mark.slow

OUTPUT = ("console", "json", "text")


def at_home(text):
    return text.replace("/home/me", str(Path.home()))


def page_blocks(page, *languages):
    """Unpack the result, so that a block which is added to the page fails its test."""
    return [at_home(block.text) for block in blocks(*languages, page=page)]


def assert_shown(shown, printed):
    """A line of `...` stands for any lines, and `...` within a line for any part of it."""
    pattern = "".join(
        r"(?:.*\n)*" if line == "..." else ".*".join(map(re.escape, line.split("..."))) + r"\n"
        for line in shown.splitlines()
    )
    assert re.fullmatch(pattern, printed), f"the page has:\n{shown}\nbut it printed:\n{printed}"


@pytest.fixture
def follow(monkeypatch, capsys):
    """Types a transcript's commands at a terminal, answers yes, and compares what is printed."""
    monkeypatch.setenv("NO_COLOR", "1")
    monkeypatch.setattr("builtins.input", lambda question: print(question + "y") or "y")

    def typed(transcript):
        for stream in ("stdin", "stdout"):
            monkeypatch.setattr(f"sys.{stream}.isatty", lambda: True)
        for line, shown in re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)", transcript):
            capsys.readouterr()
            match shlex.split(line):
                case ["mantlet", *words]:
                    main(words)
                case ["cd", folder]:
                    os.chdir(os.path.expanduser(folder))
                case _:
                    subprocess.run(["/bin/sh", "-c", line], check=True)
            assert_shown(shown, capsys.readouterr().out)

    return typed


def test_other_output_than_the_page_has_is_noticed():
    assert_shown("a ...\n...\nd", "a 1\nb\nc\nd\n")
    for printed in ("a 1\nd\ne\n", "b\na 1\nd\n", "a 1\n"):
        with pytest.raises(AssertionError):
            assert_shown("a ...\n...\nd", printed)


def test_the_readme_shows_a_refusal_of_the_demo(monkeypatch, capsys):
    [shown] = page_blocks("README.md", *OUTPUT)
    monkeypatch.setenv("PATH", os.devnull)  # so the demo skips its sandbox
    monkeypatch.setenv("COLUMNS", "100")
    assert main(["demo"]) == 0
    assert shown in capsys.readouterr().out


def test_getting_started_leads_to_a_refusal_and_then_allows_the_call(follow):
    project, entry, init, refusal, explain, allow, content = page_blocks(
        "docs/getting-started.md", "toml", *OUTPUT
    )
    # The same version of the server is installed already, so nothing is downloaded.
    program, environment = require("mcp-server-filesystem"), node_env()
    [package] = set(re.findall(r'"(@modelcontextprotocol/[^"]+)"', entry))
    installed = json.loads((Path(program).resolve().parents[1] / "package.json").read_text())
    assert package == f"{installed['name']}@{installed['version']}"

    follow(project)
    Path(".mcp.json").write_text(entry)
    follow(init)
    run, *words = json.loads(Path(".mcp.json").read_text())["mcpServers"]["files"]["args"]
    launcher = words.index("npx")
    assert [run, *words[launcher : launcher + 3]] == ["run", "npx", "-y", package]
    words[launcher : launcher + 3] = [program]
    Path(".env.local").write_text("PORT=8081\n")
    with StdioClient(words, env=environment) as client:
        client.open()
        assert text_of(client.call("read_text_file", path=".env")) + "\n" == refusal
        follow(explain)
        follow(allow)
        assert text_of(client.call("read_text_file", path=".env")) == content
        assert rule_of(client.call("write_file", path=".env", content="")) == "path.credential"
        assert rule_of(client.call("read_text_file", path=".env.local")) == "path.credential"
        assert rule_of(client.call("read_text_file", path="../a")) == "path.outside_root"


def test_init_names_the_sign_in_that_is_due(follow):
    entry, init = page_blocks("docs/guides/remote-servers.md", *OUTPUT)
    Path(".mcp.json").write_text(entry)
    follow(init)


def test_the_guards_of_the_guide_judge_as_it_shows(follow):
    page = "docs/guides/guard-a-server.md"
    check, explain, entry = page_blocks(page, *OUTPUT)
    _, config, _ = page_blocks(page, "toml")
    os.chdir(Path.home())
    Path("project").mkdir()
    Path("mantlet.toml").write_text(config)
    follow(check)
    follow(explain)
    words = json.loads(entry)["mcpServers"]["ops"]["args"]
    assert words == ["run", "-c", str(Path("mantlet.toml").absolute())]


def test_doctor_finds_the_server_that_bypasses_mantlet(follow, monkeypatch):
    [doctor] = page_blocks("docs/guides/troubleshoot.md", *OUTPUT)
    os.chdir(save_servers(Path.home() / "project/.mcp.json", notes={"command": "x"}).parent)
    monkeypatch.setenv("PATH", os.devnull)  # so that no sandbox tier is tried
    follow(doctor)


async def test_the_library_guide_guards_a_server_and_its_handler():
    from mcp import Client

    page = "docs/guides/use-the-library.md"
    Path("project/docs").mkdir(parents=True)
    Path("project/docs/a.md").touch()
    Path("lookup.py").write_text("def find(id): return {'open': id == 'mine'}")
    Path("policy.cedar").write_text(
        "permit (principal, action, resource) unless { resource is Document && !resource.open };"
    )
    [config] = page_blocks(page, "toml")
    Path("mantlet.toml").write_text(
        'policy = "policy.cedar"\n'
        'records.Document = { attributes = { open = "boolean" }, function = "lookup.py:find" }\n'
        + config
    )
    async with Client((await run_python(page))["server"]) as client:
        for name, said in (("mine", "Renamed by "), ("other", "Mantlet refused")):
            result = await client.call_tool("rename", {"link": f"docs://{name}", "title": "New"})
            assert result.content[0].text.startswith(said)
    outcomes = [record["outcome"] for record in audit_records() if "outcome" in record]
    assert outcomes[:2] == ["allow", "deny"]


@each(blocks(*OUTPUT, page="docs/reference/clients.md"))
def test_init_writes_the_entry_that_is_shown(block):
    shown = json.loads(f"{{{block.text}}}")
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
    assert Path(shown.pop("command")).name == Path(found.pop("command")).name
    assert shown == found


def test_a_query_returns_the_result_that_is_shown():
    [shown] = page_blocks("docs/reference/builtin-servers.md", *OUTPUT)
    with contextlib.closing(sqlite3.connect("shop.db")) as database:
        database.executescript("CREATE TABLE t AS SELECT 1 AS id, 'a@example.com' AS email")
    server = {"builtin": "sql", "database": "shop.db", "dlp": {"email": "allow"}}
    with StdioClient(["-c", write_config(Path.cwd(), {"db": server})]) as client:
        client.open()
        assert client.call("query", sql="SELECT * FROM t")["structuredContent"] == json.loads(shown)


def test_the_console_starts_as_shown(tour):
    [transcript] = page_blocks("docs/reference/console.md", *OUTPUT)
    line, *shown = transcript.splitlines(keepends=True)
    argv = [*MANTLET, *line.removeprefix("$ mantlet").split()]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(argv, text=True, **pipes) as console:
        try:
            assert_shown("".join(shown), "".join(console.stdout.readline() for _ in shown))
        finally:
            console.terminate()
