"""Shows a server the tokens of a sign-in, and says when a person has to sign in again."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Protocol

from msgspec.structs import replace

from mantlet.identity.credential_source import NoCredential, Rejection, SignInNeeded
from mantlet.identity.sign_in.challenge import Challenge, bearer_challenge
from mantlet.identity.sign_in.refreshing import SignIns
from mantlet.identity.sign_in.tokens import Tokens
from mantlet.model import Caller, SetupError
from mantlet.store import StoreError

_LOOK_SECONDS = 1
_CHALLENGE_SECONDS = 24 * 3600
_ENDED = "its sign-in has ended"


class People(Protocol):
    """Whose sign-in a caller uses, and how that person signs in."""

    def owner(self, caller: Caller | None) -> str: ...

    def remedy(self, caller: Caller | None) -> str:
        """A sentence for the model, without its full stop."""

    async def url(self, caller: Caller | None) -> str:
        """The page at which to sign in."""


class SignedIn:
    """A `CredentialSource`. Without a sign-in it sends nothing, since many servers need none."""

    def __init__(
        self,
        sign_ins: SignIns,
        people: People,
        *,
        on_issued: Callable[[str], None],
        has_headers: bool = False,
        may_offer: bool = True,
    ) -> None:
        """`has_headers` says that the config gives headers, which may hold a key.

        Without `may_offer`, a caller is told the remedy but is given no page.
        """
        self._may_offer = may_offer
        self._sign_ins, self._people = sign_ins, people
        self._on_issued, self._has_headers = on_issued, has_headers
        self._hidden: dict[str, str] = {}
        self._turned_away: dict[str, str] = {}
        """By owner, a token that was refused although it was new. Refreshing cannot help."""
        self._nobody = "", 0.0
        """An owner with no sign-in, and until when to believe it without reading the state."""

    async def headers(self, caller: Caller | None) -> dict[str, str]:
        owner = self._people.owner(caller)
        if self._nobody[0] == owner and time.monotonic() < self._nobody[1]:
            return {}
        with _state_errors():
            if tokens := await self._sign_ins.current(owner):
                return self._headers(owner, tokens)
            if await self._sign_ins.tokens.get(owner):
                raise await self._needed(caller, _ENDED)
        self._nobody = owner, time.monotonic() + _LOOK_SECONDS
        return {}

    async def rejected(self, caller: Caller | None, rejection: Rejection) -> bool:
        owner, challenge = self._people.owner(caller), bearer_challenge(rejection.challenge)
        sent = rejection.sent.get("authorization", "").removeprefix("Bearer ")
        self._nobody = "", 0.0
        with _state_errors():
            if challenge and challenge.error == "insufficient_scope" and challenge.scopes:
                raise await self._step_up(caller, challenge)
            if rejection.status == 401 and await self._has_another(owner, sent, rejection):
                return True
            if rejection.status == 403 or (self._has_headers and not (sent or challenge)):
                remedy = "what the account may do" if sent else "its headers"
                raise NoCredential(
                    f"it refused Mantlet's credential (HTTP {rejection.status}). Check {remedy}"
                )
            await self._note(owner, challenge)
            raise await self._needed(caller, _ENDED if sent else "it needs a sign-in")

    def _headers(self, owner: str, tokens: Tokens) -> dict[str, str]:
        if self._hidden.get(owner) != tokens.access:
            self._hidden[owner] = tokens.access
            for secret in filter(None, (tokens.refresh, tokens.client.secret)):
                self._on_issued(secret)
        self._on_issued(tokens.access)
        return {"authorization": f"Bearer {tokens.access}"}

    async def _has_another(self, owner: str, sent: str, rejection: Rejection) -> bool:
        if rejection.is_repeat:
            self._turned_away[owner] = sent
            return False
        if sent and self._turned_away.get(owner) == sent:
            return False
        return await self._sign_ins.current(owner, rejected=sent) is not None

    async def _step_up(self, caller: Caller | None, challenge: Challenge) -> NoCredential:
        """A person is asked once for a scope. If that did not help, asking again will not."""
        owner = self._people.owner(caller)
        found = await self._sign_ins.tokens.get(owner)
        if found and set(challenge.scopes) <= set(found.value.asked):
            return NoCredential(
                "the account lacks a permission for this, although the sign-in has asked for it. "
                "Have it granted at the provider, and then sign in again"
            )
        await self._note(owner, challenge)
        return await self._needed(caller, "this needs a sign-in with more permissions")

    async def _note(self, owner: str, challenge: Challenge | None) -> None:
        """Keep what the server asks for, since another process may do the sign-in."""
        if challenge is None or not (challenge.scopes or challenge.resource_metadata):
            return
        earlier = await self._sign_ins.challenges.get(owner)
        scopes = (*(earlier.value.scopes if earlier else ()), *challenge.scopes)
        challenge = replace(challenge, scopes=tuple(dict.fromkeys(scopes)))
        if earlier is None or earlier.value != challenge:
            await self._sign_ins.challenges.put(owner, challenge, seconds=_CHALLENGE_SECONDS)

    async def _needed(self, caller: Caller | None, cause: str) -> SignInNeeded:
        owner = self._people.owner(caller)
        before = await self._signed_in_at(owner)
        return SignInNeeded(
            f"{cause}. {self._people.remedy(caller)}",
            changed=partial(self._changed, owner, before),
            signed_in_at=before,
            url=partial(self._people.url, caller) if self._may_offer else None,
        )

    async def _changed(self, owner: str, before: float | None) -> None:
        while True:
            with contextlib.suppress(StoreError, SetupError):
                if await self._signed_in_at(owner) not in (None, before):
                    self._nobody = "", 0.0
                    return
            await asyncio.sleep(_LOOK_SECONDS)

    async def _signed_in_at(self, owner: str) -> float | None:
        found = await self._sign_ins.tokens.get(owner)
        return found.value.since if found else None


@contextlib.contextmanager
def _state_errors() -> Iterator[None]:
    """Their own messages name paths, which are not for the model."""
    try:
        yield
    except (StoreError, SetupError):
        raise NoCredential("its sign-in cannot be read. `mantlet login` says why") from None
