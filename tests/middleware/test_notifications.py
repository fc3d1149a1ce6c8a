"""A subscription delivers only while its caller's token and permit last."""

import time
from types import SimpleNamespace

import pytest

from mantlet.config import load
from mantlet.engine import open_engine
from mantlet.middleware import requests
from mantlet.middleware.current import Serving
from mantlet.model import Caller, Token
from tests.support.calls import new_admission
from tests.support.configs import write_config

pytestmark = pytest.mark.slow

POLICY = 'permit (principal, action, resource == Resource::"one/docs://open");'


@pytest.mark.parametrize(
    ("uri", "seconds", "delivered"),
    [("docs://open", 60, True), ("docs://closed", 60, False), ("docs://open", -1, False)],
)
async def test_an_update(tmp_path, monkeypatch, uri, seconds, delivered):
    monkeypatch.setattr(requests, "replace", lambda message, **_: message)  # the message is a mock
    message = SimpleNamespace(
        method="notifications/resources/updated", params={"uri": uri}, is_notification=True
    )
    caller = Caller("c", "c", token=Token("", time.time() + seconds))
    sent = []

    async def send(message):
        sent.append(message)

    config = load(write_config(tmp_path, {"one": {"command": ["x"]}}, policy=POLICY))
    async with open_engine(config) as (engine, _):
        await requests._interim(
            Serving(None, engine, new_admission(caller, "one", "subscriptions/listen", "", {})),
            message,
            send,
        )
    assert bool(sent) == delivered
