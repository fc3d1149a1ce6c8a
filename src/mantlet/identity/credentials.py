"""The tokens that Mantlet shows one server. None of them is a caller's own."""

import asyncio
import hashlib
import logging
import time
from collections import OrderedDict
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import urlsplit

from mantlet.config.oauth import EXCHANGES, OAuthSettings
from mantlet.identity.credential_source import NoCredential, Rejection
from mantlet.identity.token_endpoint import GrantRefused, TokenEndpoint
from mantlet.model import Caller, Token
from mantlet.system.text import printable

__all__ = ["Credentials", "NoCredential"]

log = logging.getLogger("mantlet")

_CAPACITY = 4096
_MARGIN_SECONDS = 30
_LONGEST_SECONDS = 24 * 3600
_OF_THE_CALLER = (
    *("invalid_grant", "access_denied", "interaction_required", "consent_required"),
    "invalid_request",  # RFC 8693's word for a subject token that is not accepted
)
"""After one of these refusals, that caller's token is never offered again."""
_PAUSE_SECONDS = 60
"""After any other refusal of an exchange, which the operator may mend at the provider."""


class _Kept(NamedTuple):
    answer: str | NoCredential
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
        self._exchanges = settings.grant in EXCHANGES
        self._host = urlsplit(server_url).hostname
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
        if kept and kept.answer != rejected and self._clock() < kept.until:
            self._kept[key] = kept
            answer = kept.answer
        else:
            if key not in self._asking:
                self._asking[key] = asyncio.create_task(self._ask(key, caller, subject))
            # Others wait for the same answer, so a cancelled call must not stop it.
            answer = await asyncio.shield(self._asking[key])
        if isinstance(answer, NoCredential):
            raise NoCredential(str(answer))
        if self._on_issued is not None:
            self._on_issued(answer)
        return answer

    async def close(self) -> None:
        asking = list(self._asking.values())
        for task in asking:
            task.cancel()
        await asyncio.gather(*asking, return_exceptions=True)

    def _subject(self, caller: Caller | None) -> Token:
        if caller is None or caller.token is None or not caller.token.text:
            raise NoCredential(
                "the caller has no token to exchange. Connect through `mantlet serve` with [auth], "
                'or use grant = "client_credentials"'
            )
        if caller.token.expires <= self._clock():
            raise NoCredential("the caller's token has expired. Call again with a new one")
        return caller.token

    async def _ask(
        self, key: bytes, caller: Caller | None, subject: Token | None
    ) -> str | NoCredential:
        """A failure is returned and not raised, since nobody may be left to take it."""
        asked = self._clock()
        try:
            issued = await self._endpoint.ask(subject.text if subject else None)
        except NoCredential as failure:
            if caller and subject and isinstance(failure, GrantRefused):
                return self._stop_asking(key, caller, subject, failure)
            return failure
        finally:
            del self._asking[key]
        seconds = min(_LONGEST_SECONDS, issued.seconds)
        until = asked + seconds - min(_MARGIN_SECONDS, seconds / 2)
        self._keep(key, issued.token, min(until, subject.expires) if subject else until)
        return issued.token

    def _stop_asking(
        self, key: bytes, caller: Caller, subject: Token, refused: GrantRefused
    ) -> NoCredential:
        if refused.code in _OF_THE_CALLER:
            until, when = subject.expires, "only with a new token of the caller's"
        else:
            until, when = self._clock() + _PAUSE_SECONDS, "after a minute"
        failure = NoCredential(f"{refused}. Mantlet asks again {when}")
        # The log masks e-mail addresses, and many providers name a person by nothing else.
        who = printable(f"{caller.subject} ({caller.id})").replace("@", " at ")
        log.warning("%s cannot call the server at %s: %s.", who, self._host, failure)
        self._keep(key, failure, until)
        return failure

    def _keep(self, key: bytes, answer: str | NoCredential, until: float) -> None:
        self._kept[key] = _Kept(answer, until)
        if len(self._kept) > self._capacity:
            self._kept.popitem(last=False)
