import pytest

from mantlet.config.auth import AuthSettings, resolve
from mantlet.config.decoding import decode
from mantlet.identity.bearer import Authenticator
from mantlet.store import open_store
from tests.support.tokens import Issuer


@pytest.fixture
def issuer(tmp_path):
    return Issuer(tmp_path)


@pytest.fixture
async def authenticator(issuer, tmp_path, state_folder):
    """Makes authenticators for `issuer`, each with its own connection to one state."""
    made = []

    def make(**changes):
        table = {k: v for k, v in (issuer.settings | changes).items() if v is not None}
        store = open_store(str(state_folder))
        made.append(store)
        auth = Authenticator(resolve(decode(table, AuthSettings), str(tmp_path)), store)
        made.append(auth)
        return auth

    yield make
    for thing in reversed(made):
        if isinstance(thing, Authenticator):
            await thing.close()
        else:
            thing.close()
