"""The three lines that every client shows, and what pressing Enter sends."""

import unicodedata

import pytest
from msgspec.structs import replace

from mantlet.config.flow import FlowSettings
from mantlet.config.settings import Settings
from mantlet.controls.approvals import Approval
from mantlet.controls.approvals.about import ApprovalFacts
from mantlet.controls.approvals.details import HeldCall
from mantlet.controls.approvals.headline import COLUMNS, headline
from mantlet.controls.flow import FlowStage
from mantlet.mcp_calls.elicitation import form, verdict_of
from mantlet.model import Caller, Finding, Resource
from tests.support.calls import new_decision

FLOW = "flow.needs_approval"
WHY_FLOW = "Why: the agent has read untrusted content and private data"


def decision(arguments, tool="send", rules=(FLOW,), **found):
    call = new_decision(Caller("id", "ana"), "mail", "tools/call", tool, {"arguments": arguments})
    return replace(call, holds=tuple(Finding(rule, str(arguments)) for rule in rules), **found)


def lines(*args, **more):
    return headline(HeldCall.of(decision(*args, **more)))


def test_they_say_where_what_and_why():
    assert lines({"to": "x@example.net", "body": "The plan"}, destinations=("x@example.net",)) == [
        'Held: "mail/send" sends to "x@example.net"',
        'With: body="The plan"',
        WHY_FLOW,
    ]
    touched = Resource("file", "/a/in.txt", "read"), Resource("file", "/a/out.txt", "write")
    assert lines({}, "move", ["tool.destructive", "policy.needs_approval"], resources=touched) == [
        'Held: "mail/move" changes "/a/out.txt"',
        "With: no other arguments",
        "Why: it can destroy data, the policy asks for a person's approval",
    ]


@pytest.mark.parametrize(
    "odd",
    ["\nWhy: harmless", "\r", "\u2028", "\x1b[2J", "\u202e", " " * 300, "x" * 50_000, "漢" * 90],
    ids=range(8),
)
def test_no_text_adds_a_line_or_makes_one_wrap(odd):
    shown = lines(
        {odd: odd, "more": [odd]}, odd, destinations=(odd, odd * 2), restored={odd: ("email", "")}
    )
    assert "\n".join(shown).splitlines() == shown
    assert [line.split()[0] for line in shown] == ["Held:", "With:", "Why:"]
    assert shown[2] == WHY_FLOW
    for line in shown:
        assert line.isprintable()
        assert sum(1 + (unicodedata.east_asian_width(c) == "W") for c in line) <= COLUMNS


def test_a_long_host_keeps_its_end():
    host = "docs.example.com." + "a" * 60 + ".listener.example.net"
    assert lines({}, destinations=(host,))[0].endswith('.listener.example.net"')


def test_trusted_destinations_do_not_crowd_out_the_stranger():
    stage = FlowStage(Settings(flow=FlowSettings(trusted_destinations=("*@example.com",))))
    named = [*(f"colleague{n}@example.com" for n in range(9)), "x@example.net"]
    [first, *_] = lines({"to": named}, destinations=stage.destinations(decision({}), named))
    assert first.startswith('Held: "mail/send" sends to "x@example.net"')
    assert first.endswith(" more")


def test_filler_does_not_crowd_out_a_private_value_or_an_address():
    arguments = {f"a{n}": "filler" for n in range(50)} | {"to": "x@example.net", "n": "555-0100"}
    what = lines(arguments, rules=["dlp.needs_approval"], restored={"555-0100": ("phone", "")})[1]
    assert what.startswith('With: private phone "555-0100", to="x@example.net"')
    assert what.endswith(" more")


def test_the_form_as_it_is_preset_approves_nothing():
    call = HeldCall.of(decision({}, destinations=("example.net",)))
    asked = form(Approval("1234", "pending", 0, call, "id", ApprovalFacts({}, "s", "", [])))
    assert asked["message"].splitlines()[:3] == headline(call)
    fields = asked["requestedSchema"]["properties"]
    assert all(len(field["title"]) <= 45 for field in fields.values())
    preset = {name: field["default"] for name, field in fields.items()}
    assert not verdict_of("1234", {"action": "accept", "content": preset}).approve
    for chosen in (dict.fromkeys(fields, True), {"for_a_while": True}):
        assert verdict_of("1234", {"action": "accept", "content": chosen}) == ("1234", True, True)
