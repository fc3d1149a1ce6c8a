"""Fifty authenticated callers at once, on one server process."""

import contextlib
import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.clients import PREFIX, HttpClient, text_of
from tests.support.configs import scripted, write_config
from tests.support.processes import serving
from tests.support.tokens import Issuer

CALLERS = 50


def work(client):
    name = client.subject
    client.open()
    uri = f"item://{name}"
    if client.stateless:
        client.start("subscriptions/listen", {"notifications": {"resourceSubscriptions": [uri]}})
        client.expect("notifications/subscriptions/acknowledged")
    else:
        client.request("resources/subscribe", {"uri": uri})
    for _ in range(3):
        meta = {"progressToken": 1, PREFIX + "logLevel": "info"}
        params = {"name": "work", "arguments": {"tag": name, "pause": 0.005}, "_meta": meta}
        assert text_of(client.request("tools/call", params)["result"]) == name
    client.call("touch", uri=uri)
    assert client.expect("notifications/resources/updated")["params"]["uri"] == uri
    return client.call("inspect")["structuredContent"]["pid"]


@pytest.mark.slow
@pytest.mark.parametrize("generation", ["handshake", "stateless"])
def test_nothing_reaches_the_wrong_one(tmp_path, generation):
    issuer = Issuer(tmp_path)
    policy = "permit (principal, action, resource);"
    config = write_config(
        tmp_path, {"one": scripted(generation)}, policy=policy, auth=issuer.settings
    )
    with serving(config) as url, contextlib.ExitStack() as stack:
        clients = []
        for number in range(CALLERS):
            subject = f"user-{number}"
            revision = ["handshake", "stateless"][number % 2]
            client = stack.enter_context(HttpClient(url, revision, headers=issuer.headers(subject)))
            client.subject = subject
            clients.append(client)
        with ThreadPoolExecutor(CALLERS) as pool:
            assert len(set(pool.map(work, clients))) == 1
        for client in clients:
            assert len(client.notifications("notifications/progress")) == 6
            assert set(re.findall(r"user-\d+", json.dumps(client.seen))) == {client.subject}
