"""What one signed-in person does with their account at one server. Each change is audited."""

import logging
import re

from msgspec import Struct

from mantlet.audit import AuditLog
from mantlet.config import Config
from mantlet.config.oauth import SIGN_IN
from mantlet.gateway.http.accounts.page import Problem
from mantlet.gateway.http.accounts.visitors import Visitor
from mantlet.identity.accounts.stored import Accounts
from mantlet.identity.sign_in import flow
from mantlet.identity.sign_in.discovery import Provider, discover
from mantlet.identity.sign_in.records import Records
from mantlet.identity.sign_in.registration import Client, register
from mantlet.identity.sign_in.tokens import revoke
from mantlet.identity.sign_in.web import SignInError
from mantlet.store import Store

log = logging.getLogger("mantlet")

_API_KEY = re.compile(r"[ -~]{1,8192}")
_EVERYBODY = ""


class _Agreed(Struct, frozen=True):
    """A sign-in at the server's provider, stored only once the person has agreed to it."""

    pending: flow.Pending
    visit: str
    client: str | None


class Connecting:
    """Every record is read and written under the visitor's own id, whatever a link has said.

    A `client` is an MCP client to allow as well. Access is recorded before it is given, and taken
    away before that is recorded, so a failure of the log never leaves any that is unrecorded.
    """

    def __init__(
        self, visitor: Visitor, name: str, config: Config, store: Store, audit: AuditLog
    ) -> None:
        self.accounts = accounts = Accounts(name, config, store)
        self.redirect_uri = f"{accounts.page}/callback"
        self._visitor, self._person, self._audit = visitor, visitor.id, audit
        self._settings = accounts.server.oauth or SIGN_IN
        self._agreed = Records(config, store, accounts.stored_as, "agreed.1", _Agreed)
        self._configured = Records(config, store, accounts.stored_as, "client.1", Client)

    async def proposal(self) -> tuple[Provider, tuple[str, ...]]:
        """Where a sign-in would take place, and the scopes that it would ask for."""
        accounts = self.accounts
        wanted = await accounts.sign_ins.challenges.get(self._person)
        challenge = wanted.value if wanted else None
        provider = await discover(accounts.url, self._settings, challenge, accounts.server.headers)
        more = challenge.scopes if challenge else ()
        earlier = await accounts.sign_ins.tokens.get(self._person)
        if earlier and earlier.value.client.provider.metadata.issuer == provider.metadata.issuer:
            more = (*earlier.value.asked, *more)
        return provider, flow.scopes_for(provider, more)

    async def begin(self, client: str | None, *, issuer: str, scopes: str) -> str:
        """The provider's page. `issuer` and `scopes` are what the person was shown."""
        provider, asked = await self.proposal()
        if (provider.metadata.issuer, " ".join(asked)) != (issuer, scopes):
            raise Problem(409, "The server now asks for something else. Open the page again.")
        # The provider that first got the configured client's secret is remembered for everybody.
        earlier = await self._configured.get(_EVERYBODY)
        ours = await register(
            provider, self._settings, self.redirect_uri, earlier and earlier.value
        )
        if self._settings.client_id:
            await self._configured.put(_EVERYBODY, ours)
        url, pending = flow.begin(ours, asked)
        agreed = _Agreed(pending, self._visitor.csrf, client)
        await self._agreed.put(self._person, agreed, seconds=flow.PENDING_SECONDS)
        return url

    async def finish(self, query: str) -> None:
        """Only the visit that agreed to a sign-in can finish it, and only once."""
        found = await self._agreed.get(self._person)
        if not (
            found
            and found.value.visit == self._visitor.csrf
            and found.value.pending.is_answered_by(query)
            and await self._agreed.take(self._person) == found.value
        ):
            raise Problem(403, "You did not begin this sign-in here, or it is over. Start again.")
        tokens = await flow.finish(found.value.pending, query)
        await self._record("connected", scopes=tokens.granted)
        await self.accounts.sign_ins.save(self._person, tokens)
        await self.allow(found.value.client)

    async def store_key(self, client: str | None, key: str) -> None:
        if not _API_KEY.fullmatch(key := key.strip()):
            raise Problem(400, "An API key is one line of up to 8,192 ASCII characters. Go back.")
        await self._record("connected")
        await self.accounts.api_keys.put(self._person, key)
        await self.allow(client)

    async def allow(self, client: str | None) -> None:
        consent = (await self.accounts.consents.of(self._person)).get(client or "")
        if client is not None and consent and not consent.is_given:
            await self._record("allowed", client_id=client)
            await self.accounts.consents.give(self._person, client)

    async def withdraw(self, client: str) -> None:
        await self.accounts.consents.withdraw(self._person, client)
        await self._record("withdrawn", client_id=client)

    async def disconnect(self) -> None:
        accounts = self.accounts
        await accounts.consents.withdraw_all(self._person)
        await self._agreed.take(self._person)
        await accounts.api_keys.take(self._person)
        tokens = await accounts.sign_ins.delete(self._person)
        try:
            is_revoked = tokens is not None and await revoke(tokens)
        except SignInError as error:
            log.warning("%s: %s has disconnected, but %s.", accounts.name, self._person, error)
            is_revoked = False
        await self._record("disconnected", revoked=is_revoked)

    async def _record(self, action: str, **more: object) -> None:
        caller = {"id": self._person, "subject": self._visitor.subject, "client": ""}
        fields = {"action": action, "caller": caller, "server": self.accounts.name}
        await self._audit.append("account", fields | more)
