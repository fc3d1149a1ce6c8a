"""Keeps approvals in the store, where every gateway process and the command line share them.

    pending -> approved -> used
            -> denied

A call that needs several teams stays pending until the last has approved. An approval of its
destinations for a while gets a second row, which is "lasting" until it ends or is revoked.

Each step is one transaction, so of two that race exactly one takes it. A row stays until it
expires, whatever its status, so that a late answer cannot meet a new call under an old id.
"""

import asyncio
import contextlib
import os
import time
from collections.abc import Callable
from typing import Protocol, Self

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from mantlet.audit import AuditLog
from mantlet.audit.callers import owner_fields
from mantlet.config.settings import Settings
from mantlet.controls.approvals.about import ApprovalFacts, Ruling
from mantlet.controls.approvals.approvers import objection
from mantlet.controls.approvals.denials import call_digests
from mantlet.controls.approvals.details import HeldCall, seal, unseal
from mantlet.controls.approvals.format import describe
from mantlet.controls.approvals.rows import (
    SELECT,
    Row,
    Status,
    due_rows,
    find_row,
    live_rows,
    sweep_rows,
)
from mantlet.model import Caller, Decision, Json, Refused
from mantlet.store import Store, StoreError, Transaction
from mantlet.system.background import Background

MAX_PENDING = 32
"""For one caller. More than a person would read is a way to wear that person down."""
MAX_COMMENT = 500
"""The characters of a person's comment on a decision."""
_LASTING = "lasting:"
"""Before an approval's id, it makes the id of the second row."""
_SWEEP_SECONDS = 10.0
_LONGEST_SECONDS = 10**9  # keeps any configured time within a BIGINT


class CannotDecide(Exception):
    """This person's decision is not taken, and nothing has changed. The message says why."""


class Approval(Struct, frozen=True):
    """One held call, as it stood when it was read."""

    id: str
    status: Status
    expires: float
    """In Unix seconds."""
    details: HeldCall | None
    """`None` once the call is decided and they are erased."""
    caller: str
    """The id of the caller whose call it is."""
    about: ApprovalFacts

    @property
    def teams(self) -> tuple[str, ...]:
        """The teams whose approval it waits for. Nobody at the caller's client can give that."""
        return self.about.missing_teams if self.status == "pending" else ()

    @property
    def seconds_left(self) -> float:
        return max(0.0, self.expires - time.time())

    def describe(self, *, whole: bool = False, advice: str = "") -> str:
        """What a person decides on. Unless `whole`, it is cut to fit a form, and then says so."""
        if self.details is None:
            return f"The call {self.id} has been {self.status}."
        return describe(self.id, self.details, whole=whole, advice=advice)


class Outbox(Protocol):
    """Passes word of each new hold on."""

    def add_in(self, tx: Transaction, call: Decision, hold: str, expires: float) -> None:
        """Called in the transaction that makes the hold."""

    def wake(self) -> None:
        """Called once that is committed."""


_INSERT = (
    "INSERT INTO approvals (id, caller, digest, status, expires, lifetime, about, sealed) "
    "VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (caller, digest) DO NOTHING RETURNING id"
)
_COUNT = "SELECT count(*) FROM approvals WHERE caller = ? AND status = 'pending'"
_WAITING = "SELECT count(*) FROM approvals WHERE status = 'pending' AND expires > ?"
_DECIDE = "UPDATE approvals SET status = ?, expires = ?, about = ?, sealed = ? WHERE id = ?"
_UNUSED = "id = ? AND status = 'approved' AND digest IS NOT NULL"
_OF_CALL = "caller = ? AND digest = ?"


