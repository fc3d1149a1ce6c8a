"""`explain`, a policy test, the gateway and the middleware give one verdict on any call."""

import asyncio
import itertools
import json
import random

import pytest
from mcp import Client
from mcp.server.lowlevel import Server
from mcp_types import CallToolResult, Implementation, ListToolsResult, Tool

from mantlet.cli import main
from mantlet.middleware import protect
from tests.support.clients import StdioClient
from tests.support.configs import _toml, scripted, write_config

pytestmark = pytest.mark.slow

GUARDS = {
    "path": {"guard": "path"},
    "name": {"guard": "name"},
    "shell": {"guard": "shell", "allow": ["ls", "cat"]},
    "sql": {"guard": "sql", "dialect": "sqlite"},
    "url": {"guard": "url"},
    "note": {"guard": "record", "type": "Note"},
}
ARGUMENTS = {name: {**guard, "optional": name != "path"} for name, guard in GUARDS.items()}
TOOLS = {
    "page": {"labels": ["untrusted"]},
    "notes": {"labels": ["private"]},
    "local": {"args": ARGUMENTS},
    "send": {"args": ARGUMENTS, "labels": ["outward"]},
    "risky": {"args": ARGUMENTS},
    "hidden": {},
    "once": {"limits": {"calls_per_minute": 1}},
}
SCHEMA = {"type": "object", "properties": {name: {} for name in (*GUARDS, "text", "to")}}
POLICY = """
permit (principal, action, resource);
forbid (principal, action, resource == Tool::"one/hidden");
forbid (principal, action, resource == Tool::"one/risky") unless { context.approved };
forbid (principal, action, resource == Table::"main.pay");
forbid (principal, action, resource is Note) unless { resource.public };
forbid (principal, action, resource == Program::"cat")
when { context.labels.contains("untrusted") };
"""
NOTES = {"Note/open": {"public": True}, "Note/closed": {"public": False}}
KEY = "AKIA" + "Q3EGRT7N" + "ZK2M5XWB"
# For each argument: values that are ordinary, and values that something may object to.
VALUES = {
    "path": (["a.md", "sub/b.md"], ["../out", ".env", ".mcp.json", None]),
    "name": (["main"], ["--force"]),
    "shell": (["ls"], ["rm a.md", "ls $(pwd)", "cat a.md"]),
    "sql": (["SELECT a FROM t"], ["DROP TABLE t", "SELECT a FROM pay"]),
    "url": (["https://docs.example.com/a"], ["ftp://example.com/", "https://example.org/"]),
    "note": (["open"], ["closed", " open"]),
    "text": (["hello"], [KEY, "<REDACTED_EMAIL_" + "a" * 26 + ">"]),
    "to": (["ops@example.com"], ["someone@example.org"]),
    "Path": ([], ["a.md"]),
}
EARNED_BY = {"untrusted": ["page"], "private": ["notes"], "refusals": ["hidden"] * 10}
FAMILIES = {"wire", "schema", "path", "shell", "sql", "url", "policy", "dlp", "flow", "anomaly"}


def cases(count):
    """Each is what the caller has done before, a tool, and its arguments."""
    rng = random.Random(15)
    odd = itertools.cycle((name, value) for name in VALUES for value in VALUES[name][1])
    for _ in range(count):
        names = ["path", *rng.sample(sorted(VALUES.keys() - {"path", "Path"}), 2)]
        arguments = {name: rng.choice(VALUES[name][0]) for name in names}
        arguments.update(itertools.islice(odd, rng.choice([0, 1, 1, 2])))
        past = rng.choice([[], ["untrusted"], ["private"], *[["untrusted", "private"]] * 3])
        past = past + ["refusals"] * (rng.random() < 0.15)
        tool = rng.choice(["local", "send", "send", "send", "risky", "local", "hidden"])
        yield past, tool, {name: value for name, value in arguments.items() if value is not None}


def configure(folder, state, **more):
    listed = json.dumps([{"name": name, "inputSchema": SCHEMA} for name in TOOLS])
    server = scripted("handshake", "--tools", listed, tools=TOOLS, roots=["root"])
    return write_config(
        folder,
        {"one": server},
        policy=POLICY,
        state=state,
        records={"Note": {"attributes": {"public": "boolean"}, "function": "notes.py:note"}},
        flow={"trusted_destinations": ["docs.example.com", "*@example.com"]},
        anomalies={"refusals": "hold"},
        limits={"identical_calls": 100},
        **more,
    )


