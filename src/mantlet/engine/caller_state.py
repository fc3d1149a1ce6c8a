"""What we remember of each caller, across all of its servers and all gateway processes.

The controls themselves do no I/O. They read a `CallerState` before a call, and change it in
the transactions that write the call's two audit records.
"""

from collections.abc import Callable
from typing import TypeVar

import msgspec

from mantlet.audit import AuditLog
from mantlet.controls import flow
from mantlet.controls.anomalies import AnomaliesStage, Baseline
from mantlet.controls.approvals import about, denials
from mantlet.controls.flow import FlowStage, FlowState
from mantlet.controls.flow.conversations import Conversation, Recent, name_of
from mantlet.controls.flow.stage import with_source
from mantlet.controls.flow.state import add_labels
from mantlet.controls.limits import LimitsStage, Usage
from mantlet.engine import conversation_notes
from mantlet.model import CALLER_ITSELF, Admission, Answer, Caller, Decision, Json, Refused, Request
from mantlet.store import Store, StoreError, Transaction
from mantlet.store.contract import Row
from mantlet.system.clock import Clock

T = TypeVar("T")

VERSION = 1

_UNREADABLE = "a caller's record is damaged, or from a newer Mantlet. Upgrade Mantlet."
_READ = """SELECT standing, NULL, NULL FROM callers WHERE id = ? UNION ALL
    SELECT about, digest, expires FROM approvals WHERE caller = ? AND status = 'denied' UNION ALL
    SELECT value, '', NULL FROM secrets WHERE name = ?"""
_WRITE = """INSERT INTO callers (id, subject, client, seen, standing) VALUES (?, ?, ?, ?, ?)
    ON CONFLICT (id) DO UPDATE SET seen = excluded.seen, standing = excluded.standing"""


class CallerState(msgspec.Struct):
    """Stored as JSON in the column `standing`."""

    v: int = VERSION
    usage: Usage = msgspec.field(default_factory=Usage)
    flow: FlowState = msgspec.field(default_factory=FlowState)
    baseline: Baseline = msgspec.field(default_factory=Baseline)
    clock: Clock = msgspec.field(default_factory=Clock)
    denied: list[denials.Denial] = []
    """Read with the rest but stored with the approvals, where every version writes them."""
    recent: Recent | None = None
    """Its conversations, if it has any. Read with the rest but stored in a note."""

    def recent_or_new(self) -> Recent:
        """Its conversations, to add to."""
        if self.recent is None:
            self.recent = Recent()
            self.recent.read_clock()
        return self.recent

    @property
    def now(self) -> float:
        """When it was loaded. Its times are true by the clock as it was then."""
        return self.clock.at


_decode = msgspec.json.Decoder(CallerState).decode
_decode_recent = msgspec.json.Decoder(Recent).decode
_encode = msgspec.json.Encoder().encode


def load(tx: Transaction, caller_id: str) -> CallerState:
    state: CallerState | None = tx.memory.get(("callers", caller_id))
    if state:
        return _current(state)
    rows = tx.execute(_READ, _keys(caller_id))
    state = _parsed(rows)
    if _is_new_account(caller_id, rows):
        state.baseline.suspended = load(tx, id_of_subject(caller_id)).baseline.suspended
    return state


def id_of_subject(caller_id: str) -> str:
    """The id without the token's `sub`, which nobody knows before the caller's first call.

    A suspension that is stored under it passes to each new account with that subject.
    """
    has_sub = caller_id.startswith("oauth:") and caller_id.count("#") > 1
    return caller_id.rpartition("#")[0] if has_sub else caller_id


def _is_new_account(caller_id: str, rows: list[Row]) -> bool:
    return all(row[1] is not None for row in rows) and id_of_subject(caller_id) != caller_id


def _keys(caller_id: str) -> tuple[str, str, str]:
    return caller_id, caller_id, conversation_notes.recent_note(caller_id)


def _parsed(rows: list[Row]) -> CallerState:
    try:
        state = next((_decode(text) for text, digest, _ in rows if digest is None), None)
        recent = next((_decode_recent(text) for text, digest, _ in rows if digest == ""), None)
    except msgspec.DecodeError:
        raise StoreError(_UNREADABLE) from None
    state = state or CallerState()
    state.recent = recent
    state = _current(state)
    if state.v > VERSION:
        raise StoreError(_UNREADABLE)
    state.denied = [about.denial(*row) for row in rows if row[1]]
    return state


def _current(state: CallerState) -> CallerState:
    if jump := state.clock.read():
        state.usage.move(jump)
        state.flow.move(jump)
        state.baseline.move(jump)
        for denial in state.denied:
            denial.until += jump.restrictions
    if state.recent is not None:
        state.recent.read_clock()
    return state


def change(tx: Transaction, caller: Caller, edit: Callable[[CallerState], T]) -> T:
    state = load(tx, caller.id)
    value = edit(state)
    _write(tx, caller, state)
    tx.memory["callers", caller.id] = state
    return value


def _save(tx: Transaction, caller: Caller, state: CallerState) -> None:
    tx.memory["callers", caller.id] = state
    tx.at_commit["callers", caller.id] = lambda: _write(tx, caller, state)


def _write(tx: Transaction, caller: Caller, state: CallerState) -> None:
    fields = msgspec.structs.asdict(state)
    del fields["denied"], fields["recent"]
    text = _encode(fields).decode()
    tx.execute(_WRITE, (caller.id, caller.subject, caller.client, int(state.now), text))
    if state.recent is not None:
        conversation_notes.write_recent(tx, caller.id, state.recent)
        if not state.recent.conversations:
            state.recent = None


