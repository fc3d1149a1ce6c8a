"""Each kind of resource, judged through the public interface."""

import cedarpy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mantlet.config.records import RecordSettings
from mantlet.controls.policy.authorizer import Policy
from mantlet.controls.policy.stage import subject_of
from mantlet.guards import SqlGuard
from mantlet.model import Caller, Held, Refused, Resource, SetupError, Token
from tests.support.calls import authorize, new_decision

SALES = Caller("1", "sales-user", teams=frozenset({"sales"}))
ALL = "permit (principal, action, resource);\n"
TOOLS = "permit (principal, action, resource is Tool);\n"
KINDS = {
    "Document": RecordSettings(attributes={"owner": "team", "readers": "users", "n": "integer"})
}


def rule(effect, condition):
    return f"{effect} (principal, action, resource) when {{ {condition} }};\n"


def outcome(policy, kind, name, action="read", **options):
    return policy.verdict(SALES, Resource(kind, str(name), action), **options).outcome


def refusal(policy, resources, **attributes):
    call = new_decision(
        SALES, "db", "tools/call", "query", {}, resources=resources, records=attributes
    )
    try:
        authorize(policy, call)
    except Refused as refused:
        return refused
    return None


@pytest.mark.parametrize(
    ("kind", "name", "action"),
    [
        ("table", "a.b", "write"),
        ("column", 'a."b.c".*', "read"),
        ("file", "/", "write"),
        ("host", "example.com", "connect"),
        ("program", "ls", "run"),
        ("prompt", "s/p", "read"),
        ("resource", "s/X://u@A:1/b//../%2e%2E\\c/?q#f", "read"),
    ],
)
def test_every_resource_needs_a_permit_besides_the_tools(kind, name, action):
    resources = [Resource(kind, name, action)]
    assert refusal(Policy(ALL, "p", KINDS), resources) is None
    assert refusal(Policy(TOOLS, "p"), resources).rule == "policy.not_permitted"


@pytest.mark.parametrize(("kind", "name"), [("planet", "x"), ("column", "x"), ("record", "Y/1")])
def test_what_cannot_be_judged_is_denied(kind, name):
    assert outcome(Policy(ALL, "p"), kind, name, attributes={}) == "deny"


def test_a_denial_wins_over_a_hold():
    policy = Policy(rule("permit", 'context.approved && resource != Host::"B.example"'), "p")
    assert type(refusal(policy, [Resource("host", "a.example", "connect")])) is Held
    assert type(refusal(policy, [Resource("host", "b.example", "connect")])) is Refused


@pytest.mark.parametrize(
    "condition",
    [
        'resource == Column::"public.users.ssn"',
        r'resource == Column::"public.\"users\".ssn"',
        'resource.name like "*.users.ss*" && resource.name like "*n"',
        'resource in Table::"public.users" && resource.name like "*ssn*"',
        '["public.users.ssn"].contains(resource.name)',
        'resource is Column in Table::"public.users" && !(resource.name like "*.id")',
        'resource is Column in Table::"public.users" && resource.name != "public.users.id"',
    ],
)
def test_a_column_has_its_tables_permits_unless_forbidden(condition):
    tables = rule("permit", 'resource == Table::"public.users" || resource == Table::"public.t"')
    policy = Policy(TOOLS + tables + rule("forbid", condition), "p")
    check = SqlGuard(dialect="postgres").check
    for sql in "SELECT id FROM users", "SELECT * FROM t", "SELECT count(*) FROM users":
        assert refusal(policy, check(sql)) is None
    for sql in "SELECT ssn FROM users", "SELECT * FROM users", "SELECT u FROM users u":
        assert refusal(policy, check(sql)).rule == "policy.forbidden"


