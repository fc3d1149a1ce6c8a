"""The tokens that Mantlet shows one server. None of them is a caller's own."""

import asyncio
import hashlib
import time
from collections import OrderedDict
from collections.abc import Callable
from typing import NamedTuple

from mantlet.config.oauth import OAuthSettings
from mantlet.identity.credential_source import NoCredential, Rejection
from mantlet.identity.token_endpoint import TokenEndpoint
from mantlet.model import Caller, Token

__all__ = ["Credentials", "NoCredential"]

_CAPACITY = 4096
_MARGIN_SECONDS = 30
_LONGEST_SECONDS = 24 * 3600


class _Kept(NamedTuple):
    token: str
    until: float


class Credentials:
    """All connections to a server share one of these."""

    def __init__(
        self,
        settings: OAuthSettings,
        server_url: str,
        *,
        capacity: int = _CAPACITY,
        clock: Callable[[], float] = time.time,
        on_issued: Callable[[str], None] | None = None,
    ) -> None:
        self._on_issued = on_issued
        self._endpoint = TokenEndpoint(settings, server_url)
        self._exchanges = settings.grant == "token_exchange"
        self._capacity = capacity
        self._clock = clock
        self._kept: OrderedDict[bytes, _Kept] = OrderedDict()
        self._asking: dict[bytes, asyncio.Task[str | NoCredential]] = {}

    async def headers(self, caller: Caller | None) -> dict[str, str]:
        return {"authorization": f"Bearer {await self.token(caller)}"}

    async def rejected(self, caller: Caller | None, rejection: Rejection) -> bool:
        if rejection.status != 401 or rejection.is_repeat:
            return False
        await self.token(caller, rejected=rejection.sent["authorization"].removeprefix("Bearer "))
        return True

    async def token(self, caller: Caller | None, *, rejected: str | None = None) -> str:
        """The token to send for `caller`. `rejected` is one that the server has turned away.

        Only that one is dropped, so that many requests which fail together renew it once.
        """
        subject = self._subject(caller) if self._exchanges else None
        # Not by the caller's id: two tokens of one subject may carry different rights.
        key = hashlib.sha256(subject.text.encode()).digest() if subject else b""
        kept = self._kept.pop(key, None)
        if kept and kept.token != rejected and self._clock() < kept.until:
            self._kept[key] = kept
            return kept.token
        if key not in self._asking:
            self._asking[key] = asyncio.create_task(self._ask(key, subject))
        # Others wait for the same answer, so a cancelled call must not stop it.
        answer = await asyncio.shield(self._asking[key])
        if isinstance(answer, NoCredential):
            raise NoCredential(str(answer))
        return answer

    async def close(self) -> None:
        asking = list(self._asking.values())
        for task in asking:
            task.cancel()
        await asyncio.gather(*asking, return_exceptions=True)

    def _subject(self, caller: Caller | None) -> Token:
        if caller is None or caller.token is None:
            raise NoCredential(
                "the caller has no token to exchange. Connect through `mantlet serve` with [auth], "
                'or use grant = "client_credentials"'
            )
        if caller.token.expires <= self._clock():
            raise NoCredential("the caller's token has expired. Call again with a new one")
        return caller.token

    async def _ask(self, key: bytes, subject: Token | None) -> str | NoCredential:
        """A failure is returned and not raised, since nobody may be left to take it."""
        asked = self._clock()
        try:
            issued = await self._endpoint.ask(subject.text if subject else None)
        except NoCredential as failure:
            return failure
        finally:
            del self._asking[key]
        if self._on_issued is not None:
            self._on_issued(issued.token)
        seconds = min(_LONGEST_SECONDS, issued.seconds)
        until = asked + seconds - min(_MARGIN_SECONDS, seconds / 2)
        self._kept[key] = _Kept(issued.token, min(until, subject.expires) if subject else until)
        if len(self._kept) > self._capacity:
            self._kept.popitem(last=False)
        return issued.token
