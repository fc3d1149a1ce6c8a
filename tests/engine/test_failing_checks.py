"""Each stage of a call and of its result is made to raise. Nothing passes, and nothing hangs."""

import ast
import asyncio
import inspect
import json
import secrets
import textwrap
import time

import pytest

from mantlet.engine import Engine
from mantlet.engine.decide import CallChecks
from mantlet.mcp_calls import release_interim
from mantlet.mcp_calls.requests import new_notice
from mantlet.model import Caller, Refused
from tests.engine.faults import (
    CALL_FAULTS,
    CROWD_FAULTS,
    FAILED,
    INTERIM_FAULTS,
    INTERNAL,
    LIST_FAULTS,
    REQUESTS,
    RESULT_FAULTS,
    Row,
    call,
    private_answer,
)
from tests.engine.rig import CAUSE, Rig
from tests.support.clients import rule_of

# Values and plumbing. An update to a resource is tried in a test of its own, below.
NOT_STAGES = {
    "self.contact.advice",  # it only picks one of two sentences
    *("replace", "Answer", "Refused", "RuntimeError", "as_refusal", "asyncio.isfuture"),
    *("progress.findings.append", "self.end", "self._checks.unjudged", "checks.unjudged"),
    "checks.policy.check_may_hear",
    # They only choose where and when a stage runs.
    *("len", "engine.decide:len", "engine.decide:asyncio.to_thread", "give_way"),
    "engine.decide:sorted",  # it only orders what the guards found
    # Only hooks lead to these, and test_conversations.py puts a fault in each.
    *(f"self.conversations.{step}" for step in ("place", "was_given", "note_sent", "note_links")),
    "self._checks.servers[request.server].with_plain_get",
}


def stage_named(call, function):
    """As `faults.py` names it."""
    name = ast.unparse(call.args[0] if ast.unparse(call.func) == "partial" else call.func)
    if name.startswith("server."):
        return name.replace("server.", "engine.server_rules:ServerRules.")
    if function is CallChecks.decide and name not in NOT_STAGES:
        return name.replace("self.", "checks.") if "self." in name else f"engine.decide:{name}"
    return name.replace("self._checks.dlp", "checks.dlp")


@pytest.fixture(scope="module", params=["enforce", "report"])
def rig(request, tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("faults"), request.param).running() as rig:
        rig.token = rig.ask(*private_answer("", ""))[0]["result"]["to"]
        assert rig.token.startswith("<REDACTED_")
        yield rig


class Attempt:
    """A request while its row's fault lasts, and then the same without."""

    def __init__(self, rig, row):
        self.tag, next_tag = new_tag(), new_tag()
        rig.records()

        def when(stack, _):
            return row.under in (None, *stack)

        with rig.failing(row.target, when=when, error=row.error) as raised:
            self.reply, self.heard = rig.ask(*REQUESTS[row.request](self.tag, rig.token))
        assert raised, "the fault was never reached"
        assert CAUSE not in f"{self.reply}{self.heard}"
        self.records = rig.records()
        for _ in range(1000 if row.recorded_late else 0):
            if not self.records:
                time.sleep(0.01)
                self.records = rig.records()

        request = "plain" if row.request in ("ambiguous", "made up", "unreadable") else row.request
        self.next, self.next_heard = rig.ask(*REQUESTS[request](next_tag, rig.token))
        assert refusal_of(self.next) is None
        assert request == "list" or next_tag in f"{self.next}{self.next_heard}"
        # The server reads in order, so it has by now written down whatever came before.
        self.was_forwarded = self.tag in rig.received()
        assert rig.engine._checks.limits.under_way == 0


def new_tag():
    return "".join(secrets.choice("bcdfghjklm") for _ in range(12))


def refusal_of(reply):
    """Our rule, or the code of our own failure."""
    if "mantlet/decision" in json.dumps(reply):
        return rule_of(reply)
    return INTERNAL if reply.get("error", {}).get("code") == INTERNAL else None


@pytest.mark.parametrize("row", CALL_FAULTS, ids=str)
def test_a_call_is_denied(rig, row):
    attempt = Attempt(rig, row)
    assert not attempt.was_forwarded
    assert refusal_of(attempt.reply) == row.rule
    decided = [(it["outcome"], it["rule"]) for it in attempt.records if it["outcome"] != "hold"]
    assert decided == ([("deny", row.rule)] if row.audited else [])


