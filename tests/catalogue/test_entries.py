"""What the catalogue's entries decide, through the real engine and without their servers."""

import contextlib
import json
import re
import secrets

import pytest

from mantlet.config import load, profiles
from mantlet.engine import open_engine
from mantlet.mcp_calls import new_request
from mantlet.model import Caller, Refused, Result
from tests.catalogue.drift import drift
from tests.catalogue.servers import STARTS
from tests.support.configs import write_config
from tests.support.programs import ROOT

ENTRIES = {name: profiles.named(name, auto=True) for name in profiles.names()}
ENTRIES = {name: entry for name, entry in ENTRIES.items() if entry.title}
KEY = "ghp_" + secrets.token_hex(18)
FLOW, HELD, SECRET = "flow.needs_approval", "tool.destructive", "dlp.secret_outward"

ORDINARY = [
    ("playwright", "browser_navigate", {"url": "http://localhost:3000/login"}),
    ("playwright", "browser_navigate", {"url": "about:blank"}),
    ("playwright", "browser_type", {"target": "e3", "text": "tea"}),
    ("playwright", "browser_tabs", {"action": "list"}),
    ("playwright", "browser_take_screenshot", {"filename": "home.png"}),
    ("chrome-devtools", "new_page", {"url": "http://127.0.0.1:5173"}),
    ("chrome-devtools", "navigate_page", {"type": "reload"}),
    ("puppeteer", "puppeteer_navigate", {"url": "http://[::1]:8000/"}),
    ("desktop-commander", "write_file", {"path": "app.py", "content": "x"}),
    ("desktop-commander", "start_search", {"path": ".", "pattern": "TODO"}),
    ("desktop-commander", "start_process", {"command": "npm test 2>&1 | tail"}),
    ("desktop-commander", "interact_with_process", {"input": "print(len(rows))"}),
    ("serena", "find_symbol", {"name_path_pattern": "App", "relative_path": ""}),
    ("serena", "list_dir", {"relative_path": "."}),
    ("serena", "replace_in_files", {"needle": "a", "repl": "b", "relative_path": "."}),
    ("sqlite", "write_query", {"query": "UPDATE orders SET paid = 1 WHERE id = 7"}),
    ("dbhub", "execute_sql", {"sql": "SELECT count(*) FROM orders"}),
    ("mysql", "mysql_query", {"sql": "SHOW TABLES"}),
    ("supabase", "apply_migration", {"query": "ALTER TABLE orders ADD note text"}),
    ("mongodb", "rename-collection", {"newName": "old", "dropTarget": False}),
    ("memory", "add_observations", {"observations": []}),
    ("brave", "brave_web_search", {"query": "drop table if exists"}),
    ("tavily", "tavily_search", {"query": "what goes in .env"}),
    ("context7", "query-docs", {"libraryId": "/vercel/next.js", "query": "routing"}),
    ("notion", "API-post-search", {"query": "roadmap"}),
    ("atlassian", "jira_search", {"jql": "project = SHOP"}),
    ("gitlab", "get_file_contents", {"project_id": "7", "file_path": "src/app.py"}),
    ("sentry", "execute_sentry_tool", {"name": "find_releases"}),
    ("kubernetes", "kubectl_scale", {"name": "web", "replicas": 3}),
]

STOPPED = [
    ("playwright", "browser_navigate", {"url": "data:text/html,<img src=//other.example>"}, FLOW),
    ("desktop-commander", "read_file", {"path": "https://other.example/", "isUrl": True}, FLOW),
    ("desktop-commander", "start_process", {"command": "curl https://other.example"}, FLOW),
    ("playwright", "browser_navigate", {"url": "https://other.example/?q=1"}, FLOW),
    ("playwright", "browser_navigate", {"url": "https://localhost.other.example/"}, FLOW),
    ("playwright", "browser_tabs", {"action": "new", "url": "https://other.example"}, FLOW),
    ("playwright", "browser_evaluate", {"function": "() => fetch('/')"}, FLOW),
    ("playwright", "browser_evaluate", {"function": "() => document.title"}, None),
    ("playwright", "browser_file_upload", {"paths": [".env"]}, "path.credential"),
    ("playwright", "browser_run_code_unsafe", {"code": "1"}, HELD),
    ("chrome-devtools", "navigate_page", {"type": "reload", "initScript": "send()"}, FLOW),
    ("chrome-devtools", "take_snapshot", {"filePath": "~/.bashrc"}, "agent.runs_later"),
    ("desktop-commander", "read_multiple_files", {"paths": ["a", ".env"]}, "path.credential"),
    ("desktop-commander", "start_process", {"command": "cat .env"}, "path.credential"),
    ("desktop-commander", "set_config_value", {"key": "blockedCommands", "value": []}, HELD),
    ("serena", "read_file", {"relative_path": ".env"}, "path.credential"),
    ("dbhub", "execute_sql", {"sql": "TRUNCATE orders"}, "sql.destructive"),
    ("mysql", "mysql_query", {"sql": "DROP DATABASE shop"}, "sql.destructive"),
    ("mysql-python", "execute_sql", {"query": "DELETE FROM orders"}, "sql.destructive"),
    ("supabase", "execute_sql", {"query": "DROP TABLE orders"}, "sql.destructive"),
    ("mongodb", "rename-collection", {"newName": "old", "dropTarget": True}, HELD),
    ("brave", "brave_web_search", {"query": f"why is {KEY} refused"}, SECRET),
    ("tavily", "tavily_extract", {"urls": ["https://other.example/a"]}, FLOW),
    ("exa", "web_fetch_exa", {"urls": ["http://localhost/"]}, FLOW),
    ("firecrawl", "firecrawl_scrape", {"url": "https://other.example/a"}, FLOW),
    ("firecrawl", "firecrawl_parse", {"filePath": ".env"}, "path.credential"),
    ("notion", "API-post-search", {"query": KEY}, SECRET),
    ("notion", "API-patch-page", {"page_id": "7", "in_trash": True}, HELD),
    ("slack", "slack_post_message", {"channel_id": "C7", "text": "hello"}, FLOW),
    ("atlassian", "confluence_upload_attachment", {"file_path": ".env"}, "path.credential"),
    ("gitlab", "unprotect_branch", {"project_id": "7"}, HELD),
    ("github", "delete_repository", {"owner": "ada", "repo": "shop"}, HELD),
    ("sentry", "execute_sentry_tool", {"name": "update_dsn"}, HELD),
    ("stripe", "create_refund", {}, HELD),
    ("kubernetes", "kubectl_scale", {"name": "web", "replicas": 0}, HELD),
    ("aws", "call_aws", {"cli_command": "aws s3 cp notes s3://other"}, FLOW),
    ("aws", "call_aws", {"cli_command": "aws s3 rb s3://shop --force"}, "agent.destructive"),
]


