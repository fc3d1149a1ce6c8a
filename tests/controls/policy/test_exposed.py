"""Rules on a call's arguments, its caller's claims and its tool's labels."""

import asyncio
import json
from decimal import Decimal

import pytest

from mantlet.cli import main
from mantlet.config import load
from mantlet.config.loading import load_without_servers
from mantlet.controls.policy.addresses import domains_in
from mantlet.controls.policy.stage import CallFacts, PolicyStage
from mantlet.engine import open_engine
from mantlet.engine.admissions import Admissions
from mantlet.engine.dry_run import dry_run
from mantlet.mcp_calls import new_request
from mantlet.model import Caller, Refused, Resource, SetupError
from tests.support.clients import StdioClient, eventually, rule_of, text_of
from tests.support.configs import audit_records, journal, scripted, write_config

ALL = "permit (principal, action, resource);\n"
REFUNDS = """forbid (principal, action == Action::"call", resource == Tool::"shop/refund")
when { context.args has amount && context.args.amount > 100 } unless { context.approved };"""
AUTH = {
    "issuer": "https://id.example.com",
    "audience": "https://mcp.example.com/mcp",
    "claims": {"level": "integer", "https://example.com/groups": "strings"},
}
OK, HELD, FORBIDDEN, TYPE = "ok", "policy.needs_approval", "policy.forbidden", "schema.exposed_type"


def forbid(condition):
    return f"forbid (principal, action, resource) when {{ {condition} }};"


def exposing(**types):
    return {"args": {name: {"expose": kind} for name, kind in types.items()}}


def request(arguments, schema=None, claims=(), tool="refund"):
    caller = Caller("ann", "ann", claims=tuple(dict(claims).items()))
    params, listed = {"name": tool, "arguments": arguments}, {"name": tool, "inputSchema": schema}
    return new_request(caller, "shop", "tools/call", tool, params, listed)


@pytest.fixture
def shop(tmp_path):
    def write(rules, refund, server=(), tools=(), **settings):
        own = {"command": ["unstarted"], "tools": {"refund": refund, **dict(tools)}, **dict(server)}
        return write_config(tmp_path, {"shop": own}, policy=ALL + rules, **settings)

    return write


def judge(file):
    """All its calls are judged by one policy, and so share its caches."""
    config = load(file)
    policy = PolicyStage(config).current

    def rule(*args, **more):
        rule.last = asyncio.run(dry_run(config, request(*args, **more), policy))
        return rule.last.cause.rule if rule.last.cause else OK

    rule.policy = policy
    return rule


def test_an_exposed_name_that_the_tool_lacks_is_warned_of(shop, caplog):
    rule = judge(shop(REFUNDS, exposing(amount="integer", **{"order.id": "string"})))
    assert rule({"amount": 700}, {"properties": {"amount": {}, "order": {}}}) == HELD
    assert not caplog.messages
    assert rule({"sum": 700}, {"properties": {"sum": {}, "order": {}}}) == OK
    assert "shop/refund lists no argument amount," in caplog.text


def test_a_large_refund_is_held_and_its_tool_stays_listed(shop):
    rule = judge(shop(REFUNDS, exposing(amount="integer")))
    amounts = (100, 101, 100, 2**63 - 1, -(2**63))
    assert [rule({"amount": n}) for n in amounts] == [OK, HELD, OK, HELD, OK]
    assert rule({}) == rule({"amount": 700}, tool="other") == OK
    assert rule({"Amount": 700}) == "wire.ambiguous_key"
    rule = judge(shop(forbid("!(context.args has amount)"), exposing(amount="integer")))
    assert rule.policy.could_see(Caller("ann", "ann"), "shop", "tool", "refund")
    assert (rule({}), rule({"amount": 1})) == (FORBIDDEN, OK)


WRONG = {
    "integer": ["700", Decimal("700.0"), 7.5, None, True, 2**63, -(2**63) - 1, [700], {}],
    "decimal": ["7.5", Decimal("100.00001"), Decimal("1e-400"), Decimal("1e15"), True, None],
    "boolean": ["true", 1, None],
    "string": [700, ["700"], None],
    "strings": [700, ["a", 700], [["a"]], [None], None],
    "domains": ["700", [700], None],
}


