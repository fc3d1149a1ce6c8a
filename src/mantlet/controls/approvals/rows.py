"""The rows of the table `approvals`, and when they expire."""

from typing import Literal, NamedTuple

from mantlet.controls.approvals.about import ApprovalFacts
from mantlet.model import Refused
from mantlet.protocol import strict
from mantlet.store import Transaction
from mantlet.system.clock import boot

Status = Literal["pending", "approved", "denied", "lasting"]


class Row(NamedTuple):
    """One approval as it is stored."""

    id: str
    caller: str
    digest: str | None
    status: Status
    expires: int
    lifetime: int
    about: str
    sealed: str | None

    @property
    def binding(self) -> bytes:
        return strict.dumps([self.caller, self.digest])


SELECT = "SELECT id, caller, digest, status, expires, lifetime, about, sealed FROM approvals WHERE "


def live_rows(tx: Transaction, condition: str, *params: str) -> list[Row]:
    """The rows that have not expired, with their times by the clock as it is now."""
    rows = []
    for row in map(Row._make, tx.execute(SELECT + condition, params)):
        about = ApprovalFacts.parse(row.about)
        if (expires := about.corrected(row.expires, row.status)) > about.clock.at * 1000:
            rows.append(row._replace(expires=expires, about=about.text()))
    return rows


def find_row(tx: Transaction, id: str) -> Row:
    """The live row of a held call, or `Refused`."""
    if rows := live_rows(tx, "id = ? AND status != 'lasting'", id):
        return rows[0]
    raise Refused(
        "policy.approval_unknown",
        "no held call has that id, or it has expired. Repeat the call to ask again.",
    )


def due_rows(tx: Transaction) -> list[tuple[str, int, ApprovalFacts]]:
    """The rows that have expired, and those whose clock has jumped or is new to this machine."""
    due = []
    for id, status, stored, text in tx.execute("SELECT id, status, expires, about FROM approvals"):
        about = ApprovalFacts.parse(text)
        is_new = boot() not in about.clock.starts
        expires = about.corrected(stored, status)
        if is_new or expires != stored or expires <= about.clock.at * 1000:
            due.append((id, expires, about))
    return due


def sweep_rows(tx: Transaction) -> None:
    """Delete those of `due_rows` that have expired, and correct the times of the others."""
    for id, expires, about in due_rows(tx):
        if expires <= about.clock.at * 1000:
            tx.execute("DELETE FROM approvals WHERE id = ?", (id,))
        else:
            change = "UPDATE approvals SET expires = ?, about = ? WHERE id = ?"
            tx.execute(change, (expires, about.text(), id))
