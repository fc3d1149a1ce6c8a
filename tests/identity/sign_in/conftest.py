import contextlib

import pytest

from mantlet import config
from mantlet.identity.sign_in.desk import Desk
from mantlet.store import open_store
from tests.support.configs import write_config
from tests.support.oauth_server import oauth_server


@pytest.fixture
def remote():
    with oauth_server() as mock:
        yield mock


@pytest.fixture
def new_desk(remote, tmp_path):
    """Each has a store of its own, as another process would."""
    with contextlib.ExitStack() as stack:

        def make(**oauth):
            table = {"oauth": {"grant": "authorization_code", **oauth}} if oauth else {}
            loaded = config.load(write_config(tmp_path, {"notes": {"url": remote.url, **table}}))
            store = stack.enter_context(contextlib.closing(open_store(loaded.state)))
            return Desk("notes", loaded, store)

        yield make
