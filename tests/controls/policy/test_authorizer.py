import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from mantlet.controls.policy.authorizer import Policy
from mantlet.model import Caller, Held, Refused, Resource
from tests.support.calls import authorize, new_decision

SALES = Caller("1", "sales-user", "editor", frozenset({"sales"}), frozenset({"db:read"}))
GUEST = Caller("2", "guest")
ALL = "permit (principal, action, resource);\n"
OVERFLOW = "9223372036854775807 + 1 > 0"


def call(caller=SALES, tool="query", server="db", method="tools/call"):
    return new_decision(caller, server, method, tool, {})


def refusal(policy, request, **options):
    try:
        authorize(policy, request, **options)
    except Refused as refused:
        return refused
    return None


@pytest.mark.parametrize(
    "rule",
    [
        '(principal in Team::"sales", action == Action::"call", resource == Tool::"db/query")',
        '(principal == User::"sales-user", action, resource in Server::"db")',
        '(principal, action, resource) when { principal.scopes.contains("db:read") }',
        '(principal, action, resource) when { principal.client == "editor" }',
        '(principal in Team::"sales", action, resource) when { resource.name like "que*" }',
    ],
)
def test_a_permit_admits_whom_it_names_and_nobody_else(rule):
    policy = Policy(f"permit {rule};", "p")
    assert refusal(policy, call()) is None
    assert refusal(policy, call(GUEST)).rule == "policy.not_permitted"


def test_permits_are_named_by_id_or_line_and_only_once():
    text = f'// a; "b\n@id("x;//y")\n{ALL}\n{ALL}' + "\n".join([ALL.strip()] * 10)
    policy, request = Policy(text, "folder/p.cedar"), call()
    request = replace(request, resources=(Resource("table", "s.t", "read"),))
    assert authorize(policy, request) == ("x;//y", *(f"p.cedar:{n}" for n in range(5, 16)))


def test_a_forbid_wins_even_when_approved_and_only_the_operator_learns_which():
    policy = Policy(ALL + '@id("hidden") forbid (principal, action, resource);', "p")
    for approved in (False, True):
        refused = refusal(policy, call(), approved=approved)
        assert (type(refused), refused.rule) == (Refused, "policy.forbidden")
        assert "hidden" in refused.detail
        assert "hidden" not in refused.message


@pytest.mark.parametrize(
    "text",
    [
        "permit (principal, action, resource) when { context.approved };",
        "permit (principal, action, resource) when { { yes: context.approved } == { yes: true } };",
        ALL + "forbid (principal, action, resource) unless { context.approved };",
    ],
)
def test_a_call_that_approval_would_allow_is_held(text):
    policy = Policy(text, "p")
    assert type(refusal(policy, call())) is Held
    assert refusal(policy, call(), approved=True) is None
    assert type(refusal(policy, call())) is Held
    assert policy.could_see(SALES, "db", "tool", "query")


def test_a_rule_that_fails_denies_although_cedar_allows():
    policy = Policy(ALL + f"forbid (principal, action, resource) when {{ {OVERFLOW} }};", "p")
    refused = refusal(policy, call())
    assert refused.rule == "policy.error"
    assert "p:2" in refused.detail


@pytest.mark.parametrize("name", ['query" || true', "query\n", "query\0", "\ud800", "q" * 5000])
def test_names_are_data(name):
    policy = Policy('permit (principal, action, resource == Tool::"db/query");', "p")
    assert refusal(policy, call(tool=name)) is not None
    assert not policy.could_see(SALES, "db", "tool", name)


def test_odd_names_are_no_reason_to_refuse():
    odd = 'a/"b"\\\n\u00e9'
    policy = Policy('permit (principal, action, resource in Server::"db");', "p")
    assert refusal(policy, call(Caller("3", odd, odd * 500, frozenset({odd})), odd)) is None


def test_a_verdict_is_not_reused_for_a_caller_who_lost_a_team():
    policy = Policy('permit (principal in Team::"sales", action, resource);', "p")
    assert refusal(policy, call()) is None
    assert refusal(policy, call(Caller("1", "sales-user", "editor"))) is not None


RULES = st.builds(
    "{} (principal{}, action, resource{}) when {{ {} }};".format,
    st.sampled_from(["permit", "permit", "forbid"]),
    st.sampled_from(["", ' in Team::"sales"']),
    st.sampled_from(["", ' in Server::"db"', ' == Tool::"db/a"', ' == Tool::"db/?"']),
    st.sampled_from(
        [
            "true",
            "context.approved",
            "!context.approved",
            'resource["name"] like "b*"',
            'resource in [Tool::"db/b", Tool::"fs/c"]',
            f"context.approved && {OVERFLOW}",
        ]
    ),
)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(RULES, max_size=4))
def test_a_tool_is_listed_exactly_when_a_call_would_be_allowed_or_held(rules):
    policy = Policy("\n".join(rules), "p")
    for caller in (SALES, GUEST):
        for server, tool in ("db", "a"), ("db", "b"), ("db", "c"), ("db", "?"), ("fs", "c"):
            request = call(caller, tool, server)
            ever = any(refusal(policy, request, approved=a) is None for a in (False, True))
            assert policy.could_see(caller, server, "tool", tool) == ever


def test_the_manuals_first_policy_does_what_it_says():
    manual = (Path(__file__).parents[3] / "docs/reference/policy.md").read_text()
    policy = Policy(re.search(r"```cedar\n(.*?)```", manual, re.DOTALL)[1], "p")
    assert refusal(policy, call(GUEST, "read_file", "files")) is None
    assert type(refusal(policy, call(GUEST, "write_file", "files"))) is Held
    assert refusal(policy, call(GUEST, "move_file", "files")).rule == "policy.forbidden"


def test_a_kept_verdict_answers_only_for_its_own_caller_and_action():
    rules = 'permit (principal in Team::"sales", action == Action::"read", resource);'
    policy = Policy(rules, "p")
    for _ in range(2):
        for kind, name in ("table", "s.t"), ("column", "s.t.c"):
            assert policy.verdict(SALES, Resource(kind, name, "read")).outcome == "allow"
            assert policy.verdict(SALES, Resource(kind, name, "write")).outcome == "deny"
            assert policy.verdict(GUEST, Resource(kind, name, "read")).outcome == "deny"
        assert policy.could_see(SALES, "db", "prompt", "help")
        assert not policy.could_see(GUEST, "db", "prompt", "help")


def test_a_path_is_judged_afresh_once_it_has_become_a_folder(tmp_path):
    keys = 'forbid (principal, action, resource is File) when { resource.name like "*.key" };'
    policy, path = Policy(ALL + keys, "p"), tmp_path / "new"
    assert policy.verdict(SALES, Resource("file", str(path), "read")).outcome == "allow"
    path.mkdir()
    assert policy.verdict(SALES, Resource("file", str(path), "read")).outcome == "deny"
