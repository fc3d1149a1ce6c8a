"""A rule can want its approver from a team, and nothing that the caller has stands in for that."""

import json

import pytest

from mantlet.cli import main
from mantlet.controls.approvals.about import ApprovalFacts
from mantlet.controls.approvals.approvers import objection
from mantlet.controls.approvals.ledger import CannotDecide
from mantlet.controls.approvals.stage import Verdict, can_last
from mantlet.controls.policy.authorizer import Policy
from mantlet.model import Caller, Resource, Result, SetupError
from tests.engine.desk import DENIED, desk_in
from tests.hooks.agent import agent_in, make_home, reason_of
from tests.support.clients import text_of
from tests.support.configs import audit_records, scripted, write_config

HELD = "policy.needs_approval"
ALL = "permit (principal, action, resource);\n"
ASK = 'forbid (principal, action, resource == Tool::"s/send") unless { context.approved };\n'
FINANCE, LEGAL = (f'@id("{team}") @approvers("{team}") {ASK}' for team in ("finance", "legal"))
CONSOLE = {"url": "https://mcp.example.com/console", "approvers": ["finance"]}


def person(subject, *teams, sub=None):
    id = f"oauth:https://id.example.com#{subject}" + (f"#{sub}" if sub else "")
    return Caller(id, subject, teams=frozenset(teams))


async def approve(desk, id, approver, **more):
    by = approver.subject if approver else "the operator"
    return await desk.approvals.ledger.decide(id, True, by=by, approver=approver, **more)


async def test_each_team_must_approve_and_then_the_call_passes_once(tmp_path):
    async with desk_in(tmp_path, policy=ALL + ASK + FINANCE + LEGAL, console=CONSOLE) as desk:
        assert await desk.send() == HELD
        id, told = desk.last.approval.id, desk.last.message
        assert 'each of the teams "finance" and "legal"' in told
        assert f"{CONSOLE['url']}/approvals?id={id} " in told
        assert "`mantlet" not in told

        assert await desk.send(verdict=(id, True)) == HELD
        for approver in (None, person("ada", "finance", "legal"), person("bob", "sales")):
            with pytest.raises(CannotDecide):
                await approve(desk, id, approver)
        first = await approve(desk, id, person("bob", "finance"), comment=" Within\nbudget. ")
        assert (first.teams, await desk.send()) == (("legal",), HELD)
        with pytest.raises(CannotDecide):
            await approve(desk, id, person("cy", "finance"))
        await approve(desk, id, person("di", "legal", "finance"))
        assert [await desk.send("other"), await desk.send(), await desk.send()] == [
            HELD,
            "ok",
            HELD,
        ]
        rows = await desk.sql("SELECT record FROM audit ORDER BY seq")
    decided = [entry for entry in (json.loads(text) for (text,) in rows) if "by" in entry]
    assert [(one["status"], one["by"], one["teams"], one.get("comment")) for one in decided] == [
        ("endorsed", "bob", ["finance"], "Within budget."),
        ("approved", "di", ["legal"], None),
    ]


async def test_no_earlier_lasting_or_teamless_approval_stands_in(tmp_path):
    async with desk_in(tmp_path, policy=ALL + ASK) as desk:
        await desk.read_both()
        await desk.send()
        await approve(desk, desk.last.approval.id, None)
        await desk.send("another")
        await desk.approvals.approve_for(desk.last.approval, 1800, by="ada")
    async with desk_in(tmp_path, policy=ALL + FINANCE) as desk:
        assert [await desk.send(), await desk.send("another")] == [HELD, HELD]
        assert await desk.send(to="b@other.test") == HELD
        assert len(desk.last.approval.details.reasons) == 2
        assert not can_last(desk.last.approval)

        # As a process of the release would approve it.
        await desk.sql("UPDATE approvals SET status = 'approved' WHERE status = 'pending'")
        assert [await desk.send(), await desk.send(to="b@other.test")] == [HELD, HELD]
        await approve(desk, desk.last.approval.id, person("bob", "finance"))
        assert await desk.send(to="b@other.test") == "ok"


