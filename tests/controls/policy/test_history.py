import itertools
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mantlet.cli import main
from mantlet.controls.policy.authorizer import Policy
from mantlet.model import Caller, Refused
from tests.support.calls import authorize, new_decision

SALES = Caller("1", "sales-user", teams=frozenset({"sales"}))
ANY = "(principal, action, resource)"
UNTRUSTED, BURST = 'context.labels.contains("untrusted")', 'context.signals.contains("burst")'


def rule(policy, labels=(), signals=(), approved=False):
    call = new_decision(
        SALES,
        "db",
        "tools/call",
        "query",
        {},
        caller_labels=frozenset(labels),
        signals=frozenset(signals),
    )
    try:
        authorize(policy, call, approved=approved)
    except Refused as refused:
        return refused.rule
    return None


def test_a_remembered_answer_is_not_given_for_another_history():
    policy = Policy(
        f"permit {ANY}; forbid {ANY} when {{ {BURST} }};"
        f"forbid {ANY} when {{ {UNTRUSTED} }} unless {{ context.approved }};",
        "p",
    )
    for _ in range(2):
        assert rule(policy) is None
        assert rule(policy, ["untrusted"]) == "policy.needs_approval"
        assert rule(policy, ["untrusted"], approved=True) is None
        assert rule(policy, ["private"], ["untrusted"]) is None
        assert rule(policy, [], ["burst"], approved=True) == "policy.forbidden"


@pytest.mark.parametrize(
    ("condition", "listed"),
    [
        (UNTRUSTED, True),
        (f"!{UNTRUSTED}", True),
        (f"{BURST} && context.approved", True),
        (f"{BURST} && !context.approved", True),
        ("!context.signals.isEmpty()", True),
        (f'{BURST} && principal in Team::"hr"', False),
        (f'{BURST} && resource.name == "other"', False),
        (f'if {BURST} then principal in Team::"hr" else principal in Team::"it"', False),
        (f'if {BURST} then principal in Team::"sales" else principal in Team::"it"', True),
        (f"if {BURST} then 9223372036854775807 + 1 > 0 else true", True),
    ],
)
def test_a_tool_is_listed_if_some_context_could_allow_it(condition, listed):
    policy = Policy(f"permit {ANY} when {{ {condition} }};", "p")
    assert policy.could_see(SALES, "db", "tool", "query") == listed


CONDITIONS = st.recursive(
    st.sampled_from([UNTRUSTED, BURST, "context.approved", 'principal in Team::"hr"']),
    lambda it: (
        st.builds("!({})".format, it)
        | st.builds("({}) {} ({})".format, it, st.sampled_from(["&&", "||", "=="]), it)
        | st.builds("if ({}) then ({}) else ({})".format, it, it, it)
    ),
    max_leaves=4,
)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(CONDITIONS, CONDITIONS, st.sampled_from(["when", "unless"]))
def test_no_context_allows_a_hidden_tool(permitted, forbidden, word):
    policy = Policy(
        f"permit {ANY} when {{ {permitted} }}; forbid {ANY} {word} {{ {forbidden} }};", "p"
    )
    contexts = itertools.product([[], ["untrusted"]], [[], ["burst"]], [False, True])
    allowed = any(rule(policy, *context) is None for context in contexts)
    assert policy.could_see(SALES, "db", "tool", "query") or not allowed


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "p.cedar").write_text(
        f'permit {ANY}; @id("wary") forbid {ANY} when {{ {UNTRUSTED} && {BURST} }};'
    )
    (tmp_path / "m.toml").write_text(
        'policy = "p.cedar"\npolicy_tests = "t.toml"\nservers.db.url = "http://127.0.0.1/unused"'
    )
    (tmp_path / "t.toml").touch()
    return tmp_path


def test_explain_takes_labels_and_signals(project, capsys):
    def told(*words):
        main(["explain", "-c", "m.toml", "--json", "--tool", "db/query", *words])
        return json.loads(capsys.readouterr().out)

    assert told("--label", "untrusted")["outcome"] == "allow"
    denied = told("--label", "untrusted", "--signal", "burst")
    assert (denied["outcome"], denied["policy_rules"][0]["name"]) == ("deny", "wary")


@pytest.mark.parametrize("about", ['tool = "db/query"', 'table = "public.orders"'])
@pytest.mark.parametrize(("label", "status"), [("untrusted", 0), ("private", 2), ("untrused", 2)])
def test_policy_tests_take_labels_and_signals(project, about, label, status):
    (project / "t.toml").write_text(
        f'[tests.t]\n{about}\nlabels = ["{label}"]\nsignals = ["burst"]\nexpect = "deny"'
    )
    assert main(["check", "-c", "m.toml"]) == status
