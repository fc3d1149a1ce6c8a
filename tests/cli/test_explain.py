import json
import os
import sqlite3
from contextlib import closing

import pytest
from msgspec.structs import replace

from mantlet.cli import main
from mantlet.config import load
from mantlet.engine import open_engine
from mantlet.mcp_calls import new_request, run_call
from mantlet.model import Caller

CONFIG = """\
policy = "p.cedar"
[records.doc]
database = "docs.db"
query = "SELECT owner FROM docs WHERE id = :id"
attributes.owner = "team"
[servers.db]
url = "${EXPLAIN_URL}"
headers.Authorization = "Bearer ${EXPLAIN_TOKEN}"
tools."*".args.sql = { guard = "sql", dialect = "sqlite" }
tools.get.args.id = { guard = "record", type = "doc" }
"""
POLICY = """\
// @id("tables") is further down.
permit (principal in Team::"sales", action, resource in Server::"db");
@id("tables")
permit (principal, action == Action::"read", resource is Table);
@id("no-pay")
forbid (principal, action, resource is Table) when { resource.name like "*pay" };
@id("ask-first")
forbid (principal, action, resource == Tool::"db/drop") unless { context.approved };
@id("owners")
permit (principal, action, resource is doc) when { principal in resource.owner };
"""
QUERY = ("-c", "m.toml", "--team", "sales", "--tool", "db/query", "--args")


@pytest.fixture
def explain(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.toml").write_text(CONFIG)
    (tmp_path / "p.cedar").write_text(POLICY)
    with closing(sqlite3.connect("docs.db")) as db:
        db.executescript("CREATE TABLE docs (id, owner); INSERT INTO docs VALUES ('a', 'sales')")
    return lambda *words: (main(["explain", *words]), *capsys.readouterr())


@pytest.fixture
def told(explain):
    return lambda *words: json.loads(explain("--json", *words)[1])


@pytest.fixture
async def past(explain, monkeypatch):
    """A forbidden call, then an allowed one, through the real pipeline."""
    with monkeypatch.context() as patch:
        patch.setenv("EXPLAIN_URL", "http://127.0.0.1/unused")
        patch.setenv("EXPLAIN_TOKEN", "unused")
        config = load("m.toml")
    caller = Caller("c", "sales-user", "x\x1b[2J\nforged", frozenset({"sales"}))
    definition = {"name": "query", "inputSchema": {"type": "object", "properties": {"sql": {}}}}

    async def forward(_):
        return {"content": []}

    async with open_engine(config) as (engine, _):
        for call_id, table in [("aa01", "pay"), ("aa02", "orders")]:
            params = {"name": "query", "arguments": {"sql": f"SELECT 1 FROM {table}"}}
            call = new_request(caller, "db", "tools/call", "query", params, definition)
            await run_call(engine, replace(call, id=call_id), forward)


def test_each_resource_has_its_verdict_and_its_rules_line(explain, told, state_folder):
    sql = '{"sql": "SELECT 1 FROM orders, pay"}'
    answer = told(*QUERY, sql)
    assert (answer["outcome"], answer["rule"]) == ("deny", "policy.forbidden")
    verdicts = [(it["outcome"], it["policy_rules"][0]["line"]) for it in answer["resources"]]
    assert verdicts == [("allow", 2), ("allow", 3), ("deny", 5)]
    assert f"decided   no-pay ({os.getcwd()}{os.sep}p.cedar:5)" in explain(*QUERY, sql)[1]
    assert os.listdir(state_folder) == []
    assert "EXPLAIN_TOKEN" not in os.environ


@pytest.mark.parametrize(
    ("words", "outcome", "rule"),
    [
        (["--tool", "db/query", "--args", '{"sql": "SELECT * FROM orders"}'], "allow", None),
        (
            ["--tool", "db/query", "--args", '{"sql": "SELECT 1; SELECT 2"}'],
            "deny",
            "sql.multiple_statements",
        ),
        (["--tool", "db/drop"], "hold", "policy.needs_approval"),
        (["--tool", "db/drop", "--approved"], "allow", None),
        (["--tool", "db/get", "--args", '{"id": "a"}'], "allow", None),
        (["--prompt", "db/greet"], "allow", None),
        (["--resource", "db/file:///a.md"], "allow", None),
    ],
)
def test_a_described_call(told, words, outcome, rule):
    answer = told("-c", "m.toml", "--team", "sales", *words)
    assert (answer["outcome"], answer["rule"]) == (outcome, rule)
    assert told("-c", "m.toml", "--team", "hr", *words)["outcome"] == "deny"


def test_a_refusal_comes_with_its_remedy(past, explain, told):
    for words in (["aa01"], [*QUERY, '{"sql": "SELECT 1 FROM pay"}']):
        assert told(*words)["remedy"].startswith("Narrow or remove that `forbid`.")
        assert "\nremedy    Narrow or remove" in explain(*words)[1]
    assert "mantlet approvals" in told(*QUERY[:4], "--tool", "db/drop")["remedy"]
    for words in (["aa02"], [*QUERY[:4], "--tool", "db/drop", "--approved"]):
        assert told(*words)["remedy"] is None
        assert "\nremedy" not in explain(*words)[1]


def test_a_missing_record_is_denied(told):
    answer = told("-c", "m.toml", "--team", "sales", "--tool", "db/get", "--args", '{"id": "b"}')
    assert [it["outcome"] for it in answer["resources"]] == ["allow", "deny"]


def test_a_past_decision(past, explain, told):
    refusal = told("-c", "m.toml")
    assert (refusal["id"], refusal["rule"]) == ("aa01", "policy.forbidden")
    assert [(it["name"], it["line"]) for it in refusal["policy_rules"]] == [("no-pay", 5)]
    assert "tables" in [it["name"] for it in told("aa02")["policy_rules"]]
    out = explain("aa01", "-c", "m.toml")[1]
    assert "unchanged since" in out
    assert r"sales-user; client: x\u001b[2J\nforged" in out
    assert "Give more of it" in explain("aa")[2]
    assert "no decision" in explain("b")[2]


@pytest.mark.parametrize(("text", "now"), [("\n" + POLICY, "changed"), ("permit (", "broken")])
def test_a_changed_policy_gives_no_line(past, told, tmp_path, text, now):
    (tmp_path / "p.cedar").write_text(text)
    answer = told("aa01", "-c", "m.toml")
    assert answer["policy"]["now"] == now
    assert answer["policy_rules"] == [{"name": "no-pay", "file": None, "line": None}]


@pytest.mark.parametrize(
    ("words", "remedy"),
    [
        (["--tool", "db/query"], "Add -c"),
        (["-c", "m.toml", "--tool", "query"], "SERVER/NAME"),
        (["-c", "m.toml", "--tool", "dbb/query"], 'Did you mean "db"'),
        (["-c", "m.toml", "--tool", "db/\udcff"], "UTF-8"),
        ([*QUERY, "{"], "not valid JSON"),
        ([*QUERY, "[]"], "JSON object"),
        (["--team", "sales"], "Add --tool"),
    ],
)
def test_a_mistake_names_its_remedy(explain, words, remedy):
    status, out, err = explain(*words)
    assert (status, out) == (2, "")
    assert remedy in err