async def test_the_next_round_of_an_approved_call_needs_no_second_approval(tmp_path, monkeypatch):
    async with desk_in(tmp_path, policy=ALL + FINANCE) as desk:
        await desk.send()
        await approve(desk, desk.last.approval.id, person("bob", "finance"))
        with monkeypatch.context() as patch:
            patch.setattr("tests.engine.desk.Result", lambda it: Result(it, "input_required"))
            assert await desk.send() == "ok"
        assert [await desk.send(), await desk.send()] == ["ok", HELD]
        assert await desk.send(verdict=(desk.last.approval.id, False)) == DENIED


@pytest.mark.parametrize(
    ("client", "by"),
    [
        ("editor", "ada at editor"),
        ("", "ada at the client"),
        ("the console", 'ada at the client "the console"'),
        ("x, for bob at the console", 'ada at the client "x, for bob at the console"'),
    ],
)
async def test_a_clients_name_cannot_pass_for_another_place_or_person(tmp_path, client, by):
    async with desk_in(tmp_path, policy=ALL + ASK) as desk:
        await desk.send()
        held, caller = desk.last.approval, Caller("id", "ada", client)
        decided = await desk.approvals.take_verdict(caller, held, Verdict(held.id, True))
    assert decided.about.rulings[0].by == by


@pytest.mark.parametrize(
    ("caller", "actor", "is_same"),
    [
        (person("ann@example.com", sub="1"), "", True),
        (person("Ann@example.com", sub="2"), "", True),
        (person("renamed@example.com", sub="1"), "", True),
        (Caller("oauth:https://other.test#x", "partner:ann@example.com"), "", True),
        (Caller("key:ann", "key:ann"), "", True),
        (Caller("local:ann:editor", "ann"), "", True),
        (person("bob@example.com", sub="2"), "ann@example.com", True),
        (person("bob@example.com", sub="2"), "1", True),
        (person("bob@example.com", sub="2"), "3", False),
        (person("bob@example.com", sub="2"), "", False),
        (person("ann@other.test", sub="2"), "", False),
        (Caller("key:nightly", "key:nightly"), "", False),
    ],
)
def test_a_person_is_known_again_under_their_other_names(caller, actor, is_same):
    call = ApprovalFacts({"subject": caller.subject}, "s", "", [], teams=("finance",), actor=actor)
    why = objection(person("ann@example.com", "finance", sub="1"), caller.id, call)
    assert why.endswith("your own call.") if is_same else why == ""


def test_a_team_is_found_behind_another_rule_that_holds(tmp_path):
    rule = "forbid (principal, action, resource {}) unless {{ context.approved }};\n"
    text = ALL + rule.format(f'== File::"{tmp_path}"')
    text += '@approvers("hr")' + rule.format(f'== File::"{tmp_path}/pay.csv"')
    policy, caller = Policy(text, "policy.cedar"), person("ann")
    whole = policy.verdict(caller, Resource("file", str(tmp_path), "read"))
    assert (whole.outcome, whole.approvers) == ("hold", ("hr",))
    other = policy.verdict(caller, Resource("file", f"{tmp_path}/notes.md", "read"))
    assert (other.outcome, other.approvers) == ("allow", ())


@pytest.mark.parametrize(
    ("beside", "outcome", "teams"),
    [
        ("", "hold", ("finance",)),
        (ASK, "hold", ("finance",)),
        (LEGAL, "hold", ("finance", "legal")),
        (ALL + ASK, "hold", ()),
        (ALL, "allow", ()),
    ],
)
def test_a_permit_names_its_team_where_the_call_needs_that_permit(beside, outcome, teams):
    rule = '@approvers("finance") permit (principal, action, resource) when { context.approved };'
    verdict = Policy(rule + beside, "p").verdict(person("ann"), Resource("tool", "s/send", "call"))
    assert (verdict.outcome, verdict.approvers) == (outcome, teams)


