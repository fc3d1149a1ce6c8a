"""What a person can see of callers and do to them. Gateways read the change at the next call."""

import time
from collections.abc import Callable

from mantlet.audit import AuditLog
from mantlet.config.settings import Settings
from mantlet.controls import anomalies, flow
from mantlet.engine.caller_state import CallerState, change, load
from mantlet.model import Caller, Json, SetupError
from mantlet.store import Store, Transaction
from mantlet.system.text import printable

_COLUMNS = "SELECT id, subject, client, seen FROM callers"
_SHOWN = 10


class Changed(Exception):
    """The caller is no longer as the person saw it, so nothing was done."""


class Callers:
    """A change that is given `shown`, from `described`, raises `Changed` if that is out of date."""

    def __init__(self, store: Store, audit: AuditLog, settings: Settings) -> None:
        self._store = store
        self._audit = audit
        self._settings = settings

    async def described(self, *, with_shown: bool = False) -> list[Json]:
        """Every caller, the latest first. `shown` says, by action, what that would act on."""

        def read(tx: Transaction) -> list[Json]:
            entries = []
            for id, subject, client, seen in tx.execute(f"{_COLUMNS} ORDER BY seen DESC, id"):
                state = load(tx, id)
                entries.append(
                    {
                        "id": id,
                        "subject": subject,
                        "client": client,
                        "last_seen": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seen)),
                        **flow.describe(state.flow, self._settings, state.now),
                        **anomalies.describe(state.baseline, state.now),
                        **({"shown": self._shown(state)} if with_shown else {}),
                    }
                )
            return entries

        return await self._store.read(read)

    async def suspend(self, name: str, by: str, shown: str | None = None) -> Caller:
        def edit(state: CallerState) -> None:
            state.baseline.suspended = f"by {by}"
            state.baseline.episodes += 1

        return await self._change(name, "suspend", by, shown, edit)

    async def restore(self, name: str, by: str, shown: str | None = None) -> Caller:
        def edit(state: CallerState) -> None:
            anomalies.restore(state.baseline)

        return await self._change(name, "restore", by, shown, edit)

    async def reset(self, name: str, by: str, shown: str | None = None) -> Caller:
        return await self._change(name, "reset", by, shown, lambda state: flow.reset(state.flow))

    def _shown(self, state: CallerState) -> dict[str, str]:
        baseline, labels = state.baseline, state.flow
        alerts = sorted(name for name, alert in baseline.signals.items() if alert.until > state.now)
        facts = {
            "suspend": baseline.suspended,
            "restore": [baseline.suspended, baseline.episodes, alerts],
            "reset": [labels.read, str(float(labels.marked))],
        }
        return {action: self._audit.digest(fact) for action, fact in facts.items()}

    async def _change(
        self,
        name: str,
        action: str,
        by: str,
        shown: str | None,
        edit: Callable[[CallerState], object],
    ) -> Caller:
        def write(tx: Transaction) -> Caller:
            caller, seen = _find(tx, name)
            if shown is not None and shown != self._shown(load(tx, caller.id))[action]:
                raise Changed
            change(tx, caller, edit)
            # The caller itself has not been seen again.
            tx.execute("UPDATE callers SET seen = ? WHERE id = ?", (seen, caller.id))
            about = {"id": caller.id, "subject": caller.subject, "client": caller.client}
            self._audit.append_in(tx, "caller", {"action": action, "caller": about, "by": by})
            return caller

        return await self._store.write(write)


CHANGES = {
    "suspend": (Callers.suspend, "Suspended {}."),
    "restore": (Callers.restore, "Restored {}."),
    "reset": (Callers.reset, "Cleared the labels of {}."),
}
"""Each change that a person can make, and what is said once it is made."""


def _find(tx: Transaction, name: str) -> tuple[Caller, int]:
    """An id comes first, so that no client can name itself after another caller's id."""
    name = name.encode(errors="replace").decode()
    rows = tx.execute(f"{_COLUMNS} WHERE id = ?", (name,)) or tx.execute(
        f"{_COLUMNS} WHERE subject = ? OR client = ? ORDER BY id", (name, name)
    )
    if not name or not rows:
        raise unknown_caller(name)
    if len(rows) > 1:
        ids = ", ".join(row[0] for row in rows[:_SHOWN]) + ", ..." * (len(rows) > _SHOWN)
        raise SetupError(printable(f'{len(rows)} callers are called "{name}". Give an id: {ids}'))
    id, subject, client, seen = rows[0]
    return Caller(id, subject, client), seen


def unknown_caller(name: str) -> SetupError:
    return SetupError(
        f'no caller has the id, subject or client name "{printable(name)}". See `mantlet callers '
        "list`, and add -c FILE if the gateway's config names its own state."
    )