class ApprovalLedger:
    """Holds calls for a person, and records what that person decides."""

    def __init__(self, store: Store, audit: AuditLog, settings: Settings) -> None:
        self.elicit = settings.approvals.elicit
        self.console = settings.console
        self.outbox: Outbox | None = None
        self._store = store
        self._audit = audit
        self._seconds = min(settings.approvals.expire_seconds, _LONGEST_SECONDS)
        self._sweeper = Background()

    @classmethod
    async def open(cls, store: Store, audit: AuditLog, settings: Settings) -> Self:
        approvals = cls(store, audit, settings)
        approvals._sweeper.spawn(approvals._keep_sweeping())
        return approvals

    async def close(self) -> None:
        self._sweeper.cancel()
        await self._sweeper.wait()

    async def request(self, call: Decision, digest: str) -> Approval:
        """The live approval of this caller and digest, or else a new one that is pending."""
        key = call.request.caller.id, digest
        if rows := await self._store.read(lambda tx: live_rows(tx, _OF_CALL, *key)):
            if not _lacks_teams(rows[0], call):
                return await self._opened(rows[0])
            await self._store.write(lambda tx: self.consume_in(tx, rows[0].id))
        new = self._row(call, digest, "pending")
        new = new._replace(sealed=seal(await self._key(), HeldCall.of(call), new.binding))

        def add(tx: Transaction) -> Row:
            sweep_rows(tx)
            taken = tx.execute("SELECT 1 FROM approvals WHERE id = ?", (call.request.id,))
            row = new if taken else new._replace(id=call.request.id)
            if not tx.execute(_INSERT, row):  # another process was first
                return Row(*tx.execute(SELECT + _OF_CALL, key)[0])
            if tx.execute(_COUNT, (row.caller,))[0][0] > MAX_PENDING:
                raise Refused(
                    "limit.approvals",
                    f"it needs a person's approval, and {MAX_PENDING} of your calls already wait "
                    "for one. Ask the user to go through `mantlet approvals list` first.",
                )
            if self.outbox:
                self.outbox.add_in(tx, call, row.id, row.expires / 1000)
            return row

        stored = await self._store.write(add)
        if self.outbox:
            self.outbox.wake()
        return await self._opened(stored)

    async def count_pending(self) -> int:
        """How many calls wait for a decision, of all callers."""
        [(count,)] = await self._store.look_up(_WAITING, (int(time.time() * 1000),))
        return int(count)

    async def approved(self, call: Decision, digest: str) -> str | None:
        """The id of this caller's unused approval of that digest."""
        rows = await self._store.read(
            lambda tx: live_rows(tx, _OF_CALL, call.request.caller.id, digest)
        )
        approved = (row for row in rows if row.status == "approved")
        return next((row.id for row in approved if not _lacks_teams(row, call)), None)

    async def is_of(self, call: Decision, id: str) -> bool:
        """Whether that id is of this very call, for whatever reasons it was held."""
        rows = await self._store.read(
            lambda tx: live_rows(tx, "caller = ?", call.request.caller.id)
        )
        own = set(call_digests(call, self._audit.digest))
        return any(
            row.id == id and own.intersection(ApprovalFacts.parse(row.about).calls) for row in rows
        )

    async def decide(
        self,
        id: str,
        approve: bool,
        *,
        by: str,
        comment: str = "",
        approver: Caller | None = None,
        together_with: Callable[[Transaction, Row], Json] | None = None,
    ) -> Approval:
        """The first decision stands. It lasts for a whole lifetime, however late it came.

        Anyone may deny. A call that needs teams is approved only by an `approver` for whom the
        identity provider has vouched, and otherwise this raises `CannotDecide`.
        `together_with` runs only if this is that decision, and returns more fields for its record.
        """
        comment = _checked(comment)

        def settle(tx: Transaction) -> Row:
            row = find_row(tx, id)
            if row.status != "pending":
                return row
            about = ApprovalFacts.parse(row.about)
            ruling = Ruling("approved" if approve else "denied", by, comment)
            if approve and (missing := about.missing_teams):
                if (why := objection(approver, row.caller, about)) or approver is None:
                    raise CannotDecide(why)
                teams = tuple(team for team in missing if team in approver.teams)
                ruling = Ruling("approved" if teams == missing else "endorsed", by, comment, teams)
            about.rulings += (ruling,)
            row = row._replace(about=about.text())
            if ruling.status != "endorsed":
                expires = int(about.clock.at * 1000) + row.lifetime
                status: Status = "approved" if approve else "denied"
                row = row._replace(status=status, expires=expires, sealed=None)
            tx.execute(_DECIDE, (row.status, row.expires, row.about, row.sealed, id))
            more = together_with(tx, row) if together_with else {}
            self._record(tx, row, {"id": id, **msgspec.to_builtins(ruling), **more})
            return row

        return await self._opened(await self._store.write(settle))

    async def approve_for(
        self,
        id: str,
        call: HeldCall,
        seconds: int,
        *,
        by: str,
        comment: str,
        together_with: Callable[[Transaction, str], None],
    ) -> Approval:
        """Approve a call, and keep its destinations to show. `together_with` takes its caller."""
        key = await self._key()
        kinds = [(kind, "") for kind, _ in call.restored]
        kept = replace(call, reasons=[], resources=[], arguments={}, restored=kinds)

        def keep(tx: Transaction, decided: Row) -> Json:
            together_with(tx, decided.caller)
            began, lifetime = decided.expires - decided.lifetime, seconds * 1000
            times = began + lifetime, lifetime
            row = Row(_LASTING + id, decided.caller, None, "lasting", *times, decided.about, None)
            tx.execute("DELETE FROM approvals WHERE id = ?", (row.id,))  # hooks reuse a call's id
            tx.execute(_INSERT, row._replace(sealed=seal(key, kept, row.binding)))
            digests = [self._audit.digest(destination) for destination in call.destinations]
            return {"for_seconds": seconds, "destinations": digests}

        return await self.decide(id, True, by=by, comment=comment, together_with=keep)

    async def lasting(self) -> list[Approval]:
        """The approvals that were given for a while, the latest first."""
        latest = "status = 'lasting' ORDER BY expires - lifetime DESC"
        rows = await self._store.read(lambda tx: live_rows(tx, latest))
        return [await self._opened(row._replace(id=row.id.removeprefix(_LASTING))) for row in rows]

    def revoke_in(self, tx: Transaction, id: str, *, by: str, comment: str) -> bool:
        """End and record what `approve_for` has kept, and the call's own approval if unused."""
        ruling = Ruling("revoked", by, _checked(comment))
        if not (rows := live_rows(tx, "id = ?", _LASTING + id)):
            return False
        tx.execute("DELETE FROM approvals WHERE id = ?", (rows[0].id,))
        for row in live_rows(tx, "id = ? AND status = 'approved'", id):
            about = ApprovalFacts.parse(row.about)
            about.rulings += (ruling,)
            tx.execute(_DECIDE, (row.status, row.expires, about.text(), None, id))
            self.consume_in(tx, id)
        self._record(tx, rows[0], {"id": id, **msgspec.to_builtins(ruling)})
        return True

    def consume_in(self, tx: Transaction, id: str) -> bool:
        """Use an approval up. True exactly once."""
        if is_unused := bool(live_rows(tx, _UNUSED, id)):
            tx.execute("UPDATE approvals SET digest = NULL WHERE id = ?", (id,))
        return is_unused

    async def renew(self, call: Decision, digest: str, *, continues: str) -> None:
        """Approve the next round of an approved call, unless a person has denied that round."""
        row = self._row(call, digest, "approved")

        def add(tx: Transaction) -> None:
            sweep_rows(tx)
            tx.execute(
                "DELETE FROM approvals WHERE caller = ? AND digest = ? AND status = 'pending'",
                (row.caller, digest),
            )
            if tx.execute(_INSERT, row):
                fields = {"id": row.id, "status": "approved", "continues": continues}
                self._record(tx, row, fields)

        await self._store.write(add)

    async def find(self, id: str) -> Approval:
        return await self._opened(await self._store.read(lambda tx: find_row(tx, id)))

    async def pending(self) -> list[Approval]:
        """Of all callers, the first to expire first."""
        rows = await self._store.read(
            lambda tx: live_rows(tx, "status = 'pending' ORDER BY expires")
        )
        return [await self._opened(row) for row in rows]

    async def sweep(self) -> None:
        """Delete what has expired. It takes no lock unless there is something."""
        if await self._store.read(due_rows):
            await self._store.write(sweep_rows)

    async def _keep_sweeping(self) -> None:
        while True:
            with contextlib.suppress(StoreError):  # the calls report a lasting fault
                await self.sweep()
            await asyncio.sleep(min(max(self._seconds, 0.1), _SWEEP_SECONDS))

    def _row(self, call: Decision, digest: str, status: Status) -> Row:
        about = ApprovalFacts(
            {"subject": call.request.caller.subject, "client": call.request.caller.client},
            call.request.server,
            call.request.method,
            sorted({hold.rule for hold in call.holds}),
            # Any other name may be a URI, with a private value in it.
            call.request.name if call.request.kind == "tool" else None,
            call_digests(call, self._audit.digest),
        )
        about.clock.read()
        if call.approvers:
            token = call.request.caller.token
            about.teams, about.actor = call.approvers, token.act if token else ""
            if status == "approved":
                about.rulings = (
                    Ruling(status, "the approvers of its last round", "", about.teams),
                )
        lifetime = max(1, round(self._seconds * 1000))
        times = int(about.clock.at * 1000) + lifetime, lifetime
        return Row(
            os.urandom(8).hex(), call.request.caller.id, digest, status, *times, about.text(), None
        )

    def _record(self, tx: Transaction, row: Row, fields: Json) -> None:
        about = ApprovalFacts.parse(row.about).for_the_log() | owner_fields(row.caller)
        self._audit.append_in(tx, "approval", about | fields)

    async def _opened(self, row: Row) -> Approval:
        details = None if row.sealed is None else unseal(await self._key(), row.sealed, row.binding)
        about = ApprovalFacts.parse(row.about)
        return Approval(row.id, row.status, row.expires / 1000, details, row.caller, about)

    async def _key(self) -> bytes:
        return await self._store.secret("approvals.details")


def _lacks_teams(row: Row, call: Decision) -> bool:
    """A process of an earlier version knows nothing of teams, and may have approved without."""
    about = replace(ApprovalFacts.parse(row.about), teams=call.approvers)
    return row.status == "approved" and bool(about.missing_teams)


def _checked(comment: str) -> str:
    """A comment as it is stored: on one line, and in valid Unicode."""
    comment = " ".join(comment.replace("\0", " ").split()).encode(errors="replace").decode()
    if len(comment) > MAX_COMMENT:
        raise CannotDecide(f"the comment has over {MAX_COMMENT} characters. Shorten it.")
    return comment