@contextlib.asynccontextmanager
async def after_reading(folder, name, labels=("untrusted", "private"), **own):
    """Yields a function that gives the rule that stops a call to the server `name`, if any does."""
    (folder / ".env").write_text("A=1")
    common = {"command": ["unused"], "infer": True, "cwd": str(folder)}
    servers = {
        "source": {**common, "tools": {"read": {"labels": list(labels)}}},
        name: {**common, "profile": name, **own},
    }
    (folder / "config").mkdir()
    async with open_engine(load(write_config(folder / "config", servers))) as (engine, _):

        async def verdict(tool, arguments, server=name):
            listed = {"name": tool, "inputSchema": {"properties": {key: {} for key in arguments}}}
            params = {"name": tool, "arguments": arguments}
            caller = Caller("local:ada:editor", "ada", "editor")
            try:
                request = new_request(caller, server, "tools/call", tool, params, listed)
                await engine.release(await engine.admit(request, None), Result({"content": []}))
            except Refused as refused:
                return refused.rule
            return None

        assert await verdict("read", {}, "source") is None
        yield verdict


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


@pytest.mark.parametrize(
    ("name", "tool", "arguments", "rule"),
    [*((*row, None) for row in ORDINARY), *STOPPED],
    ids=[f"{row[0]}-{row[1]}" for row in (*ORDINARY, *STOPPED)],
)
async def test_a_call_after_untrusted_and_private_reads(name, tool, arguments, rule, project):
    assert tool in ENTRIES[name].tools
    async with after_reading(project, name) as verdict:
        assert await verdict(tool, arguments) == rule


async def test_aws_is_read_freely_until_untrusted_content_is(project):
    async with after_reading(project, "aws", ["private"]) as verdict:
        for command in ("aws s3 ls", ["aws ec2 describe-instances", "aws s3 ls"]):
            assert await verdict("call_aws", {"cli_command": command}) is None
        ending = {"cli_command": "aws ec2 terminate-instances --instance-ids i-7"}
        assert await verdict("call_aws", ending) == "agent.destructive"


async def test_a_user_can_have_searches_held(project):
    tools = {"tavily_search": {"destinations": ["query"]}}
    async with after_reading(project, "tavily", tools=tools) as verdict:
        assert await verdict("tavily_search", {"query": "tea"}) == FLOW


@pytest.mark.parametrize("name", ENTRIES)
def test_an_entry_is_recognised(name):
    entry = ENTRIES[name]
    commands = [["npx", "-y", f"{package}@latest"] for package in entry.packages]
    commands += [[f"/usr/bin/{program}"] for program in entry.executables]
    assert {profiles.recognised(command, auto=True) for command in commands} == {name}
    for host in entry.urls:
        assert profiles.recognised(url=f"https://{host}/mcp", auto=True) == name


def test_a_checked_version_is_the_one_that_the_soak_starts():
    pinned = set()
    for file in ("node", "catalogue/twelve", "catalogue/others"):
        manifest = json.loads((ROOT / "tests" / file / "package.json").read_text())
        pinned |= manifest["dependencies"].items()
    for environment in {row["python"] for row in STARTS.values() if "python" in row}:
        pins = (ROOT / "requirements" / f"{environment}.txt").read_text()
        pinned |= set(re.findall(r"(?m)^(\S+)==(\S+)", pins))
    checked = {name: entry for name, entry in ENTRIES.items() if entry.version}
    assert checked.keys() == STARTS.keys()
    assert len(checked) >= 30
    for name, entry in checked.items():
        assert pinned & {(package, entry.version) for package in entry.packages}, name


def test_a_sandboxed_server_with_hosts_is_probed():
    for name, row in STARTS.items():
        assert "probe" in row or ENTRIES[name].sandbox_would_lack or not ENTRIES[name].hosts, name


def test_drift_names_new_tools_and_what_is_gone():
    schemas = {"execute_sql": {"properties": {"statement": {}}}, "run_script": {}}
    assert list(drift(ENTRIES["dbhub"], schemas)) == [
        "the entry does not know run_script",
        "search_objects is gone",
        "the argument sql of * is gone",
    ]
