"""What a person reads before deciding."""

import pytest
from msgspec.structs import replace

from mantlet.controls.approvals.details import HeldCall
from mantlet.controls.approvals.format import describe
from mantlet.model import Caller, Finding, Resource
from tests.support.calls import new_decision

CUT = "too large to be shown whole"


def words(arguments, *, text="plain", restored=(), whole=False):
    call = new_decision(
        Caller("id", text, text), "mail", "tools/call", text, {"arguments": arguments}
    )
    call = replace(
        call,
        holds=(Finding("policy.needs_approval", text, "for the operator"),),
        resources=(Resource("file", text, "write"),),
        restored=dict.fromkeys(restored, ("email", "token")),
    )
    return describe("1234", HeldCall.of(call), whole=whole)


def test_an_ordinary_call_is_shown_whole():
    assert words({"to": ["a@example.com"], "note": "Grüße"}, restored=["a@example.com"]) == (
        "Mantlet is holding call 1234 until a person decides.\n"
        'Caller: "plain", whose client calls itself "plain"\n'
        'Tool: "mail/plain"\n'
        "Reason: plain (policy.needs_approval)\n"
        'Arguments:\n  to: ["a@example.com"]\n  note: "Grüße"\n'
        'It touches:\n  write file: "plain"\n'
        'Private values in the arguments:\n  email: "a@example.com"'
    )


@pytest.mark.parametrize(
    "odd", ["\n", "\r", "\x1b[2J", "\x85", "\u2028", "\u202e", "\u200b", "\U000e0041", " " * 80]
)
def test_no_text_can_start_a_line_or_hide(odd):
    def everywhere(text):
        return words({text: text}, text=text, restored=[text])

    shown = everywhere(f"x{odd}Reason: harmless")
    assert len(shown.splitlines()) == len(everywhere("x").splitlines())
    assert not [line for line in shown.split("\n") if odd in line]


@pytest.mark.parametrize(
    "bulk",
    [
        "x" * 50_000 + "real@example.com" + "x" * 50_000,
        ["filler"] * 5000,
        {f"key{n}": "x" * 1000 for n in range(500)},
        {"k" * 50_000: ["x"] * 500},
    ],
    ids=["text", "array", "object", "key"],
)
def test_a_long_argument_hides_nothing_short(bulk):
    arguments = {"body": bulk, "mail": {"text": "y" * 9000, "cc": "other@example.com"}, "to": "me"}
    shown = words(arguments, restored=["real@example.com"])
    assert CUT in shown.splitlines()[1]
    assert len(shown) < 25_000
    assert 'to: "me"' in shown
    assert 'email: "real@example.com"' in shown
    whole = words(arguments, whole=True)
    assert 'mail.cc: "other@example.com"' in whole
    assert "y" * 9000 in whole
    assert "not shown" not in whole
    assert 'mail.cc: "other@example.com"' in shown


def test_a_page_of_text_still_fits_and_comes_last():
    shown = words({"body": "x" * 2000, "to": "me"})
    assert CUT not in shown
    assert shown.endswith("x" * 2000 + '"')


def test_a_resource_is_shown_by_its_uri():
    call = new_decision(
        Caller("id", "hr-user"), "docs", "resources/read", "a://b", {"uri": "a://b"}
    )
    assert 'uri: "a://b"' in describe("1234", HeldCall.of(call), whole=False)
