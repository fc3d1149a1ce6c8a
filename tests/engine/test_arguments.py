"""The rules that stand between a call and its guards, in this process."""

import pytest

from mantlet.config import load
from mantlet.config.settings import ServerSettings
from mantlet.engine.arguments import guarded_arguments
from mantlet.engine.server_rules import ServerRules
from mantlet.guards import totals
from mantlet.guards.path.settings import PathArgument
from mantlet.guards.sql.settings import SqlArgument
from mantlet.mcp_calls import new_request
from mantlet.model import Caller, Refused
from tests.support.configs import write_config

NAME = {"guard": "name"}
RECORD = {"guard": "record", "type": "Note"}
NOTES = {"Note": {"function": "lookups.py:note", "attributes": {}}}


@pytest.fixture
def verdict(tmp_path):
    async def judge(guards, arguments, *, listed=True, **settings):
        (tmp_path / "lookups.py").write_text("def note(id): ...")
        server = {"command": ["x"], "tools": {"t": {"args": guards}}, **settings}
        config = load(write_config(tmp_path, {"one": server}, records=NOTES, policy=""))
        definition = {"name": "t", "inputSchema": {}} if listed else None
        call = new_request(
            Caller("c", "c"), "one", "tools/call", "t", {"arguments": arguments}, definition
        )
        guarded = await ServerRules("one", config).check_arguments(call)
        return guarded.objections[0].rule if guarded.objections else "allowed"

    return judge


@pytest.mark.parametrize(
    ("guards", "allowed", "refused", "rule"),
    [
        ({"a": NAME}, {"a": "main"}, {}, "schema.guarded_missing"),
        ({"a": NAME}, {"a": ["main"]}, {"a": []}, "schema.guarded_missing"),
        ({"a.b": NAME}, {"a": {"b": "main"}}, {"a": '{"b": "main"}'}, "schema.guarded_type"),
        ({"a": RECORD}, {"a": "n 1"}, {"a": "n1 "}, "schema.record_id"),
        ({"a": RECORD}, {"a": 1}, {"a": True}, "schema.record_id"),
    ],
)
async def test_a_guarded_argument_has_a_form_that_can_be_checked(
    verdict, guards, allowed, refused, rule
):
    assert await verdict(guards, allowed) == "allowed"
    assert await verdict(guards, refused) == rule


async def test_a_tool_must_be_listed(verdict):
    assert await verdict({}, {}) == "allowed"
    assert await verdict({}, {}, listed=False) == "schema.unknown_tool"


def check(argument, value, **server):
    [guarded] = guarded_arguments({"a": argument}, {}, ServerSettings(**server), ())
    guarded.check(
        new_request(Caller("c", "c"), "one", "tools/call", "t", {"arguments": {"a": value}}), []
    )


def test_a_path_needs_a_root(tmp_path):
    check(PathArgument(access="read"), "a.md", roots=(str(tmp_path),))
    with pytest.raises(Refused) as refused:
        check(PathArgument(access="read"), "a.md")
    assert refused.value.rule == "path.no_roots"


def test_sql_needs_its_parser(monkeypatch):
    check(SqlArgument(dialect="sqlite"), "SELECT 1")
    monkeypatch.setattr("sqlglot.parser.__file__", "parser.so")
    with pytest.raises(Refused) as refused:
        check(SqlArgument(dialect="sqlite"), "SELECT 1")
    assert refused.value.rule == "sql.unavailable"


@pytest.mark.parametrize("name", ["a", "a.b"])
async def test_the_paths_of_a_list_share_a_budget_that_ends_with_the_call(
    verdict, tmp_path, monkeypatch, name
):
    def listing(count):
        return {"a": ["./" * 400 + "x" if name == "a" else {"b": ["./" * 400 + "x"]}] * count}

    monkeypatch.setattr(totals, "MAX_STEPS", 1000)
    (root := tmp_path / "root").mkdir()
    guards = {name: {"guard": "path", "access": "read"}}
    found = [await verdict(guards, listing(count), roots=[str(root)]) for count in (2, 3, 2)]
    assert found == ["allowed", "path.invalid", "allowed"]


PATH = {"guard": "path", "access": "read"}
SQL = {"guard": "sql", "dialect": "sqlite"}
SHELL = {"guard": "shell", "allow": ["echo", "cat"]}


@pytest.mark.parametrize(
    ("guard", "value", "most", "rule"),
    [
        (PATH, "x", 1000, "path.invalid"),
        (PATH, ["x"] * 100, 10, "path.invalid"),
        (SQL, "SELECT 1", 100, "sql.too_large"),
        (SQL, f"SELECT '{'x' * 100_000}'", 2, "sql.too_large"),
        (SQL, f"SELECT {','.join(f'c{n}' for n in range(400))} FROM t", 50, "sql.too_large"),
        (SHELL, "echo; cat x", 32, "shell.too_large"),
        (SHELL, "echo " + "x" * 8000, 2, "shell.too_large"),
        (SHELL, "cat " + " ".join(map(str, range(900))), 2, "shell.too_large"),
    ],
    ids=lambda it: str(it)[:20],
)
async def test_a_limit_counts_all_the_values_of_an_argument(
    verdict, tmp_path, guard, value, most, rule
):
    (root := tmp_path / "root").mkdir()
    for count, expected in ((most, "allowed"), (most + 1, rule)):
        nested = {"a": [{"b": value}] * count}
        assert await verdict({"a.b": guard}, nested, roots=[str(root)]) == expected
        if guard is PATH and value == "x":
            assert await verdict({"a": guard}, {"a": ["x"] * count}, roots=[str(root)]) == expected