CONDITIONS = st.recursive(
    st.sampled_from(
        [
            *(f'resource.name like "{it}"' for it in ("*a", "s.t.*", "*.t.b*", "s.u*", "*a*b")),
            'resource.name == "s.t.b"',
            '"s.t.ab" != resource.name',
            'resource == Column::"s.t.a"',
            "resource.name == principal.client",
            "resource is Column",
        ]
    ),
    lambda it: (
        st.builds("!({})".format, it)
        | st.builds("({} {} {})".format, it, st.sampled_from(["&&", "||"]), it)
        | st.builds("(if {} then {} else {})".format, it, it, it)
    ),
    max_leaves=4,
)


@pytest.mark.slow
@settings(derandomize=True, max_examples=80, deadline=None)
@given(CONDITIONS)
def test_a_star_never_shows_a_column_that_is_denied_and_sharing_answers_changes_none(condition):
    text = ALL + f"forbid (principal, action, resource is Column) when {{ {condition} }};"
    policy, names = Policy(text, "p"), [f"s.t.{it}" for it in ("a", "b", "ab", "ba", "c", "d")]
    outcomes = [outcome(policy, "column", name) for name in names]
    assert outcomes == [outcome(Policy(text, "p"), "column", name) for name in names]
    assert "deny" not in outcomes or outcome(policy, "column", "s.t.*") == "deny"


@pytest.mark.parametrize(
    "text",
    [
        rule("permit", 'resource in Folder::"link"')
        + rule("forbid", 'resource in Folder::"p/a/hr"'),
        rule("permit", 'resource in Folder::"p/" && !(resource in Folder::"p/a/hr")'),
        rule("permit", 'resource.name like "*/p*"')
        + rule("forbid", 'resource.name like "ROOT/p/a/hr*"'),
    ],
)
def test_a_folder_stands_for_all_that_it_holds(tmp_path, text):
    root = tmp_path.resolve()
    for folder in "p/a/hr", "p/src":
        (root / folder).mkdir(parents=True)
    (root / "link").symlink_to("p")
    policy = Policy(text.replace("ROOT", str(root)), str(root / "policy.cedar"))
    for path in "p/src", "p/src/x", "p/a/h":
        assert outcome(policy, "file", root / path) == "allow"
    for path in "p", "p/a", "p/a/hr", "p/a/hr/x":
        assert outcome(policy, "file", root / path) == "deny"
    assert outcome(policy, "file", root / "p", shallow=True) == "allow"
    assert outcome(policy, "file", root / "p", "write", shallow=True) == "deny"
    assert outcome(policy, "file", root / "p/a/hr", shallow=True) == "deny"


@pytest.mark.parametrize(
    "uri",
    [
        "docs://h/secret",
        "DOCS://H/secret",
        "docs://h/%73ecret",
        "docs://h/%2573ecret",
        "docs://h/open/../secret",
        "docs://h/open/%2E%2e/secret",
        "docs://h/open%2F..%2Fsecret",
        "docs://h/open/a%2Fb/../../secret",
        "docs://h/open//../secret",
        "docs://h/open\\..\\secret",
        " docs://h/sec\tret",
        "docs://u@h:80/secret/?a#b",
        pytest.param("docs://h/open/%" + "25" * 200, id="too many readings"),
        pytest.param("docs://h/open/" + "a" * 9000, id="too long"),
    ],
)
def test_no_spelling_of_a_uri_gets_round_a_rule(uri):
    forbidding = Policy(ALL + rule("forbid", 'resource == Resource::"s/docs://H/secret"'), "p")
    permitting = Policy(rule("permit", 'resource.name like "docs://h/open*"'), "p")
    for policy in forbidding, permitting:
        assert not policy.could_see(SALES, "s", "resource", uri)
        assert policy.could_see(SALES, "s", "resource", "DOCS://h/open/a%20b..c?x=1")


