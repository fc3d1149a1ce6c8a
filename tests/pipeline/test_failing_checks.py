"""Each stage of a call and of its result is made to raise. Nothing passes, and nothing hangs."""

import ast
import asyncio
import inspect
import json
import secrets
import textwrap
from typing import NamedTuple

import pytest

from mantlet.pipeline import Pipeline
from mantlet.store import StoreError
from tests.pipeline.faulty import CAUSE, Rig
from tests.support.clients import rule_of

FAILED = "policy.check_failed"
INTERNAL = -32603
RELEASE = "Pipeline.release"
THREAD = "_WorkItem.run"


def call(tool, **arguments):
    return "tools/call", {"name": tool, "arguments": arguments, "_meta": {"progressToken": 1}}


def private_answer(tag, _):
    """The server answers with an address that the caller has not itself sent."""
    address = "".join(f"\\u{ord(it):04x}" for it in "grace@example.com")
    result = f'{{"content": [], "tag": "{tag}", "to": "{address}"}}'
    return call("raw", line=f'{{"jsonrpc": "2.0", "id": $ID, "result": {result}}}')


# Each takes a tag, which the server is sent and then repeats, and one of the caller's tokens.
REQUESTS = {
    "plain": lambda tag, _: call("echo", tag=tag),
    "large": lambda tag, _: call("echo", tag=tag, more="word " * 8000),
    "private": lambda tag, _: call("echo", tag=tag, to="ada@example.com"),
    "token": lambda tag, token: call("echo", tag=tag, to=token),
    "outward": lambda tag, _: call("send", tag=tag),
    "held": lambda tag, token: call("forward", tag=tag, to=token),
    "ambiguous": lambda tag, _: ("tools/call", {"name": "echo", "Arguments": {"tag": tag}}),
    "made up": lambda tag, _: call(tag, tag=tag),
    "path": lambda tag, _: call("path", it=tag),
    "name": lambda tag, _: call("name", it=tag),
    "long name": lambda tag, _: call("name", it=tag, more="word " * 1000),
    "shell": lambda tag, _: call("shell", it=f"ls {tag}"),
    "sql": lambda tag, _: call("sql", it=f"SELECT '{tag}'"),
    "url": lambda tag, _: call("url", it=f"https://example.com/{tag}"),
    "record": lambda tag, _: call("record", it=tag),
    "search": lambda tag, _: call("search", notes=[{"id": tag}]),
    "address": private_answer,
    "large token": lambda tag, token: call("echo", tag=tag, to=token, more="word " * 8000),
    "error": lambda tag, _: call("answer", error={"code": 1, "message": tag}),
    "unreadable": lambda tag, _: call("raw", line=f'{{"id": $ID, "result": 1, "result": "{tag}"}}'),
    "list": lambda *_: ("tools/list", {}),
    "progress": lambda tag, _: call("work", tag=tag),
    "question": lambda tag, _: call("question", tag=tag),
}


class Row(NamedTuple):
    target: str
    request: str = "plain"
    under: str | None = None
    """Only calls from inside this function fail."""
    rule: str | int = FAILED
    audited: bool = True
    error: type = RuntimeError

    def __str__(self):
        return f"{self.target}-{self.request}-{self.error.__name__}"


NO_STATE = {"error": StoreError, "rule": "policy.state_unavailable"}
NO_LOG = {"error": StoreError, "rule": "policy.audit_unavailable", "audited": False}
UNRECORDED = {"rule": INTERNAL, "audited": False}

