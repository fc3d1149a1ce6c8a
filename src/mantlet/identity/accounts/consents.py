"""Which MCP clients have asked to use a person's account at one server, and which of them may."""

from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from mantlet.config import Config
from mantlet.identity.sign_in.records import Records
from mantlet.store import Store

_WAITING = 20
"""How many clients of one person may wait for an answer. The oldest makes room."""


class Consent(Struct, frozen=True):
    """One client of one person. This is a stored format."""

    name: str
    """What the client calls itself, which nothing vouches for."""
    is_given: bool = False


Clients = dict[str, Consent]
"""By the id of the OAuth client that the person's token was issued to."""


class Consents:
    """A person can only allow a client that has come with that person's own token."""

    def __init__(self, config: Config, store: Store, server: str) -> None:
        self._records: Records[Clients] = Records(config, store, server, "consents.1", Clients)

    async def of(self, person: str) -> Clients:
        found = await self._records.get(person)
        return found.value if found else {}

    async def ask(self, person: str, client: str, name: str) -> None:
        def add(clients: Clients) -> Clients:
            clients = {**clients, client: clients.get(client, Consent(name))}
            waiting = [id_ for id_, consent in clients.items() if not consent.is_given]
            return _without(clients, *waiting[:-_WAITING])

        await self._change(person, add)

    async def give(self, person: str, client: str) -> None:
        await self._change(
            person,
            lambda clients: {
                id_: replace(consent, is_given=True) if id_ == client else consent
                for id_, consent in clients.items()
            },
        )

    async def withdraw(self, person: str, client: str) -> None:
        await self._change(person, lambda clients: _without(clients, client))

    async def withdraw_all(self, person: str) -> None:
        await self._records.take(person)

    async def _change(self, person: str, change: Callable[[Clients], Clients]) -> None:
        while found := await self._records.get(person):
            clients = change(found.value)
            if clients == found.value or await self._records.replace(person, found, clients):
                return
        if clients := change({}):
            await self._records.put(person, clients)


def _without(clients: Clients, *ids: str) -> Clients:
    return {id_: consent for id_, consent in clients.items() if id_ not in ids}
