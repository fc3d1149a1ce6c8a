"""What we remember of each caller, across all of its servers and all gateway processes.

The controls themselves do no I/O. They read a caller's `Standing` before a call, and change it in
the transactions that write the call's two audit records.
"""

import time
from collections.abc import Callable
from typing import TypeVar

import msgspec

from mantlet.anomaly import Anomalies, Baseline
from mantlet.audit import AuditLog
from mantlet.flow import Flow, FlowState
from mantlet.limits import Limiter, Usage
from mantlet.model import Answer, Call, Caller, Json, Refused
from mantlet.store import Store, StoreError, Transaction
from mantlet.store.contract import Row

T = TypeVar("T")

VERSION = 1

_READ = "SELECT standing FROM callers WHERE id = ?"
_WRITE = """INSERT INTO callers (id, subject, client, seen, standing) VALUES (?, ?, ?, ?, ?)
    ON CONFLICT (id) DO UPDATE SET seen = excluded.seen, standing = excluded.standing"""


class Standing(msgspec.Struct):
    v: int = VERSION
    usage: Usage = msgspec.field(default_factory=Usage)
    flow: FlowState = msgspec.field(default_factory=FlowState)
    baseline: Baseline = msgspec.field(default_factory=Baseline)


_decode = msgspec.json.Decoder(Standing).decode
_encode = msgspec.json.Encoder().encode


def load(tx: Transaction, caller_id: str) -> Standing:
    standing: Standing | None = tx.memory.get(("callers", caller_id))
    return standing or _parsed(tx.execute(_READ, (caller_id,)))


def _parsed(rows: list[Row]) -> Standing:
    try:
        standing = _decode(rows[0][0]) if rows else Standing()
    except msgspec.DecodeError:
        standing = None
    if standing is None or standing.v > VERSION:
        raise StoreError("a caller's record is damaged, or from a newer Mantlet. Upgrade Mantlet.")
    return standing


def change(tx: Transaction, caller: Caller, edit: Callable[[Standing], T]) -> T:
    standing = load(tx, caller.id)
    value = edit(standing)
    _write(tx, caller, standing, time.time())
    tx.memory["callers", caller.id] = standing
    return value


def _save(tx: Transaction, caller: Caller, standing: Standing, now: float) -> None:
    tx.memory["callers", caller.id] = standing
    tx.at_commit["callers", caller.id] = lambda: _write(tx, caller, standing, now)


def _write(tx: Transaction, caller: Caller, standing: Standing, now: float) -> None:
    text = _encode(standing).decode()
    tx.execute(_WRITE, (caller.id, caller.subject, caller.client, int(now), text))


class Standings:
    def __init__(
        self, store: Store, audit: AuditLog, limiter: Limiter, flow: Flow, anomalies: Anomalies
    ) -> None:
        self.limiter = limiter
        self.flow = flow
        self._store = store
        self._audit = audit
        self._anomalies = anomalies

    async def before(self, call: Call) -> Standing:
        """Refuse a caller that is over a limit or suspended, before any work is done for it."""
        standing: Standing = self._store.recall(("callers", call.caller.id)) or _parsed(
            await self._store.look_up(_READ, (call.caller.id,))
        )
        now = time.time()
        call.labels = self.flow.labels(standing.flow, now)
        self._anomalies.check(standing.baseline, call, now)
        self.limiter.check(standing.usage, call, now)
        return standing

    def check_flow(self, standing: Standing, call: Call) -> None:
        self.flow.check(standing.flow, call, time.time())

    def decided_in(self, tx: Transaction, call: Call, refused: Refused | None) -> None:
        """Count a call, refused or not. An allowed one may yet be refused, if it lost a race."""
        standing, now = load(tx, call.caller.id), time.time()
        self.limiter.count(standing.usage, call, refused, now)
        self.flow.decided(standing.flow, call, refused, now)
        for alert in self._anomalies.decided(standing.baseline, call, refused, now):
            self._alert(tx, call, alert)
        _save(tx, call.caller, standing, now)

    def answered_in(self, tx: Transaction, call: Call, answer: Answer) -> None:
        standing, now = load(tx, call.caller.id), time.time()
        self.flow.mark(standing.flow, call, answer.labels, now)
        self.limiter.answered(standing.usage, call, answer, now)
        for alert in self._anomalies.answered(standing.baseline, call, answer, now):
            self._alert(tx, call, alert)
        _save(tx, call.caller, standing, now)

    async def mark(self, call: Call, labels: frozenset[str]) -> None:
        """For a message that has no audit record to be committed with."""

        def edit(standing: Standing) -> None:
            self.flow.mark(standing.flow, call, labels, time.time())

        await self._store.write(lambda tx: change(tx, call.caller, edit))

    def _alert(self, tx: Transaction, call: Call, alert: Json) -> None:
        caller = {"subject": call.caller.subject, "client": call.caller.client}
        self._audit.append_in(tx, "alert", {**alert, "id": call.id, "caller": caller})
