"""Where `test_failing_checks.py` puts a fault, and which request reaches it there."""

from typing import NamedTuple

from mantlet.store import StoreError

FAILED = "policy.check_failed"
INTERNAL = -32603
RELEASE = "Engine.release"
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
    recorded_late: bool = False
    """The answer does not wait for the record."""

    def __str__(self):
        return f"{self.target}-{self.request}-{self.error.__name__}"


NO_STATE = {"error": StoreError, "rule": "policy.state_unavailable"}
NO_LOG = {"error": StoreError, "rule": "policy.audit_unavailable", "audited": False}
UNRECORDED = {"rule": INTERNAL, "audited": False}

CALL_FAULTS = [
    # Before the engine, there is not yet a call to record.
    Row("gateway.http.origin:OriginCheck.check", **UNRECORDED),
    Row("identity.bearer:Authenticator.authenticate", **UNRECORDED),
    Row("gateway.http.request:Http.read_body", **UNRECORDED),
    # A message that cannot be read is recorded as a call without a name.
    Row("protocol.strict:loads", recorded_late=True),
    Row("controls.limits:Limiter.enter"),
    Row("self.standings.before"),
    Row("self.standings.before", **NO_STATE),
    Row("controls.anomalies:Anomalies.check"),
    Row("controls.limits:Limiter.check"),
    Row("spelling.check_shape"),
    Row("self.pinning.check"),
    Row("visibility.check"),
    Row("engine.server_rules:ServerRules.labels"),
    Row("self.privacy.inward"),
    Row("dlp.detector:Detector.may_hold"),
    Row("dlp.detector:Detector.find", "private"),
    Row("self.privacy._vault.note_supplied", "private"),
    Row("self.privacy._vault.resolve", "token"),
    Row("self.privacy._vault.resolve", "token", **NO_STATE),
    Row("self.privacy.check_no_secret_leaves", "outward"),
    Row("self.judge.check"),
    Row("guards.schema.guard:SchemaGuard.check"),
    Row("guards.path.guard:PathJail._target", "path"),
    Row("guards.name:NameGuard.check", "name"),
    Row("guards.name:NameGuard.check", "long name", THREAD),
    Row("guards.shell:ShellGuard.check", "shell"),
    Row("guards.sql:SqlGuard.check", "sql"),
    Row("guards.url.guard:UrlGuard.inspect", "url"),
    Row("engine.guarding:record", "record"),
    Row("controls.records:Records.look_up", "record"),
    Row("controls.records.function:Function.fetch", "record", rule="policy.lookup_failed"),
    Row("self.judge.authorize"),
    Row("controls.policy:Policy.authorize"),
    Row("self.judge.heed"),
    Row("self.standings.check_flow"),
    Row("controls.flow:Flow.check"),
    Row("self.standings.check_denials"),
    Row("self.holding.settle", "held"),
    Row("controls.approvals:Approvals.request", "held"),
    Row("controls.approvals:Approvals.decide", "held"),
    Row("controls.approvals:Approvals.decide", "held", **NO_STATE),
    Row("self.holding.consume_in", "held"),
    Row("self._recorder.allowed"),
    Row("engine.masking:Masker.arguments"),
    Row("engine.masking:Masker._text", "token"),
    Row("audit:AuditLog.digest"),
    Row("controls.limits:Limiter.count"),
    Row("controls.flow:Flow.decided"),
    Row("controls.anomalies:Anomalies.decided"),
    Row("audit:AuditLog.append_portable", audited=False),
    Row("self._recorder._store.record", **NO_LOG),
    # While it is being refused for another reason.
    Row("self.privacy.conceal", "ambiguous"),
    Row("engine.masking:Masker.data", "ambiguous", rule="wire.ambiguous_key"),
    Row("self.deny", "ambiguous", **UNRECORDED),
]
RESULT_FAULTS = [
    Row("protocol.strict:loads", under="LineReader._hand_on"),
    Row("without_decision"),
    Row("without_decision", "error"),
    Row("filter_records", "search"),
    Row("controls.records:Records.look_up", "search"),
    Row("controls.records.function:Function.fetch", "search", rule="policy.lookup_failed"),
    Row("controls.policy:Policy.verdict", "search", RELEASE),
    Row("strict.dumps", under=RELEASE),
    Row("reading.look"),
    Row("engine.reading:planted"),
    Row("engine.reading:planted", "error"),
    Row("engine.reading:planted", "large", THREAD),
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
    Row("controls.flow:Flow.mark"),
    Row("controls.limits:Limiter.answered"),
    Row("controls.anomalies:Anomalies.answered"),
    Row("audit:AuditLog.append_portable", under=RELEASE, audited=False),
    Row("self._recorder._store.record", under=RELEASE, **NO_LOG),
    # While it is being withheld for another reason.
    Row("self.withhold", "unreadable", **UNRECORDED),
    Row("engine.masking:Masker.data", "unreadable", rule="wire.duplicate_key"),
]
LIST_FAULTS = [
    Row("self.pinning.listed", "list"),
    Row("controls.pins.review:Reviewer.withheld", "list"),
    Row("visibility.listed", "list"),
    Row("engine.privacy:Privacy._with_loose_schemas", "list"),
]
INTERIM = {"progress": "UpstreamCall._tell", "question": "UpstreamCall._ask"}
INTERIM_FAULTS = [
    Row(target, request, under)
    for request, under in INTERIM.items()
    for target in (
        "visibility.check_news",
        "engine.reading:planted",
        "self.privacy.outward",
        "self.standings.mark",
    )
]
CROWD_FAULTS = [
    # What fails, where the crowd gathers just before, and whether the call has run by then.
    ("self.standings.decided_in", "self.standings.before", False),
    ("self.standings.answered_in", "self.privacy.outward", True),
]