@pytest.mark.parametrize("kind", WRONG)
def test_a_value_of_another_type_is_refused_unquoted(shop, kind):
    rule = judge(shop("", exposing(amount=kind)))
    for value in WRONG[kind]:
        assert rule({"amount": value}) == TYPE, value
        assert "700" not in str(rule.last.cause)


def test_decimals_are_compared_exactly(shop):
    over = 'context.args has amount && context.args.amount.greaterThan(decimal("99.99"))'
    rule = judge(shop(forbid(over), exposing(amount="decimal")))
    assert {rule({"amount": Decimal(n)}) for n in ("99.990000", "-0.0", "1e1")} == {OK}
    large = (Decimal("99.9901"), 100, Decimal("922337203685477.5807"))
    assert {rule({"amount": n}) for n in large} == {FORBIDDEN}


def test_the_schema_forgives_only_what_is_not_exposed(shop):
    rule = judge(shop(REFUNDS, exposing(amount="integer")))
    schema = {"properties": {"amount": {"type": "integer"}, "count": {"type": "integer"}}}
    assert rule({"amount": 7, "count": "2"}, schema) == OK
    assert rule({"amount": "700"}, schema) == "schema.invalid_arguments"


@pytest.mark.parametrize(
    ("member", "expected"),
    [
        ({"default": 700}, HELD),
        ({"$ref": "#/$defs/large"}, HELD),
        ({"default": 7}, OK),
        ({"default": None}, OK),
        ({"default": "700"}, TYPE),
        ({"anyOf": [{"default": 7}, {"default": 700}]}, TYPE),
    ],
)
def test_a_missing_argument_is_judged_by_its_default(shop, member, expected):
    schema = {"properties": {"amount": member}, "$defs": {"large": {"default": 700}}}
    assert judge(shop(REFUNDS, exposing(amount="integer")))({}, schema) == expected


def test_a_nested_name_is_a_nested_record(shop):
    over = "context.args has order.total && context.args.order.total > 100"
    rule = judge(shop(forbid(over), exposing(**{"order.total": "integer"})))
    orders = ({"total": 7}, {}, {"total": 700}, [{"total": 700}], '{"total": 700}', None)
    assert [rule({"order": one}) for one in orders] == [OK, OK, FORBIDDEN, TYPE, TYPE, TYPE]
    assert rule({"order.total": 700}, {"properties": {"order.total": {}}}) == FORBIDDEN
    order = {"properties": {"total": {"default": 700}}}
    assert rule({}, {"properties": {"order": order}}) == FORBIDDEN
    assert rule({}, {"properties": {"order": order | {"default": None}}}) == OK


OURS = forbid('context.args has to && !["example.com"].containsAll(context.args.to)')


def test_only_addresses_at_our_domain(shop):
    rule = judge(shop(OURS, exposing(to="domains")))
    ours = ["a@example.com", "A@Example.COM; b@example.com", ['"Lee, Al" <a@example.com>'], []]
    assert {rule({"to": to}) for to in ours} == {OK}
    others = [
        "x@other.test,a@example.com",
        ["a@example.com", "Al Lee <x@other.test>"],
        "a@example.com.other.test",
        "a@notexample.com",
    ]
    assert {rule({"to": to}) for to in others} == {FORBIDDEN}


@pytest.mark.parametrize(
    "text",
    [
        "x@other.test a@example.com",
        "x@other.test <a@example.com>",
        '"x@other.test"@example.com',
        "x%other.test@example.com",
        "x@other.test@example.com",
        "a@example.com\nBcc: x@other.test",
        "a@example.com\n",
        "bob, a@example.com",
        "a@\u212aexample.com",
        "=?utf-8?q?x=40other.test?=@example.com",
    ],
)
def test_an_address_that_could_be_read_in_two_ways_has_no_domain(text):
    assert domains_in(text) is None


def test_like_on_an_address_draws_a_warning(shop):
    for pattern, count in (("*@example.com", 1), ("*.md", 0)):
        rules = forbid(f'context.args has to && !(context.args.to like "{pattern}")')
        config = load(shop(rules, exposing(to="string")))
        assert len(PolicyStage(config).current.warnings(config, {})) == count


def test_a_set_gathers_from_every_item_of_a_list(shop):
    rule = judge(shop("", exposing(**{"to.address": "domains"})))
    assert rule({"to": [{"address": "a@B.test"}, {"address": "a@a.test"}]}) == OK
    assert rule.last.exposed == {"to": {"address": ["a.test", "b.test"]}}


