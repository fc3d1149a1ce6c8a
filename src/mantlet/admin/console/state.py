"""The state that the console shares with the gateways. It waits for one, and never makes one."""

import asyncio
import contextlib
from dataclasses import dataclass

from aiohttp import web

from mantlet.admin.callers import Callers
from mantlet.admin.console.chart import CallCounter
from mantlet.admin.console.config_file import state_and_settings
from mantlet.admin.console.person import Person
from mantlet.admin.console.verification import Verification
from mantlet.admin.unstarted import scope_named
from mantlet.audit import AuditLog
from mantlet.controls.approvals import Approval, ApprovalLedger
from mantlet.controls.approvals.stage import ApprovalsStage
from mantlet.controls.pins import PinEntry, PinLedger
from mantlet.engine.caller_state import approve_destinations
from mantlet.store import Store, is_unmade, open_store
from mantlet.system.background import Background


@dataclass(frozen=True)
class Opened:
    """What the pages read and change, once there is a state."""

    store: Store
    approvals: ApprovalsStage
    pins: PinLedger
    callers: Callers
    tally: CallCounter


class State:
    """Opens the state when a page first finds that it exists."""

    def __init__(self, config: str | None) -> None:
        self.config = config
        self._location, self._settings = state_and_settings(config)
        self.verification = Verification(config, self._location)
        self._scope = scope_named(config)
        self._opened: Opened | None = None
        self._opening = asyncio.Lock()
        self._background = Background()

    async def opened(self) -> Opened | None:
        """`None` until a gateway has made the state."""
        async with self._opening:
            if self._opened is None and not is_unmade(self._location):
                self._opened = await self._open()
        return self._opened

    async def required(self) -> Opened:
        """For a change, which has nothing to work on until then."""
        if opened := await self.opened():
            return opened
        raise web.HTTPNotFound(reason="No gateway has used this state yet.")

    async def held(self, person: Person) -> list[Approval]:
        """The calls that wait for a decision, as far as this person may see them."""
        opened = await self.opened()
        pending = await opened.approvals.ledger.pending() if opened else []
        return [approval for approval in pending if person.sees(approval.caller)]

    async def withheld(self) -> list[PinEntry]:
        opened = await self.opened()
        entries = await opened.pins.entries(self._scope) if opened else []
        return [entry for entry in entries if entry.status != "pinned"]

    async def close(self) -> None:
        self._background.cancel()
        await self._background.wait()
        if self._opened is not None:
            await self._opened.approvals.ledger.close()
            self._opened.store.close()

    async def _open(self) -> Opened:
        with contextlib.ExitStack() as undo:
            store = open_store(self._location, create=False)
            undo.callback(store.close)
            audit = await AuditLog.open(store)
            undo.pop_all()
        ledger = await ApprovalLedger.open(store, audit, self._settings)
        stage = ApprovalsStage(ledger, audit, approve_destinations)
        tally = CallCounter(store)
        self._background.spawn(tally.keep_counting())
        self._background.spawn(self.verification.keep_verifying())
        callers = Callers(store, audit, self._settings)
        return Opened(store, stage, PinLedger(store, audit), callers, tally)


STATE = web.AppKey("state", State)
