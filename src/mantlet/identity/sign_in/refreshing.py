"""One server's sign-ins, which many processes use and one at a time refreshes.

A provider may take a refresh token that comes twice for a stolen one, and end the whole grant. So
a process takes a lease on the record before it sends that token, and only a known outcome ends the
lease. A lease that has run out thus says that the token may be spent, and it is not sent again.
"""

import asyncio
import contextlib
import time

from msgspec.structs import replace

from mantlet.config import Config
from mantlet.identity.sign_in import web
from mantlet.identity.sign_in.challenge import Challenge
from mantlet.identity.sign_in.records import Found, Records
from mantlet.identity.sign_in.tokens import Denied, Tokens, refreshed, revoke
from mantlet.identity.sign_in.web import NoAnswer, SignInError
from mantlet.store import Store

LEASE_SECONDS = web.TIMEOUT_SECONDS + 5
_RUN_OUT = 1
_LOOK_SECONDS = 0.05
_TRANSIENT = ("server_error", "temporarily_unavailable", "slow_down")
"""Any other refusal ends the sign-in. Providers have many words of their own for that."""


class SignIns:
    """The sign-ins to one server, by owner."""

    def __init__(self, config: Config, store: Store, server: str) -> None:
        self.tokens = Records(config, store, server, "tokens.1", Tokens)
        self.challenges = Records(config, store, server, "challenge.1", Challenge)
        """What the server last asked for, which the next sign-in is to satisfy."""
        self._renewing: dict[tuple[str, str], asyncio.Task[Tokens | None]] = {}

    async def current(self, owner: str, *, rejected: str | None = None) -> Tokens | None:
        """Usable tokens, or `None` if a sign-in is due. The server has turned `rejected` away."""
        if (found := await self.tokens.get(owner)) is None:
            return None
        tokens = found.value
        if tokens.access != rejected and not _is_past(tokens.due):
            return tokens
        still_good = None if tokens.access == rejected or _is_past(tokens.expires) else tokens
        if not tokens.refresh or (still_good and found.lease > time.time()):
            return still_good
        key = owner, found.revision
        if key not in self._renewing:
            self._renewing[key] = task = asyncio.create_task(self._renew(owner, found))
            task.add_done_callback(lambda _: self._forget(key))
        try:
            # A cancelled call must not stop it, or the new refresh token would be lost.
            return await asyncio.shield(self._renewing[key]) or still_good
        except SignInError:
            if still_good is None:
                raise
            return still_good

    async def save(self, owner: str, tokens: Tokens) -> None:
        """A person has signed in."""
        await self.challenges.take(owner)
        await self.tokens.put(owner, tokens)

    async def delete(self, owner: str) -> Tokens | None:
        """Forget a sign-in. Its tokens are returned, to be revoked."""
        await self.challenges.take(owner)
        return await self.tokens.take(owner)

    async def close(self) -> None:
        """Wait for any refresh that is under way."""
        await asyncio.gather(*self._renewing.values(), return_exceptions=True)

    def _forget(self, key: tuple[str, str]) -> None:
        task = self._renewing.pop(key)
        if not task.cancelled():
            task.exception()  # nobody may be left to take it

    async def _renew(self, owner: str, stale: Found[Tokens]) -> Tokens | None:
        found: Found[Tokens] | None = stale
        while found and found.revision == stale.revision:
            if found.lease > time.time():
                await asyncio.sleep(_LOOK_SECONDS)
            elif found.lease and found.value.rotates:
                return None
            elif tokens := await self._refresh(owner, found):
                return tokens
            found = await self.tokens.get(owner)
        return found.value if found and found.value.access != stale.value.access else None

    async def _refresh(self, owner: str, found: Found[Tokens]) -> Tokens | None:
        """`None` if the record is to be read again, since it says what happened instead."""
        leased = found._replace(lease=int(time.time()) + LEASE_SECONDS)
        if not await self.tokens.lease(owner, found, leased.lease):
            return None
        try:
            tokens = await refreshed(leased.value)
        except SignInError as error:
            if isinstance(error, Denied) and error.code not in _TRANSIENT:
                await self.tokens.replace(owner, leased, replace(leased.value, refresh=""))
                return None
            await self.tokens.lease(owner, leased, _RUN_OUT if isinstance(error, NoAnswer) else 0)
            raise
        if await self.tokens.replace(owner, leased, tokens):
            return tokens
        if await self.tokens.get(owner) is None:  # the person has signed out meanwhile
            with contextlib.suppress(SignInError):
                await revoke(tokens)
        return None


def _is_past(moment: float | None) -> bool:
    return moment is not None and moment <= time.time()