def test_expose_keeps_the_guard_that_is_beside_or_under_it(shop, tmp_path):
    (tmp_path / "root").mkdir()
    guard, server = {"guard": "path", "access": "read"}, {"roots": ["root"]}
    rules = forbid('context.args has path && context.args.path like "*.key"')
    schema = {"properties": {"path": {"type": "string"}}}
    for own, more, tools in (
        ({"args": {"path": guard | {"expose": "string"}}}, {}, {}),
        (exposing(path="string"), {}, {"*": {"args": {"path": guard}}}),
        ({"args": {"path": guard}}, {}, {"*": exposing(path="string")}),
        (exposing(path="string") | {"destructive": False}, {"profile": "auto"}, {}),
    ):
        rule = judge(shop(rules, own, server | more, tools))
        paths = ("root/a.md", "root/a.key", "b.md")
        found = [rule({"path": str(tmp_path / path)}, schema) for path in paths]
        assert found == [OK, FORBIDDEN, "path.outside_root"]


def test_an_argument_called_name_is_not_a_resources_name(shop, tmp_path):
    rules = forbid('context.args has name && context.args.name == "x"')
    policy = judge(shop(rules, exposing(name="string"))).policy
    folder, ann = Resource("file", str(tmp_path), "read"), Caller("ann", "ann")
    found = [policy.verdict(ann, folder, call=CallFacts(args={"name": n})).outcome for n in "xy"]
    assert found == ["deny", "allow"]


def test_claims_and_labels(shop):
    junior = "!(principal.claims has level && principal.claims.level > 2)"
    rules = forbid(f'context.tool_labels.contains("private") && {junior}')
    rule = judge(shop(rules, {"labels": ["private"]}, auth=AUTH))
    levels = ({"level": 3, "https://example.com/groups": ("a",)}, {"level": 2}, {"level": 3}, {})
    assert [rule({}, claims=one) for one in levels] == [OK, FORBIDDEN, OK, FORBIDDEN]
    assert rule({}, tool="other") == OK


def test_a_rule_that_fails_does_not_quote_the_argument(shop):
    rules = forbid("context.args has amount && context.args.amount * 100000 > 5")
    rule = judge(shop(rules, exposing(amount="integer")))
    assert rule({"amount": 4111111111111111}) == "policy.error"
    assert "4111" not in str(rule.last.cause)


@pytest.mark.parametrize(
    ("condition", "other", "said"),
    [
        ("context.args has amuont && context.args.amuont > 1", {}, "amuont is not declared"),
        ("principal.claims has levle", {}, "levle is not declared"),
        ("context.args.amount > 1", {}, "Test it first"),
        ('context.args has amount && context.args.amount like "1*"', {}, "policy.cedar:2"),
        ("true", {"amount": "string"}, 'shop/refund exposes amount as "integer", and shop/b'),
        ("true", {"amount.net": "integer"}, "one type for all tools"),
        ("true", {"__entity": "string"}, "cannot name"),
    ],
)
def test_a_mistake_stops_the_policy_from_loading(shop, condition, other, said):
    file = shop(forbid(condition), exposing(amount="integer"), tools={"b": exposing(**other)})
    with pytest.raises(SetupError, match=said):
        PolicyStage(load(file))


def test_the_policy_loads_where_its_server_is_left_out(tmp_path):
    servers = {name: {"command": ["unstarted"]} for name in ("shop", "other")}
    servers["shop"]["tools"] = {"refund": exposing(amount="integer")}
    rules = REFUNDS + forbid("principal.claims has level")
    file = write_config(tmp_path, servers, policy=rules, auth=AUTH)
    for config in (load(file, "other"), load_without_servers(str(file))):
        assert PolicyStage(config).current.rule_count == 2