def conversation_in(tx: Transaction, caller: Caller, state: CallerState, name: str) -> Conversation:
    """One of the caller's conversations, new or old, which is among the recent ones afterwards."""
    recent = state.recent_or_new().conversations
    if name not in recent:
        recent[name] = conversation_notes.resume(tx, caller.id, name)
    return recent[name]


def approve_destinations(
    tx: Transaction, caller: Caller, destinations: list[str], seconds: int, conversation: str = ""
) -> None:
    """Let a caller, or one conversation of it, send there for a while, whatever it has read."""

    def edit(state: CallerState) -> None:
        sender = conversation_in(tx, caller, state, conversation) if conversation else state
        flow.approve(sender.flow, destinations, seconds, state.now)

    change(tx, caller, edit)


class CallerStates:
    """Reads a caller's state for a decision, and has the controls change it afterwards."""

    def __init__(
        self,
        store: Store,
        audit: AuditLog,
        limits: LimitsStage,
        flow: FlowStage,
        anomalies: AnomaliesStage,
    ) -> None:
        self._store = store
        self._audit = audit
        self._limits = limits
        self._flow = flow
        self._anomalies = anomalies

    async def read(self, caller: Caller) -> CallerState:
        """As it is in the store now."""
        if kept := self._store.recall(("callers", caller.id)):
            return _current(kept)
        rows = await self._store.look_up(_READ, _keys(caller.id))
        if _is_new_account(caller.id, rows):
            return await self._store.read(lambda tx: load(tx, caller.id))
        return _parsed(rows)

    def decided_in(self, tx: Transaction, call: Decision, refused: Refused | None) -> None:
        """Count a call, refused or not. An allowed one may yet be refused, if it lost a race."""
        request = call.request
        state = load(tx, request.caller.id)
        now = state.now
        if refused is None:
            denials.check(state.denied, call, self._audit.digest, now)
        if request.conversation:
            self.see_in(tx, request.caller, state, request.conversation)
        elif _is_callers_own(request):
            self._flow.decided(state.flow, request, now)
            self._retire_in(tx, request.caller, state)
        # An agent's own tools would use up its limits on servers, and blur what is usual there.
        if not request.is_agent_tool:
            self._limits.count(state.usage, call.sent, refused, now)
        if refused or not request.is_agent_tool:
            for alert in self._anomalies.decided(state.baseline, call, refused, now):
                self._alert(tx, request, alert)
        _save(tx, request.caller, state)

    def answered_in(self, tx: Transaction, admission: Admission, answer: Answer) -> None:
        """Count an answer, and add its labels."""
        call, findings = admission.decision, admission.progress.findings
        state = load(tx, call.request.caller.id)
        now = state.now
        self._mark_in(tx, state, call, answer.labels)
        if not call.request.is_agent_tool:
            self._limits.answered(state.usage, call.sent, answer, now)
            for alert in self._anomalies.answered(state.baseline, call, answer, findings, now):
                self._alert(tx, call.request, alert)
        _save(tx, call.request.caller, state)

    async def mark(self, call: Decision, labels: frozenset[str]) -> None:
        """Add the labels of a message that has no audit record to be committed with."""
        caller = call.request.caller
        await self._store.write(
            lambda tx: change(tx, caller, lambda state: self._mark_in(tx, state, call, labels))
        )

    def see_in(self, tx: Transaction, caller: Caller, state: CallerState, conversation: str) -> str:
        """Make a conversation live. Returns the name that it is stored under."""
        name = name_of(conversation)
        conversation_in(tx, caller, state, name)
        state.recent_or_new().see(name, self._flow.idle_seconds)
        self._retire_in(tx, caller, state)
        return name

    def _mark_in(
        self, tx: Transaction, state: CallerState, call: Decision, labels: frozenset[str]
    ) -> None:
        request = call.request
        names = set(request.conversations) - {CALLER_ITSELF} if labels else set()
        if request.conversation:
            self.see_in(tx, request.caller, state, request.conversation)
        elif _is_callers_own(request):
            self._flow.mark(state.flow, call, labels, state.now)
            if state.recent is not None and request.kind != "tool":
                names.update(self._flow.live(state.recent))
                self._flow.mark_attached(state.recent, call, labels)
        for name in names if labels else ():
            conversation = conversation_in(tx, request.caller, state, name)
            add_labels(conversation.flow, with_source(labels, request), state.now)

    def _retire_in(self, tx: Transaction, caller: Caller, state: CallerState) -> None:
        if state.recent is None or not (retired := state.recent.retire(self._flow.idle_seconds)):
            return
        conversation_notes.retire(tx, caller.id, retired)
        for conversation in retired.values():
            # It is live and only lacks room, so a call that nobody announces may still be its.
            if conversation.flow.read and state.now - conversation.seen < self._flow.idle_seconds:
                if not self._flow.labels(state.flow, state.now):
                    state.flow.read = {}
                add_labels(state.flow, conversation.flow.read, state.now)
                state.flow.active = state.now

    def _alert(self, tx: Transaction, request: Request, alert: Json) -> None:
        caller = {"subject": request.caller.subject, "client": request.caller.client}
        self._audit.append_in(tx, "alert", {**alert, "id": request.id, "caller": caller})


def _is_callers_own(request: Request) -> bool:
    """For a request that has no one conversation."""
    return not request.candidates or CALLER_ITSELF in request.candidates
