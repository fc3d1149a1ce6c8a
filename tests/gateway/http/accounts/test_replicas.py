"""Two people and two replicas: PostgreSQL, `oidc-provider`, the official SDK and Chromium."""

import contextlib
import http.client
import itertools
import re
import secrets
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

from tests.support.clients import HttpClient, text_of
from tests.support.configs import write_config
from tests.support.processes import serving
from tests.support.sign_in import chromium, editors_token, guarded_server, provider, sign_in_as

pytestmark = pytest.mark.slow


class _Balancer(BaseHTTPRequestHandler):
    """Gives each request to the next replica."""

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with contextlib.closing(http.client.HTTPConnection(next(self.server.turns))) as replica:
            replica.request(self.command, self.path, body, dict(self.headers))
            answer = replica.getresponse()
            self.send_response_only(answer.status)
            for header in answer.getheaders():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(answer.read())

    do_POST = do_GET


def whoami(url, token, revision="stateless"):
    headers = {"Authorization": f"Bearer {token}"}
    with HttpClient(url, revision, headers=headers, capabilities={}) as client:
        if not client.stateless:
            client.open()
        reply = client.request("tools/call", {"name": "whoami", "arguments": {}})
    return text_of(reply["result"]) if "result" in reply else reply["error"]["message"]


@pytest.mark.timeout(240)
def test_two_people_on_two_replicas_each_reach_only_their_own_account(tmp_path, postgres):
    with contextlib.ExitStack() as stack:
        start = stack.enter_context
        front = start(ThreadingHTTPServer(("127.0.0.1", 0), _Balancer))
        public, secret = f"http://127.0.0.1:{front.server_port}", secrets.token_hex(16)
        editor = {"client_id": "editor", "token_endpoint_auth_method": "none"}
        pages = {"client_id": "pages", "client_secret": secret}
        clients = [
            {**editor, "redirect_uris": [f"{public}/healthz"]},
            {**pages, "redirect_uris": [f"{public}/accounts/signed-in"]},
        ]
        company, vendor = start(provider(clients=clients)), start(provider())
        auth = {"issuer": company.url, "audience": f"{public}/mcp", "required_scopes": ["notes"]}
        config = write_config(
            tmp_path,
            {"notes": {"url": start(guarded_server(vendor.url)).url, "account": "oauth"}},
            policy="permit (principal, action, resource);",
            auth={**auth, "browser": pages},
            state=postgres.create_database(),
        )
        key = {"MANTLET_STATE_KEY": secrets.token_hex(32)}
        replicas = [start(serving(config, key)) for _ in range(2)]
        front.turns = itertools.cycle(urlsplit(url).netloc for url in replicas)
        threading.Thread(target=front.serve_forever, args=[0.01], daemon=True).start()
        stack.callback(front.shutdown)

        browser, tokens, tabs = start(chromium(tmp_path)), {}, {}
        for person, replica in zip(("ann", "bob"), replicas, strict=True):
            tabs[person] = page = browser.new_context().new_page()
            tokens[person] = editors_token(page, company.url, public, person)
            page.goto(re.search(r"http://\S+", whoami(replica, tokens[person]))[0])
            page.click("button:has-text('Continue')")
            page.click("button[value=sign_in]")
            sign_in_as(page, f"{person}-at-vendor")
            page.wait_for_selector("button[value=disconnect]")

        for person, url, revision in itertools.product(
            tokens, replicas, ("stateless", "handshake")
        ):
            assert whoami(url, tokens[person], revision) == f"{person}-at-vendor"

        tabs["ann"].click("button[value=disconnect]")
        tabs["ann"].wait_for_selector("text=Not connected")
        for url in replicas:
            assert "has not connected" in whoami(url, tokens["ann"])
            assert whoami(url, tokens["bob"]) == "bob-at-vendor"
