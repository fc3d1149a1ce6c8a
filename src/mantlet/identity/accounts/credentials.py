"""Shows a server the caller's own account, and only for a client that the person has allowed."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Iterator, Mapping
from functools import partial

from mantlet.identity.accounts.stored import Accounts
from mantlet.identity.credential_source import NoCredential, Rejection, SignInNeeded
from mantlet.identity.sign_in.credentials import SignedIn
from mantlet.model import Caller, SetupError
from mantlet.store import StoreError

log = logging.getLogger("mantlet")

_LOOK_SECONDS = 1
_NAME_LENGTH = 100
_HIDDEN_FROM = 16
"""A shorter key may be a word, which one person could then have hidden in everybody's results."""


class OwnAccount:
    """A `CredentialSource`, and the `People` of the sign-ins behind it."""

    def __init__(self, accounts: Accounts, on_issued: Callable[[str], None]) -> None:
        self._accounts, self._on_issued = accounts, on_issued
        self._signed_in = SignedIn(accounts.sign_ins, self, on_issued=on_issued)

    async def headers(self, caller: Caller | None) -> Mapping[str, str]:
        accounts, (person, client) = self._accounts, self._who(caller)
        with self._state_errors():
            if not await self._is_allowed(person, client):
                name = caller.client[:_NAME_LENGTH] if caller else ""
                await accounts.consents.ask(person, client, name)
                cause = "the user has not connected their own account for this client"
                raise self._needed(caller, cause, unless=None)
            if not accounts.takes_key:
                return await self._signed_in.headers(caller)
            if (key := await accounts.api_keys.get(person)) is None:
                raise self._needed(caller, "the user has stored no API key for it", unless=None)
        if len(key.value) >= _HIDDEN_FROM:
            self._on_issued(key.value)
        header = accounts.server.api_key_header
        return {header.lower(): key.value} if header else {"authorization": f"Bearer {key.value}"}

    async def rejected(self, caller: Caller | None, rejection: Rejection) -> bool:
        if not self._accounts.takes_key:
            return await self._signed_in.rejected(caller, rejection)
        cause = f"it refused the user's API key (HTTP {rejection.status})"
        if rejection.status == 403:
            raise NoCredential(f"{cause}. Check what that key may do")
        with self._state_errors():
            refused = await self._accounts.revision(self.owner(caller))
        raise self._needed(caller, cause, unless=refused)

    def owner(self, caller: Caller | None) -> str:
        return self._who(caller)[0]

    def remedy(self, caller: Caller | None) -> str:
        link = self._accounts.link(*self._who(caller))
        return f"Ask the user to open {link} in a browser, and never to type a secret in the chat"

    async def url(self, caller: Caller | None) -> str:
        return self._accounts.link(*self._who(caller))

    def _needed(self, caller: Caller | None, cause: str, *, unless: str | None) -> SignInNeeded:
        """`unless` is the revision of a credential that would not help."""
        return SignInNeeded(
            f"{cause}. {self.remedy(caller)}",
            changed=partial(self._connected, *self._who(caller), unless),
            url=partial(self.url, caller),
        )

    async def _connected(self, person: str, client: str, unless: str | None) -> None:
        while True:
            with contextlib.suppress(StoreError, SetupError):
                is_allowed = await self._is_allowed(person, client)
                if is_allowed and await self._accounts.revision(person) not in (None, unless):
                    return
            await asyncio.sleep(_LOOK_SECONDS)

    async def _is_allowed(self, person: str, client: str) -> bool:
        consent = (await self._accounts.consents.of(person)).get(client)
        return consent is not None and consent.is_given

    @contextlib.contextmanager
    def _state_errors(self) -> Iterator[None]:
        """Their own messages name paths, which are not for the model."""
        try:
            yield
        except (StoreError, SetupError) as error:
            log.error("%s: an account cannot be read: %s", self._accounts.name, error)
            raise NoCredential("the user's account cannot be read. The log says why") from None

    def _who(self, caller: Caller | None) -> tuple[str, str]:
        """The person and the client, from the verified token. It may name no client."""
        if caller is None or caller.token is None or self._accounts.auth.owner_of(caller.subject):
            raise NoCredential(
                "it takes each person's own account, which only a person who signs in to "
                "`mantlet serve` at auth.issuer can connect"
            )
        return caller.id, caller.token.client_id
