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
from mantlet.controls.limits import LimitsStage, Usage
from mantlet.model import Admission, Answer, Caller, Decision, Json, Refused, Request
from mantlet.store import Store, StoreError, Transaction
from mantlet.store.contract import Row
from mantlet.system.clock import Clock

T = TypeVar("T")

VERSION = 1

_UNREADABLE = "a caller's record is damaged, or from a newer Mantlet. Upgrade Mantlet."
_READ = """SELECT standing, NULL, NULL FROM callers WHERE id = ? UNION ALL
    SELECT about, digest, expires FROM approvals WHERE caller = ? AND status = 'denied'"""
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

    @property
    def now(self) -> float:
        """When it was loaded. Its times are true by the clock as it was then."""
        return self.clock.at


_decode = msgspec.json.Decoder(CallerState).decode
_encode = msgspec.json.Encoder().encode


def load(tx: Transaction, caller_id: str) -> CallerState:
    state: CallerState | None = tx.memory.get(("callers", caller_id))
    return _current(state) if state else _parsed(tx.execute(_READ, (caller_id, caller_id)))


def _parsed(rows: list[Row]) -> CallerState:
    try:
        state = next((_decode(text) for text, digest, _ in rows if digest is None), None)
    except msgspec.DecodeError:
        raise StoreError(_UNREADABLE) from None
    state = _current(state or CallerState())
    if state.v > VERSION:
        raise StoreError(_UNREADABLE)
    state.denied = [about.denial(*row) for row in rows if row[1] is not None]
    return state


def _current(state: CallerState) -> CallerState:
    if jump := state.clock.read():
        state.usage.move(jump)
        state.flow.move(jump)
        state.baseline.move(jump)
        for denial in state.denied:
            denial.until += jump.restrictions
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
    del fields["denied"]
    text = _encode(fields).decode()
    tx.execute(_WRITE, (caller.id, caller.subject, caller.client, int(state.now), text))


def approve_destinations(
    tx: Transaction, caller: Caller, destinations: list[str], seconds: int
) -> None:
    """Let a caller send there for a while, whatever it has read."""
    change(tx, caller, lambda state: flow.approve(state.flow, destinations, seconds, state.now))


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
        return _parsed(await self._store.look_up(_READ, (caller.id, caller.id)))

    def decided_in(self, tx: Transaction, call: Decision, refused: Refused | None) -> None:
        """Count a call, refused or not. An allowed one may yet be refused, if it lost a race."""
        request = call.request
        state = load(tx, request.caller.id)
        now = state.now
        if refused is None:
            denials.check(state.denied, call, self._audit.digest, now)
        self._limits.count(state.usage, call.sent, refused, now)
        self._flow.decided(state.flow, request, now)
        for alert in self._anomalies.decided(state.baseline, call, refused, now):
            self._alert(tx, request, alert)
        _save(tx, request.caller, state)

    def answered_in(self, tx: Transaction, admission: Admission, answer: Answer) -> None:
        """Count an answer, and add its labels."""
        call, findings = admission.decision, admission.progress.findings
        state = load(tx, call.request.caller.id)
        now = state.now
        self._flow.mark(state.flow, call, answer.labels, now)
        self._limits.answered(state.usage, call.sent, answer, now)
        for alert in self._anomalies.answered(state.baseline, call, answer, findings, now):
            self._alert(tx, call.request, alert)
        _save(tx, call.request.caller, state)

    async def mark(self, call: Decision, labels: frozenset[str]) -> None:
        """Add the labels of a message that has no audit record to be committed with."""

        def edit(state: CallerState) -> None:
            self._flow.mark(state.flow, call, labels, state.now)

        await self._store.write(lambda tx: change(tx, call.request.caller, edit))

    def _alert(self, tx: Transaction, request: Request, alert: Json) -> None:
        caller = {"subject": request.caller.subject, "client": request.caller.client}
        self._audit.append_in(tx, "alert", {**alert, "id": request.id, "caller": caller})