@pytest.mark.parametrize(
    ("method", "name", "ref", "subject"),
    [
        ("prompts/get", "p", None, ("prompt", "s/p", "read")),
        ("resources/read", "a:b", None, ("resource", "s/a:b", "read")),
        ("resources/subscribe", "a:b", None, ("resource", "s/a:b", "read")),
        ("completion/complete", "", {"type": "ref/prompt", "name": "p"}, ("prompt", "s/p", "read")),
        (
            "completion/complete",
            "",
            {"type": "ref/resource", "uri": "a:{b}", "name": "p"},
            ("resource", "s/a:{b}", "read"),
        ),
        ("completion/complete", "", 1, ("tool", "s/completion/complete", "call")),
        ("acme/reset", "", None, ("tool", "s/acme/reset", "call")),
        ("tasks/get", "", None, None),
        ("resources/list", "", None, None),
    ],
)
def test_what_a_request_is_about(method, name, ref, subject):
    call = new_decision(SALES, "s", method, name, {"ref": ref})
    assert subject_of(call.request) == (subject and Resource(*subject))
    authorize(Policy(rule("permit", 'resource in Server::"s"') if subject else "", "p"), call)
    if subject:
        with pytest.raises(Refused):
            authorize(Policy("", "p"), call)


def test_missing_forbidden_and_failing_records_look_alike():
    text = "permit (principal, action, resource is Document) when { principal in resource.owner };"
    policy, record = Policy(TOOLS + text, "p", KINDS), [Resource("record", "Document/1", "read")]
    assert refusal(policy, record, **{"Document/1": {"owner": "sales"}}) is None
    cases = None, {"owner": "hr"}, {"owner": None}, {"owner": "sales", "n": True}
    refusals = [refusal(policy, record, **{"Document/1": it}) for it in cases]
    assert {(it.rule, it.message) for it in refusals} == {("policy.record", refusals[0].message)}
    assert len({it.detail for it in refusals}) == len(cases)


def test_has_guards_an_absent_attribute():
    text = rule(
        "permit", "resource is Document && resource has readers && principal in resource.readers"
    )
    policy = Policy(text + rule("permit", 'resource == Document::"a/b"'), "p", KINDS)
    assert outcome(policy, "record", "Document/a/b", attributes={}) == "allow"
    assert outcome(policy, "record", "Document/1", attributes={}) == "deny"
    assert (
        outcome(policy, "record", "Document/1", attributes={"readers": ["sales-user"]}) == "allow"
    )


def test_an_unknown_attribute_of_a_record_is_refused_at_load():
    with pytest.raises(SetupError, match="attribute `level`"):
        Policy(rule("forbid", "resource is Document && resource.level > 1"), "p", KINDS)


@pytest.mark.parametrize("kind", ["File", "User", "Action", "String", "Context", "a b", "if"])
def test_a_kind_needs_a_name_of_its_own(kind):
    with pytest.raises(SetupError, match=f"records.{kind}"):
        Policy(ALL, "p", {kind: RecordSettings()})
    assert Policy(ALL, "p", {"Record": RecordSettings()}).rule_count == 1


def test_a_verdict_names_its_rules_and_their_places():
    policy = Policy(ALL + '@id("no")\n' + rule("forbid", "resource is Host"), "f/p")
    verdict = policy.verdict(SALES, Resource("host", "a", "connect"))
    assert (verdict.rules, verdict.places) == (("no",), (("f/p", 2),))


def test_many_resources_and_fresh_tokens_cost_few_evaluations(monkeypatch):
    asked, ask = [], cedarpy.is_authorized
    monkeypatch.setattr(cedarpy, "is_authorized", lambda *it: asked.append(it) or ask(*it))
    policy = Policy(ALL + rule("forbid", 'resource.name like "*ssn"'), "p")
    resources = [Resource("column", f"s.t.c{n}", "read") for n in range(300)]
    resources += [Resource("file", f"/absent/{n}/f", "read") for n in range(300)]
    for text in "ab":
        caller = Caller("1", "u", token=Token(text, 0))
        authorize(policy, new_decision(caller, "s", "tools/call", "t", {}, resources=resources))
    assert len(asked) == 6  # a file is also judged in its two folded spellings