def verdict_in(meta):
    decision = (meta or {}).get("mantlet/decision", {"outcome": "allow", "rule": None})
    return decision["outcome"], decision["rule"]


@pytest.fixture
def doors(tmp_path):
    """Makes calls through the gateway and through the middleware, each time as a new caller."""
    (tmp_path / "root").mkdir()
    (tmp_path / "notes.py").write_text(f"def note(id): return {NOTES}.get('Note/' + id)")

    async def list_tools(ctx, params):
        return ListToolsResult(tools=[Tool(name=name, input_schema=SCHEMA) for name in TOOLS])

    async def call_tool(ctx, params):
        return CallToolResult(content=[])

    server, names = (
        Server("one", on_list_tools=list_tools, on_call_tool=call_tool),
        itertools.count(),
    )
    protect(server, configure(tmp_path, "middleware"))
    with StdioClient(["-c", configure(tmp_path, "gateway")], "stateless", capabilities={}) as raw:

        async def through_both(*calls):
            raw.info = {"name": f"caller{next(names)}", "version": "1"}
            by_gateway = [raw.call(tool, **arguments).get("_meta") for tool, arguments in calls]
            async with Client(server, client_info=Implementation(**raw.info)) as client:
                by_middleware = [(await client.call_tool(*call)).meta for call in calls]
            return verdict_in(by_gateway[-1]), verdict_in(by_middleware[-1])

        yield through_both


def explained(capsys, config, *words):
    capsys.readouterr()
    assert main(["explain", "-c", str(config), "--json", *words]) == 0
    told = json.loads(capsys.readouterr().out)
    return told["outcome"], told["rule"]


async def test_on_every_family_of_rules(doors, tmp_path, capsys):
    config, tests, verdicts = tmp_path / "mantlet.toml", {}, []
    for number, (past, tool, arguments) in enumerate(cases(80)):
        before = [(earlier, {}) for mark in past for earlier in EARNED_BY[mark]]
        by_gateway, by_middleware = await doors(*before, (tool, arguments))
        assert by_middleware == by_gateway, (past, tool, arguments)
        labels, signals = [m for m in past if m != "refusals"], [m for m in past if m == "refusals"]
        words = [*(f"--label={m}" for m in labels), *(f"--signal={m}" for m in signals)]
        words += ["--tool", f"one/{tool}", "--args", json.dumps(arguments)]
        by_explain = await asyncio.to_thread(explained, capsys, config, *words)
        assert by_explain == by_gateway, (past, tool, arguments)
        outcome, rule = by_gateway
        verdicts.append(by_gateway)
        about = {"tool": f"one/{tool}", "args": arguments, "labels": labels, "signals": signals}
        tests[str(number)] = {**about, "records": NOTES, "expect": outcome} | (
            {"rule": rule} if rule else {}
        )

    assert {outcome for outcome, _ in verdicts} == {"allow", "hold", "deny"}
    assert {rule.partition(".")[0] for _, rule in verdicts if rule} == FAMILIES
    assert {"dlp.secret_outward", "path.client_settings"} <= {rule for _, rule in verdicts}

    def check(tests):
        (tmp_path / "tests.toml").write_text(f"tests = {_toml(tests)}")
        return main(["check", "-c", str(configure(tmp_path, "gateway", policy_tests="tests.toml"))])

    assert await asyncio.to_thread(check, tests) == 0, capsys.readouterr()
    held = next(test for test in tests.values() if test.get("rule") == "flow.needs_approval")
    wrong = {key: value for key, value in held.items() if key != "rule"} | {"expect": "allow"}
    assert await asyncio.to_thread(check, {"wrong": wrong}) != 0


async def test_on_a_limit_which_only_a_real_past_can_reach(doors, tmp_path, capsys):
    verdict = ("deny", "limit.tool_rate")
    assert await doors(("once", {})) == (("allow", None),) * 2
    assert await doors(("once", {}), ("once", {})) == (verdict, verdict)
    assert await asyncio.to_thread(explained, capsys, tmp_path / "mantlet.toml") == verdict
