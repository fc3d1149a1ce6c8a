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
    Row("gateway.http.request:HttpRequest.read_body", **UNRECORDED),
    # A message that cannot be read is recorded as a call without a name.
    Row("protocol.strict:loads", recorded_late=True),
    Row("controls.limits:LimitsStage.enter"),
    Row("self._states.read"),
    Row("self._states.read", **NO_STATE),
    Row("self._checks.decide"),
    Row("checks.flow.state_for"),
    Row("checks.flow.labels"),
    Row("checks.anomalies.signals"),
    Row("checks.anomalies.check"),
    Row("checks.anomalies.check_first_use"),
    Row("checks.limits.check"),
    Row("engine.decide:denials.check"),
    Row("admission_of"),
    Row("checks.dlp.remember", "private"),
    Row("checks.dlp.restore", "token"),
    Row("engine.server_rules:ServerRules.restorable", "token"),
    Row("engine.decide:check_shape"),
    Row("self._pins.review"),
    Row("checks.policy.check_visible"),
    Row("engine.server_rules:ServerRules.labels"),
    Row("engine.server_rules:ServerRules.is_slow_to_label"),
    Row("checks.dlp.scan"),
    Row("dlp.detector:Detector.may_hold"),
    Row("dlp.detector:Detector.find", "private"),
    Row("checks.dlp._vault.note_supplied", "private"),
    Row("checks.dlp._vault.resolve", "token"),
    Row("checks.dlp._vault.resolve", "token", **NO_STATE),
    Row("checks.dlp.check_leaving", "outward"),
    Row("engine.server_rules:ServerRules.check_arguments"),
    Row("guards.schema.guard:SchemaGuard.check"),
    Row("guards.path.guard:PathJail._target", "path"),
    Row("guards.name:NameGuard.check", "name"),
    Row("guards.name:NameGuard.check", "long name", THREAD),
    Row("guards.shell.guard:ShellGuard.check", "shell"),
    Row("guards.sql.guard:SqlGuard.check", "sql"),
    Row("guards.url.guard:UrlGuard.inspect", "url"),
    Row("guards.record:record", "record"),
    Row("checks.records.look_up", "record"),
    Row("controls.records.lookup:Records.look_up", "record"),
    Row("controls.records.function:FunctionSource.fetch", "record", rule="policy.lookup_failed"),
    Row("checks.policy.check"),
    Row("controls.policy.authorizer:Policy.authorize"),
    Row("engine.decide:enforce_or_report"),
    Row("checks.flow.destinations", "outward"),
    Row("checks.flow.check", "outward"),
    Row("self._approvals.settle", "held"),
    Row("controls.approvals:ApprovalLedger.request", "held"),
    Row("controls.approvals:ApprovalLedger.decide", "held"),
    Row("controls.approvals:ApprovalLedger.decide", "held", **NO_STATE),
    Row("self._approvals.consume_in", "held"),
    Row("self._recorder.admitted"),
    Row("dlp.masking:Masker.arguments"),
    Row("dlp.masking:Masker._text", "token"),
    Row("audit:AuditLog.digest"),
    Row("controls.limits:LimitsStage.count"),
    Row("controls.flow:FlowStage.decided"),
    Row("controls.anomalies:AnomaliesStage.decided"),
    Row("audit:AuditLog.append_portable", audited=False),
    Row("self._recorder._store.record", **NO_LOG),
    # While it is being refused for another reason.
    Row("checks.dlp.conceal", "ambiguous"),
    Row("dlp.masking:Masker.data", "ambiguous", rule="wire.ambiguous_key"),
    Row("self._refuse", "ambiguous", **UNRECORDED),
]
RESULT_FAULTS = [
    Row("protocol.strict:loads", under="LineReader._hand_on"),
    Row("mcp_calls.results:_without_decision"),
    Row("mcp_calls.results:_without_decision", "error"),
    Row("checks.records.filter_output", "search"),
    Row("controls.records.lookup:Records.look_up", "search"),
    Row("controls.records.function:FunctionSource.fetch", "search", rule="policy.lookup_failed"),
    Row("controls.policy.authorizer:Policy.authorize", "search", RELEASE),
    Row("engine.server_rules:ServerRules.filter_of"),
    Row("strict.dumps", under=RELEASE),
    Row("result_labels.scan"),
    Row("engine.result_labels:planted"),
    Row("engine.result_labels:planted", "error"),
    Row("engine.result_labels:planted", "large", THREAD),
    Row("checks.dlp.tokenize"),
    Row("checks.dlp.tokenize", "error"),
    Row("dlp.detector:Detector.find", "address", RELEASE),
    Row("dlp.redaction:Redaction.replaced", "address"),
    Row("dlp.redaction:Redaction.replaced", "large token", THREAD),
    Row("checks.dlp._vault.tokenize", "address"),
    Row("checks.dlp._vault.tokenize", "address", **NO_STATE),
    Row("result_labels.labels_of"),
    Row("self._approvals.carry_over", "held"),
    Row("self._recorder.answered"),
    Row("controls.flow:FlowStage.mark"),
    Row("controls.limits:LimitsStage.answered"),
    Row("controls.anomalies:AnomaliesStage.answered"),
    Row("audit:AuditLog.append_portable", under=RELEASE, audited=False),
    Row("self._recorder._store.record", under=RELEASE, **NO_LOG),
    # While it is being withheld for another reason.
    Row("self.withhold", "unreadable", **UNRECORDED),
    Row("dlp.masking:Masker.data", "unreadable", rule="wire.duplicate_key"),
]
LIST_FAULTS = [
    Row("self._pins.listed", "list"),
    Row("controls.pins.review:PinReviewer.withheld", "list"),
    Row("checks.policy.listed", "list"),
    Row("engine.server_rules:ServerRules.note_listed", "list"),
    Row("checks.records.filter_uris", "list"),
    Row("dlp.stage:DlpStage._with_loose_schemas", "list"),
]
INTERIM = {"progress": "UpstreamCall._tell", "question": "ask_client"}
INTERIM_FAULTS = [
    Row(target, request, under)
    for request, under in INTERIM.items()
    for target in (
        "mcp_calls.results:_without_decision",
        "engine.result_labels:planted",
        "checks.dlp.tokenize",
        "self._states.mark",
    )
]
CROWD_FAULTS = [
    # What fails, where the crowd gathers just before, and whether the call has run by then.
    ("self._states.decided_in", "self._checks.decide", False),
    ("self._states.answered_in", "checks.dlp.tokenize", True),
]