@pytest.mark.parametrize("row", RESULT_FAULTS, ids=str)
def test_a_result_is_withheld(rig, row):
    attempt = Attempt(rig, row)
    assert attempt.was_forwarded
    assert attempt.tag not in json.dumps(attempt.reply)
    assert refusal_of(attempt.reply) == row.rule
    ended = [(it["status"], it["rule"]) for it in attempt.records if it["event"] == "result"]
    assert ended == ([("refused", row.rule)] if row.audited else [])


@pytest.mark.parametrize("row", LIST_FAULTS, ids=str)
def test_a_list_is_withheld(rig, row):
    attempt = Attempt(rig, row)
    assert "result" not in attempt.reply
    assert refusal_of(attempt.reply) == row.rule
    assert attempt.next["result"]["tools"]


@pytest.mark.parametrize("row", INTERIM_FAULTS, ids=str)
def test_an_interim_message_is_withheld(rig, row):
    attempt = Attempt(rig, row)
    assert attempt.tag not in json.dumps(attempt.heard)
    assert attempt.next_heard
    assert [it["status"] for it in attempt.records if it["event"] == "result"] == ["ok"]
    if row.request == "question":
        assert rule_of(attempt.reply["result"]["structuredContent"]) == FAILED


def test_the_answer_to_a_question_is_withheld_from_the_server(rig):
    attempt = Attempt(rig, Row("checks.dlp.scan", "question", "Engine.admit_input"))
    told = attempt.reply["result"]["structuredContent"]
    assert "result" not in told
    assert rule_of(told) == FAILED


def test_an_update_to_a_resource_is_withheld(rig):
    caller, method = Caller("someone", "someone"), "notifications/resources/updated"
    admission = rig.engine.admit_notice(new_notice(caller, "one", method))
    with rig.failing("checks.policy.check_may_hear"), pytest.raises(Refused) as refused:
        asyncio.run(release_interim(rig.engine, admission, {"uri": "docs://a"}))
    assert refused.value.rule == FAILED


def test_what_cannot_be_masked_is_not_written(rig, caplog):
    attempt = Attempt(rig, Row("dlp.masking:Masker._text", "made up"))
    assert [it["outcome"] for it in attempt.records] == ["deny"]
    assert attempt.tag not in f"{attempt.records}{caplog.text}"
    assert "masking it raised RuntimeError" in caplog.text


@pytest.mark.parametrize("victims", [1, 4], ids=["one", "all"])
@pytest.mark.parametrize(("target", "gate", "has_run"), CROWD_FAULTS)
def test_a_fault_in_a_shared_commit_denies_only_its_own_call(rig, target, gate, has_run, victims):
    rig.records()
    tags = [new_tag() for _ in range(4)]
    barrier, arrived = asyncio.Barrier(len(tags)), []

    def gathering(original):
        async def wait(call, *more):
            await barrier.wait()
            arrived.append(getattr(call, "request", call).arguments["tag"])
            return await original(call, *more)

        return wait

    def is_late(_, arguments):  # so that the others' changes are made, and then rolled back
        return arguments[1].request.arguments["tag"] in arrived[-victims:]

    with rig.replacing(gate, gathering), rig.failing(target, when=is_late) as raised:
        requests = {tag: rig.client.start(*call("echo", tag=tag)) for tag in tags}
        replies = {tag: rig.client.reply_to(request) for tag, request in requests.items()}
    assert any("change_all" in name for name in raised[0])
    records = rig.records()
    assert refusal_of(rig.ask(*call("echo"))[0]) is None

    failed = arrived[-victims:]
    for tag, reply in replies.items():
        assert refusal_of(reply) == (FAILED if tag in failed else None)
        assert (tag in json.dumps(reply)) == (tag not in failed)
        assert rig.received().count(tag) == (has_run or tag not in failed)
    assert sum(it.get("rule") == FAILED for it in records) == victims
    assert len(records) == 2 * len(tags) - (0 if has_run else victims)
    assert rig.is_chain_whole()


@pytest.mark.parametrize(
    ("function", "rows"),
    [
        (Engine.admit, CALL_FAULTS),
        (CallChecks.decide, CALL_FAULTS),
        (Engine.release, RESULT_FAULTS + LIST_FAULTS + INTERIM_FAULTS),
    ],
    ids=["admit", "decide", "release"],
)
def test_every_stage_has_a_row(function, rows):
    stages = set()
    for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(function)))):
        if isinstance(node, ast.Call):
            stages.add(stage_named(node, function))
    assert len(stages) > 10
    assert stages - NOT_STAGES - {row.target for row in rows} == set()
