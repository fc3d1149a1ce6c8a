"""What we remember of each caller, across all of its servers and all gateway processes.

The controls themselves do no I/O. They read a `CallerState` before a call, and change it in
the transactions that write the call's two audit records.
"""

from collections.abc import Callable
from typing import TypeVar

import msgspec

from mantlet.audit import AuditLog
from mantlet.controls.anomalies import Anomalies, Baseline
from mantlet.controls.approvals import about, denials
from mantlet.controls.flow import Flow, FlowState
from mantlet.controls.limits import Limiter, Usage
from mantlet.model import Answer, Call, Caller, Json, Refused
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
    standing: CallerState | None = tx.memory.get(("callers", caller_id))
    return _current(standing) if standing else _parsed(tx.execute(_READ, (caller_id, caller_id)))


def _parsed(rows: list[Row]) -> CallerState:
    try:
        standing = next((_decode(text) for text, digest, _ in rows if digest is None), None)
    except msgspec.DecodeError:
        raise StoreError(_UNREADABLE) from None
    standing = _current(standing or CallerState())
    if standing.v > VERSION:
        raise StoreError(_UNREADABLE)
    standing.denied = [about.denial(*row) for row in rows if row[1] is not None]
    return standing


def _current(standing: CallerState) -> CallerState:
    if jump := standing.clock.read():
        standing.usage.move(jump)
        standing.flow.move(jump)
        standing.baseline.move(jump)
        for denial in standing.denied:
            denial.until += jump.restrictions
    return standing


def change(tx: Transaction, caller: Caller, edit: Callable[[CallerState], T]) -> T:
    standing = load(tx, caller.id)
    value = edit(standing)
    _write(tx, caller, standing)
    tx.memory["callers", caller.id] = standing
    return value


def _save(tx: Transaction, caller: Caller, standing: CallerState) -> None:
    tx.memory["callers", caller.id] = standing
    tx.at_commit["callers", caller.id] = lambda: _write(tx, caller, standing)


def _write(tx: Transaction, caller: Caller, standing: CallerState) -> None:
    fields = msgspec.structs.asdict(standing)
    del fields["denied"]
    text = _encode(fields).decode()
    tx.execute(_WRITE, (caller.id, caller.subject, caller.client, int(standing.now), text))


class CallerStates:
    def __init__(
        self, store: Store, audit: AuditLog, limiter: Limiter, flow: Flow, anomalies: Anomalies
    ) -> None:
        self.limiter = limiter
        self.flow = flow
        self._store = store
        self._audit = audit
        self._anomalies = anomalies

    async def before(self, call: Call) -> CallerState:
        """Refuse a caller that is over a limit or suspended, before any work is done for it."""
        id = call.caller.id
        kept: CallerState | None = self._store.recall(("callers", id))
        standing = _current(kept) if kept else _parsed(await self._store.look_up(_READ, (id, id)))
        now = standing.now
        call.labels = self.flow.labels(standing.flow, now)
        self._anomalies.check(standing.baseline, call, now)
        self.limiter.check(standing.usage, call, now)
        return standing

    def check_flow(self, standing: CallerState, call: Call) -> None:
        self.flow.check(standing.flow, call, standing.now)

    def check_denials(self, standing: CallerState, call: Call) -> None:
        """Refuse what a person has denied, in any mode. It does no I/O, and changes nothing."""
        if standing.denied:
            denials.check(standing.denied, call, self._audit.digest, standing.now)

    def decided_in(self, tx: Transaction, call: Call, refused: Refused | None) -> None:
        """Count a call, refused or not. An allowed one may yet be refused, if it lost a race."""
        standing = load(tx, call.caller.id)
        now = standing.now
        if refused is None:
            self.check_denials(standing, call)
        self.limiter.count(standing.usage, call, refused, now)
        self.flow.decided(standing.flow, call, refused, now)
        for alert in self._anomalies.decided(standing.baseline, call, refused, now):
            self._alert(tx, call, alert)
        _save(tx, call.caller, standing)

    def answered_in(self, tx: Transaction, call: Call, answer: Answer) -> None:
        standing = load(tx, call.caller.id)
        now = standing.now
        self.flow.mark(standing.flow, call, answer.labels, now)
        self.limiter.answered(standing.usage, call, answer, now)
        for alert in self._anomalies.answered(standing.baseline, call, answer, now):
            self._alert(tx, call, alert)
        _save(tx, call.caller, standing)

    async def mark(self, call: Call, labels: frozenset[str]) -> None:
        """For a message that has no audit record to be committed with."""

        def edit(standing: CallerState) -> None:
            self.flow.mark(standing.flow, call, labels, standing.now)

        await self._store.write(lambda tx: change(tx, call.caller, edit))

    def _alert(self, tx: Transaction, call: Call, alert: Json) -> None:
        caller = {"subject": call.caller.subject, "client": call.caller.client}
        self._audit.append_in(tx, "alert", {**alert, "id": call.id, "caller": caller})
