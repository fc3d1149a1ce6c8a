"""Counts calls under way across processes, where the config sets `concurrent_calls`.

A call takes its seats in the transaction that records its decision, and gives them back in the one
that records its result. A seat is a lease that its process renews, so those of a killed one lapse.
"""

import asyncio
import contextlib
import time
from functools import partial

from mantlet.controls.limits.quotas import Quota
from mantlet.model import Request
from mantlet.store import Store, StoreError, Transaction

LEASE_SECONDS = 15
_RENEWALS_PER_LEASE = 3
_LONGEST_SECONDS = 120
"""A lease that ends later than this from now was written before the clock was set back."""

_TAKEN = "SELECT count(*) FROM seats WHERE caller = ? AND quota = ? AND expires BETWEEN ? AND ?"
_TAKE = "INSERT INTO seats (caller, quota, call_id, expires) VALUES (?, ?, ?, ?)"
_RENEW = "UPDATE seats SET expires = ? WHERE caller = ? AND call_id = ?"
_GIVE_BACK = "DELETE FROM seats WHERE caller = ? AND (call_id = ? OR expires < ?)"

_Call = tuple[str, str]
"""A caller, and one attempt at a call."""


class SharedSeats:
    """The seats that this process's calls have in the state."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._held: set[_Call] = set()
        self._renewing: asyncio.Task[None] | None = None

    def take_in(self, tx: Transaction, request: Request, quotas: tuple[Quota, ...]) -> None:
        """Take a seat of each quota, or raise `Refused`."""
        (caller, call), now = _call(request), int(time.time())
        for quota in quotas:
            [(taken,)] = tx.execute(_TAKEN, (caller, quota.key, now, now + _LONGEST_SECONDS))
            if taken >= quota.limit:
                raise quota.refusal("when one of them has ended")
            tx.execute(_TAKE, (caller, quota.key, call, now + LEASE_SECONDS))

    def give_back_in(self, tx: Transaction, request: Request) -> None:
        """Free the call's seats, and clear away its caller's lapsed ones."""
        tx.execute(_GIVE_BACK, (*_call(request), int(time.time())))

    def keep(self, request: Request) -> None:
        """Renew the call's seats until `let_lapse`."""
        self._held.add(_call(request))
        self._renewing = self._renewing or asyncio.create_task(self._keep_renewing())

    def let_lapse(self, request: Request) -> None:
        """Stop renewing the call's seats, so that they go even if its end cannot be recorded."""
        if self._renewing is None:
            return
        self._held.discard(_call(request))
        if not self._held:
            self._renewing.cancel()
            self._renewing = None

    async def _keep_renewing(self) -> None:
        while True:
            await asyncio.sleep(LEASE_SECONDS / _RENEWALS_PER_LEASE)
            with contextlib.suppress(StoreError):  # every call fails meanwhile, and says why
                await self._store.write(partial(_renew, calls=list(self._held)))


def _renew(tx: Transaction, calls: list[_Call]) -> None:
    for call in calls:
        tx.execute(_RENEW, (int(time.time()) + LEASE_SECONDS, *call))


def _call(request: Request) -> _Call:
    return request.caller.id, f"{request.id}.{request.started_ns}"  # a held call's id is repeated
