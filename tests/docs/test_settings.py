"""The configs, policies and SQL of the manual, each through what really reads it."""

import re
import sqlite3
import tomllib
from pathlib import Path

import psycopg
import pytest

from mantlet.cli import main
from mantlet.config import load
from mantlet.config.servers import KINDS
from mantlet.controls.policy.authorizer import Policy
from tests.docs.manual import blocks, each
from tests.support.configs import write_config

VARIABLES = {"STATE_URL": "postgresql://127.0.0.1/mantlet"}
DOCUMENT = {"attributes": {"owner": "team"}, "url": "http://127.0.0.1/{id}"}
POLICY_TESTS = [it for it in blocks("toml") if "tests" in tomllib.loads(it.text)]
TESTED_POLICY = """
permit (principal in Team::"sales", action, resource) unless { resource is Document };
permit (principal, action, resource is Document) when { principal in resource.owner };
@id("no-pay") forbid (principal, action, resource in Table::"public.pay");
"""


def completed(text):
    """A whole config is left as it is. A fragment gets a server to belong to."""
    tables = tomllib.loads(text)
    servers = tables.pop("servers", {})
    if servers and all(it.keys() & KINDS for it in servers.values()):
        Path("mantlet.toml").write_text(text)
        return "mantlet.toml"
    if "tools" in tables:
        servers = {"a": {"tools": tables.pop("tools"), "roots": ["project"]}}
    servers = {name: {"command": ["x"], **it} for name, it in (servers or {"a": {}}).items()}
    if "policy" in tables:
        tables["policy"] = ""  # write_config takes the policy's text
    return write_config(Path.cwd(), servers, **tables)


@each([it for it in blocks("toml") if it not in POLICY_TESTS])
def test_a_config_passes_check(block, monkeypatch, capsys):
    for name in re.findall(r"\$\{(\w+)\}", block.text):
        monkeypatch.setenv(name, VARIABLES.get(name, "value"))
    for folder in ("project", "data", "exports", "templates", ".venv/bin", "analysis-env/bin"):
        Path(folder).mkdir(parents=True)
    for file in (".venv/bin/python", "analysis-env/bin/python"):
        Path(file).touch(0o755)
    Path("policy.cedar").touch()
    Path("pins.json").touch()
    for database in re.findall(r'"(\w+\.db)"', block.text):
        sqlite3.connect(database).close()
    assert main(["check", "-c", str(completed(block.text))]) == 0, capsys.readouterr().err


@each(POLICY_TESTS)
def test_policy_tests_pass(block, capsys):
    Path("policy-tests.toml").write_text(block.text)
    query = {"args": {"sql": {"guard": "sql", "dialect": "postgres"}}}
    config = write_config(
        Path.cwd(),
        {"db": {"command": ["x"], "tools": {"query": query}}},
        policy=TESTED_POLICY,
        policy_tests="policy-tests.toml",
        records={"Document": DOCUMENT},
    )
    assert main(["check", "-c", str(config)]) == 0
    assert f"policy tests: {block.text.count('[tests.')} passed" in capsys.readouterr().out


@each(blocks("cedar"))
def test_a_policy_is_valid(block):
    exposed = {"amount": "integer", "to": "domains", "cc": "domains"}
    tool = {"args": {name: {"expose": kind} for name, kind in exposed.items()}}
    servers, records = {"a": {"command": ["x"], "tools": {"t": tool}}}, {"Document": DOCUMENT}
    auth = {"issuer": "https://id.example.com", "audience": "https://mcp.example.com/mcp"}
    auth["claims"] = {"level": "integer"}
    config = load(write_config(Path.cwd(), servers, policy=block.text, records=records, auth=auth))
    policy = Policy.load(config.settings.policy, config.settings.records, config.declared)
    assert policy.rule_count == len(re.findall(r"(?m)^(permit|forbid) ", block.text))


@pytest.mark.slow
@each(blocks("sql"))
def test_the_sql_shows_a_caller_their_own_rows_and_their_team_s(block, postgres):
    with psycopg.connect(postgres.create_database()) as connection:
        connection.execute("""
            CREATE TABLE documents (id int, owner text, team text);
            INSERT INTO documents VALUES (1, 'sales-user', ''), (2, '', 'sales'), (3, '', 'hr')""")
        connection.execute(block.text)
        connection.execute("""
            SET SESSION AUTHORIZATION gateway; SET ROLE "sales-user";
            SET mantlet.teams = '["sales"]'""")
        assert connection.execute("SELECT id FROM documents").fetchall() == [(1,), (2,)]
        connection.rollback()  # roles belong to the server, which other tests share
