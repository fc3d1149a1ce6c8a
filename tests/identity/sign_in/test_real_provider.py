"""One sign-in from start to end, with nothing mocked."""

import contextlib
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.clients import StdioClient, eventually, text_of
from tests.support.configs import write_config
from tests.support.programs import MANTLET
from tests.support.sign_in import chromium, guarded_server, logging_in, provider, sign_in_as

pytestmark = pytest.mark.slow


def test_four_gateways_share_a_sign_in_through_refreshes_until_it_is_ended(tmp_path):
    with contextlib.ExitStack() as stack:
        issuer = stack.enter_context(provider(seconds=4))
        server = stack.enter_context(guarded_server(issuer.url))
        config = write_config(tmp_path, {"notes": {"url": server.url}})
        revisions = ["handshake", "stateless"] * 2
        clients = [stack.enter_context(StdioClient(["-c", config], one)) for one in revisions]
        pool = stack.enter_context(ThreadPoolExecutor(4))

        def answers():
            return list(pool.map(lambda client: text_of(client.call("whoami")), clients))

        for client in clients:
            client.open()
            assert [tool["name"] for tool in client.listed()] == ["mantlet_sign_in"]
        clients[1].start("subscriptions/listen", {"notifications": {"toolsListChanged": True}})
        assert all("mantlet login notes" in answer for answer in answers())

        with chromium(tmp_path) as browser, logging_in("notes", "-c", config) as login:
            page = browser.new_page()
            page.goto(login.url)
            sign_in_as(page, "ada")
            page.wait_for_selector("text=Mantlet is signed in")
            assert login.wait(30) == 0
        for client in clients[:3]:
            client.expect("notifications/tools/list_changed")
            assert [tool["name"] for tool in client.listed()] == ["whoami"]

        earlier = issuer.stderr.count("granted refresh_token")
        while issuer.stderr.count("granted refresh_token") < earlier + 2:
            assert answers() == ["ada"] * 4
            time.sleep(0.25)  # to stay under the limit on calls
        assert "denied" not in issuer.stderr
        assert "revoked" not in issuer.stderr

        subprocess.run([*MANTLET, "logout", "notes", "-c", config], check=True)
        eventually(lambda: "revoked" in issuer.stderr)
        assert all("mantlet login notes" in answer for answer in answers())