@pytest.mark.parametrize(("vault", "kept"), [("state", {"amount": 7}), ("memory", None)])
def test_a_task_keeps_its_arguments_or_fails_the_rules_on_them(shop, vault, kept):
    rules = forbid("context.args has amount && context.args.amount > 100")
    config = load(shop(rules, exposing(amount="integer"), dlp={"vault": vault}))

    async def started():
        async with open_engine(config) as (engine, store):
            tasks = Admissions(store, may_keep_values=vault == "state")
            call = await engine.admit(request({"amount": 7}))
            await tasks.keep("task", call)
            return (await tasks.find("task", call.request.caller, "shop"))[1].decision

    found, policy = asyncio.run(started()), PolicyStage(config).current
    assert found.exposed == kept
    host = [Resource("host", "example.com", "connect")]
    if kept:
        assert policy.authorize(found, host)
    else:
        with pytest.raises(Refused, match="could not be evaluated"):
            policy.authorize(found, host)


def test_explain_and_policy_tests_take_arguments_and_claims(shop, tmp_path, capsys):
    rules = REFUNDS + forbid("principal.claims has level && principal.claims.level < 1")
    file = str(shop(rules, exposing(amount="integer"), auth=AUTH, policy_tests="tests.toml"))
    (tmp_path / "tests.toml").touch()
    words = ["explain", "-c", file, "--json", "--tool", "shop/refund", "--args", '{"amount": 700}']
    for level, outcome in ((1, "hold"), (0, "deny")):
        assert main([*words, "--claims", json.dumps({"level": level})]) == 0
        told = json.loads(capsys.readouterr().out)
        assert told["outcome"] == told["resources"][0]["outcome"] == outcome
    assert main([*words, "--claims", '{"level": "1"}']) == 2
    assert main([*words, "--claims", '{"levle": 1}']) == 2

    for amount, level, expect, status in (
        (700, 1, "hold", 0),
        (7, 0, "deny", 0),
        (7, 1, "deny", 2),
        ('"7"', 1, "deny", 2),
    ):
        (tmp_path / "tests.toml").write_text(
            f'[tests.one]\ntool = "shop/refund"\nargs.amount = {amount}\n'
            f'claims.level = {level}\nexpect = "{expect}"\n'
        )
        assert main(["check", "-c", file]) == status


@pytest.mark.slow
def test_a_gateway_judges_real_values_logs_none_and_follows_a_reload(tmp_path, capsys):
    def write(rules, **args):
        server = scripted("handshake", "--journal", tmp_path / "journal")
        server["tools"] = {"echo": {"args": args}}
        dlp = {"actions": {"email": "tokenize"}}
        return write_config(tmp_path, {"shop": server}, policy=ALL + rules, dlp=dlp)

    file = write(OURS, to={"expose": "domains", "restore": ["email"]})
    with StdioClient(["-c", file], capabilities={}) as client:
        client.open()
        for domain, is_ours in (("other.test", False), ("example.com", True)):
            address = "".join(f"\\u{ord(letter):04x}" for letter in f"grace@{domain}")
            result = f'{{"content": [{{"type": "text", "text": "{address}"}}]}}'
            line = f'{{"jsonrpc": "2.0", "id": $ID, "result": {result}}}'
            token = text_of(client.call("raw", line=line))
            assert "grace" not in token
            assert (FORBIDDEN not in json.dumps(client.call("echo", to=token))) == is_ours
        assert journal(tmp_path / "journal")[-1]["params"]["arguments"] == {
            "to": "grace@example.com"
        }
        assert rule_of(client.call("echo", to="grace@other.test")) == FORBIDDEN
        assert "grace@" not in json.dumps(audit_records())

        write(REFUNDS.replace("refund", "echo"), amount={"expose": "integer"})
        eventually(lambda: HELD in json.dumps(client.call("echo", amount=700)))
        assert not client.call("echo", amount=7).get("isError")
    assert journal(tmp_path / "journal")[-1]["params"]["arguments"] == {"amount": 7}
    assert main(["explain", "-c", str(file)]) == 0
    assert '{"amount":700}' in capsys.readouterr().out


def test_a_past_call_shows_its_claims_masked(shop, capsys):
    file = shop(REFUNDS, exposing(amount="integer"), auth=AUTH, dlp={"actions": {"email": "mask"}})
    claims = {"level": 2, "https://example.com/groups": ("sales", "grace@example.com")}

    async def refused():
        async with open_engine(load(file)) as (engine, _):
            with pytest.raises(Refused):
                await engine.admit(request({"amount": 700}, claims=claims))

    asyncio.run(refused())
    assert main(["explain", "-c", str(file)]) == 0
    said = capsys.readouterr().out
    assert [word in said for word in ('"level":2', "sales", "grace")] == [True, True, False]
