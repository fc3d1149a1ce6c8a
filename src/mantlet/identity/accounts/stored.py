"""What is stored of people's accounts at one server. A person is named by their caller's id."""

import hashlib
from urllib.parse import urlencode, urlsplit

from mantlet.config import Config
from mantlet.identity.accounts.consents import Consents
from mantlet.identity.sign_in.records import Records
from mantlet.identity.sign_in.refreshing import SignIns
from mantlet.identity.urls import canonical
from mantlet.model import SetupError
from mantlet.store import Store

PAGES = "/accounts"


class Accounts:
    """For a server that has the key `account`."""

    def __init__(self, name: str, config: Config, store: Store) -> None:
        if config.settings.auth is None:
            raise SetupError(f"servers.{name}.account needs [auth]. Use `mantlet serve`.")
        self.auth = config.settings.auth
        self.name, self.server = name, config.settings.servers[name]
        self.url = str(self.server.url)
        self.page = f"{self.auth.base_url}{PAGES}/servers/{name}"
        self.takes_key = self.server.account == "api_key"
        self.stored_as = f"{canonical(self.url)}?{urlsplit(self.url).query}".removesuffix("?")
        """A query may choose a tenant or a set of tools, to which no other's consent extends."""
        self.consents = Consents(config, store, self.stored_as)
        self.sign_ins = SignIns(config, store, self.stored_as)
        self.api_keys = Records(config, store, self.stored_as, "api_key.1", str)

    async def revision(self, person: str) -> str | None:
        """`None` if the person has no account here. It changes with their credential."""
        found = await (self.api_keys if self.takes_key else self.sign_ins.tokens).get(person)
        return found.revision if found else None

    def link(self, person: str, client: str) -> str:
        """It is no secret and grants nothing: the page finds out for itself who has opened it."""
        return f"{self.page}?{urlencode({'client': client, 'for': mark_of(person)})}"


def mark_of(person: str) -> str:
    """Tells whom a link was made for, without naming them."""
    return hashlib.sha256(person.encode(errors="replace")).hexdigest()[:12]