CALL_FAULTS = [
    # Before the pipeline, there is not yet a call to record.
    Row("relay.fronts.origin:OriginCheck.check", **UNRECORDED),
    Row("identity.bearer:Authenticator.authenticate", **UNRECORDED),
    Row("relay.fronts.http_request:Http.read_body", **UNRECORDED),
    Row("wire.strict:loads", **UNRECORDED),
    Row("limits:Limiter.enter"),
    Row("self.standings.before"),
    Row("self.standings.before", **NO_STATE),
    Row("anomaly:Anomalies.check"),
    Row("limits:Limiter.check"),
    Row("shape.check"),
    Row("self.pinning.check"),
    Row("visibility.check"),
    Row("pipeline.servers:ServerRules.labels"),
    Row("self.privacy.inward"),
    Row("dlp.detector:Detector.may_hold"),
    Row("dlp.detector:Detector.find", "private"),
    Row("self.privacy._vault.note_supplied", "private"),
    Row("self.privacy._vault.resolve", "token"),
    Row("self.privacy._vault.resolve", "token", **NO_STATE),
    Row("self.privacy.check_no_secret_leaves", "outward"),
    Row("self.judge.check"),
    Row("guards.schema:SchemaGuard.check"),
    Row("guards.path:PathJail.check", "path"),
    Row("guards.name:NameGuard.check", "name"),
    Row("guards.name:NameGuard.check", "long name", THREAD),
    Row("guards.shell:ShellGuard.check", "shell"),
    Row("guards.sql:SqlGuard.check", "sql"),
    Row("guards.url:UrlGuard.inspect", "url"),
    Row("pipeline.guarding:record", "record"),
    Row("records:Records.look_up", "record"),
    Row("records.function:Function.fetch", "record", rule="policy.lookup_failed"),
    Row("self.judge.authorize"),
    Row("policy:Policy.authorize"),
    Row("self.judge.heed"),
    Row("self.standings.check_flow"),
    Row("flow:Flow.check"),
    Row("self.holding.settle", "held"),
    Row("approvals:Approvals.request", "held"),
    Row("approvals:Approvals.decide", "held"),
    Row("approvals:Approvals.decide", "held", **NO_STATE),
    Row("self.holding.consume_in", "held"),
    Row("self._recorder.allowed"),
    Row("pipeline.masking:Masker.arguments"),
    Row("pipeline.masking:Masker.text", "token"),
    Row("audit:AuditLog.digest"),
    Row("limits:Limiter.count"),
    Row("flow:Flow.decided"),
    Row("anomaly:Anomalies.decided"),
    Row("audit:AuditLog.append_portable", audited=False),
    Row("self._recorder._store.record", **NO_LOG),
    # While it is being refused for another reason.
    Row("self.privacy.conceal", "ambiguous"),
    Row("pipeline.masking:Masker.data", "ambiguous", rule="wire.ambiguous_key"),
    Row("self.deny", "ambiguous", **UNRECORDED),
]
RESULT_FAULTS = [
    Row("without_decision"),
    Row("without_decision", "error"),
    Row("filter_records", "search"),
    Row("records:Records.look_up", "search"),
    Row("records.function:Function.fetch", "search", rule="policy.lookup_failed"),
    Row("policy:Policy.verdict", "search", RELEASE),
    Row("strict.dumps", under=RELEASE),
    Row("reading.look"),
    Row("pipeline.reading:planted"),
    Row("pipeline.reading:planted", "error"),
    Row("pipeline.reading:planted", "large", THREAD),
    Row("self.privacy.outward"),
    Row("self.privacy.outward", "error"),
    Row("dlp.detector:Detector.find", "address", RELEASE),
    Row("dlp.redaction:Redaction.replaced", "address"),
    Row("dlp.redaction:Redaction.replaced", "large token", THREAD),
    Row("self.privacy._vault.tokenize", "address"),
    Row("self.privacy._vault.tokenize", "address", **NO_STATE),
    Row("reading.answer_of"),
    Row("self.holding.carry_over", "held"),
    Row("self._recorder.answered"),
    Row("flow:Flow.mark"),
    Row("limits:Limiter.answered"),
    Row("anomaly:Anomalies.answered"),
    Row("audit:AuditLog.append_portable", under=RELEASE, audited=False),
    Row("self._recorder._store.record", under=RELEASE, **NO_LOG),
    # While it is being withheld for another reason.
    Row("self.withhold", "unreadable", **UNRECORDED),
    Row("pipeline.masking:Masker.data", "unreadable", rule="wire.duplicate_key"),
]
LIST_FAULTS = [
    Row("self.pinning.listed", "list"),
    Row("pins.review:Reviewer.withheld", "list"),
    Row("visibility.listed", "list"),
    Row("pipeline.privacy:Privacy._with_loose_schemas", "list"),
]
INTERIM = {"progress": "Conversation._tell", "question": "Conversation._ask"}
INTERIM_FAULTS = [
    Row(target, request, under)
    for request, under in INTERIM.items()
    for target in (
        "visibility.check_news",
        "pipeline.reading:planted",
        "self.privacy.outward",
        "self.standings.mark",
    )
]
CROWD_FAULTS = [
    # What fails, where the crowd gathers just before, and whether the call has run by then.
    ("self.standings.decided_in", "self.standings.before", False),
    ("self.standings.answered_in", "self.privacy.outward", True),
]

NOT_STAGES = {"isfuture", "as_refusal", "call.holds.append"}
KNOWN_AS = {"self.judge.servers[call.server].labels": "pipeline.servers:ServerRules.labels"}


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

        request = "plain" if row.request in ("ambiguous", "made up", "unreadable") else row.request
        self.next, self.next_heard = rig.ask(*REQUESTS[request](next_tag, rig.token))
        assert refusal_of(self.next) is None
        assert request == "list" or next_tag in f"{self.next}{self.next_heard}"
        # The server reads in order, so it has by now written down whatever came before.
        self.was_forwarded = self.tag in rig.received()
        assert rig.pipeline.standings.limiter.under_way == 0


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
    attempt = Attempt(rig, Row("self.privacy.inward", "question", "Pipeline.answer"))
    told = attempt.reply["result"]["structuredContent"]
    assert "result" not in told
    assert rule_of(told) == FAILED


def test_what_cannot_be_masked_is_not_written(rig, caplog):
    attempt = Attempt(rig, Row("pipeline.masking:Masker.text", "made up"))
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
            arrived.append(call.arguments["tag"])
            return await original(call, *more)

        return wait

    def is_late(_, arguments):  # so that the others' changes are made, and then rolled back
        return arguments[1].arguments["tag"] in arrived[-victims:]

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
        (Pipeline.admit, CALL_FAULTS),
        (Pipeline.release, RESULT_FAULTS + LIST_FAULTS + INTERIM_FAULTS),
    ],
    ids=["admit", "release"],
)
def test_every_stage_has_a_row(function, rows):
    stages = set()
    for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(function)))):
        if isinstance(node, ast.Call):
            name = ast.unparse(node.func)
            stages.add(ast.unparse(node.args[0]) if name == "partial" else KNOWN_AS.get(name, name))
    assert len(stages) > 10
    assert stages - NOT_STAGES - {row.target for row in rows} == set()