@pytest.mark.parametrize(
    "rule",
    [
        f"@approvers {ASK}",
        f'@approvers(" finance") {ASK}',
        '@approvers("finance") permit (principal, action, resource);',
        '@approvers("finance") forbid (principal, action, resource);',
    ],
)
def test_an_annotation_that_could_do_nothing_is_a_mistake(rule):
    with pytest.raises(SetupError, match=r"policy\.cedar:2: @approvers"):
        Policy(ALL + rule, "policy.cedar")


def test_check_explain_and_policy_tests_show_the_team(tmp_path, capsys):
    def run(*words, policy=FINANCE, expected='["finance"]', **settings):
        test = f'[tests.a]\ntool = "s/send"\nexpect = "hold"\napprovers = {expected}\n'
        (tmp_path / "tests.toml").write_text(test)
        settings |= {"policy": ALL + policy, "policy_tests": "tests.toml"}
        config = write_config(tmp_path, {"s": scripted("handshake")}, **settings)
        return main([*words, "-c", str(config)]), "".join(capsys.readouterr())

    status, said = run("check", console=CONSOLE)
    assert (status, "nobody can approve" in said) == (0, False)
    assert 'rule finance: needs an approver from the team "finance"' in said
    assert "Add [console]" in run("check")[1]
    assert (
        'Did you mean "Finance"?' in run("check", console=CONSOLE | {"approvers": ["Finance"]})[1]
    )
    status, said = run("check", policy=f'@approver("finance") {ASK}')
    assert (status, 'for an approver from the team "finance", got hold' in said) == (2, True)
    status, said = run("check", policy=f'@approver("finance") {ASK}', expected="[]")
    assert (status, "Did you mean @approvers?" in said) == (0, True)
    assert 'needs     an approver from the team "finance"' in run("explain", "--tool", "s/send")[1]


@pytest.mark.slow
def test_the_client_gets_no_form_and_the_command_line_can_only_deny(gateway, tmp_path, capsys):
    policy = ALL + FINANCE.replace("send", "echo")
    client = gateway({"s": scripted("handshake")}, policy=policy, state="state")
    result, config = client.call("echo"), tmp_path / "mantlet.toml"
    assert 'the team "finance"' in text_of(result)
    assert client.notifications("elicitation/create") == []
    id = result["_meta"]["mantlet/decision"]["id"]
    for words, status, said in [
        (["approvals", "list"], 0, 'It needs an approver from the team "finance"'),
        (["explain", id], 0, 'needs     an approver from the team "finance"'),
        (["approvals", "approve", id, "--yes"], 1, "signs in to the team's console"),
        (["approvals", "approve", id, "--yes", "--for", "30m"], 1, "team's console"),
        (["approvals", "deny", id, "--comment", "x" * 501], 1, "Shorten it"),
        (["approvals", "deny", id, "--comment", "Not \x1bours"], 0, "Denied."),
        (["approvals", "show", id], 0, "at the command line: Not \\"),
        (["explain", id], 0, "answer    Denied by"),
    ]:
        assert main([*words, "-c", str(config)]) == status
        assert said in "".join(capsys.readouterr())
    assert audit_records(config)[-1]["comment"] == "Not \x1bours"


async def test_a_hook_denies_where_it_would_have_asked(tmp_path, monkeypatch):
    project = make_home(tmp_path, monkeypatch)
    rule = "forbid (principal, action, resource) unless { context.approved };"
    for annotation, verdict in (("", "ask"), ('@approvers("finance")', "deny")):
        (tmp_path / "policy.cedar").write_text(ALL + annotation + rule)
        async with agent_in(project, config=f"policy = '{tmp_path}/policy.cedar'") as agent:
            answer = await agent.before("Read", file_path="README.md")
        assert answer["hookSpecificOutput"]["permissionDecision"] == verdict
    assert 'the team "finance"' in reason_of(answer)
