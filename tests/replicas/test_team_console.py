"""A team's whole round: Chromium, nginx, PostgreSQL, `oidc-provider`, and two of each replica."""

import contextlib
import json
import secrets

import httpx2
import pytest

from tests.controls.notify.test_webhooks import receiver  # noqa: F401 - a fixture
from tests.support.clients import PREFIX, STATELESS, eventually, text_of
from tests.support.configs import audit_records, journal, scripted, write_config
from tests.support.deployment import deployed
from tests.support.sign_in import chromium, editors_token, provider

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]

POLICY = """
permit (principal, action, resource);
@id("four-eyes") @approvers("finance")
forbid (principal, action, resource == Tool::"one/echo") unless { context.approved };
"""
TEAMS = {"ann": ["sales"], "bob": ["finance"]}


def test_a_held_call_passes_once_when_a_second_person_has_approved_it(
    tmp_path,
    postgres,
    monkeypatch,
    receiver,  # noqa: F811
):
    def call(person, tool, **arguments):
        able = {"elicitation": {"form": {}}}
        meta = {PREFIX + "protocolVersion": STATELESS, PREFIX + "clientCapabilities": able}
        params = {"name": tool, "arguments": arguments, "_meta": meta}
        message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        headers = {"MCP-Protocol-Version": STATELESS, "Mcp-Method": "tools/call", "Mcp-Name": tool}
        headers |= {"Accept": "application/json", "Authorization": f"Bearer {tokens[person]}"}
        return http.post(nginx.url, json=message, headers=headers).json()["result"]

    def id_of(result):
        return result["_meta"]["mantlet/decision"]["id"]

    def forwarded():
        return [request["params"]["name"] for request in journal(tmp_path / "journal")]

    def approve_by_hand(page, id):
        """Sends what the button would, from a page that does not offer it."""
        form = {"csrf": page.input_value("[name=csrf] >> nth=0"), "id": id, "answer": "approve"}
        return page.request.post(f"{console}/approvals", form=form, headers={"Origin": public})

    with contextlib.ExitStack() as stack:
        start, config = stack.enter_context, tmp_path / "mantlet.toml"
        nginx = start(deployed(tmp_path, config, monkeypatch))
        public = nginx.url.removesuffix("/mcp").replace("localhost", "127.0.0.1")
        console = f"{public}/console"
        pages = {"client_id": "pages", "client_secret": secrets.token_hex(16)}
        editor = {"client_id": "editor", "token_endpoint_auth_method": "none"}
        clients = [
            {**editor, "redirect_uris": [f"{public}/healthz"]},
            {**pages, "redirect_uris": [f"{console}/signed-in"]},
        ]
        issuer = start(provider(clients=clients, teams=TEAMS)).url
        auth = {"issuer": issuer, "audience": f"{public}/mcp", "required_scopes": ["notes"]}
        write_config(
            tmp_path,
            {"one": scripted("stateless", "--journal", tmp_path / "journal")},
            policy=POLICY,
            state=postgres.create_database(),
            auth={**auth, "browser": pages},
            console={"url": console, "approvers": ["finance"]},
            approvals={"notify": [receiver.url]},
        )
        monkeypatch.setenv("MANTLET_STATE_KEY", secrets.token_hex(32))
        for port in nginx.ports:
            nginx.start(port)
        consoles = [nginx.start_console(port) for port in nginx.console_ports]
        http = start(httpx2.Client(verify=nginx.trust, trust_env=False, timeout=60))
        browser = start(chromium(tmp_path))
        ann, bob = (browser.new_context(ignore_https_errors=True).new_page() for _ in TEAMS)
        tokens = {
            person: editors_token(page, issuer, public, person)
            for person, page in zip(TEAMS, (ann, bob), strict=True)
        }

        # Ann's call is held at both replicas. She gets no form, and the webhook is told.
        results = [call("ann", "echo", invoice="INV-2291") for _ in range(4)]
        [held] = set(map(id_of, results))
        link = f"{console}/approvals?id={held}"
        assert 'the team "finance", and the user cannot approve it' in text_of(results[0])
        assert link in text_of(results[0])
        [post] = eventually(lambda: receiver.posts)
        assert (link in json.loads(post.body)["text"], b"INV-2291" in post.body) == (True, False)
        bobs = id_of(call("bob", "echo", invoice="INV-7730"))

        # The link survives signing in. Ann sees her own call, and can do nothing about it.
        ann.goto(link)
        ann.click("button:has-text('Continue')")
        ann.wait_for_url(link)
        assert "INV-2291" in ann.inner_text("article")
        assert ann.locator("article button").count() == 0
        assert approve_by_hand(ann, held).status == 403
        [cookie] = [one for one in ann.context.cookies() if "mantlet" in one["name"]]
        assert (cookie["name"][:7], cookie["secure"], cookie["httpOnly"]) == ("__Host-", True, True)
        for page in ("", "calls", "approvals", "callers", f"approvals?id={bobs}"):
            ann.goto(f"{console}/{page}")
            assert "Sign out" in ann.inner_text("header")
            assert not any(word in ann.inner_text("main") for word in ("bob", "INV-7730"))

        # Bob is in the team, which does not let him approve his own call. Ann's he can.
        bob.goto(f"{console}/approvals?id={bobs}")
        bob.click("button:has-text('Continue')")
        assert "it is your own call" in bob.inner_text("article")
        assert "Nothing changed" in approve_by_hand(bob, bobs).text()
        bob.goto(f"{console}/calls")
        entry = bob.locator("tbody tr", has_text="bob").locator("a[href*=entry]").first
        for page in (ann, bob):
            page.goto(entry.evaluate("link => link.href"))
        assert "INV-7730" in bob.inner_text("main")
        assert not any(word in ann.inner_text("main") for word in ("bob", "INV-7730"))
        assert forwarded() == []
        bob.goto(link)
        bob.fill("[name=comment]", "Matches the order.")
        bob.get_by_role("button", name="Approve once").click()
        assert "passes once" in bob.inner_text("main > .notice")
        ann.goto(link)
        assert "Approved for finance by bob at the console: Matches the" in ann.inner_text("main")
        ann.goto(f"{console}/calls")
        assert all(words in ann.inner_text("main") for words in ("INV-2291", "Matches the order."))

        assert call("ann", "echo", invoice="INV-2291")["structuredContent"]["invoice"]
        again = id_of(call("ann", "echo", invoice="INV-2291"))
        assert (id_of(call("bob", "echo", invoice="INV-7730")), forwarded()) == (bobs, ["echo"])
        eventually(lambda: len(receiver.posts) >= 3)
        assert sorted(json.loads(post.body)["id"] for post in receiver.posts) == sorted(
            [held, bobs, again]
        )
        [decided] = [record for record in audit_records(config) if "by" in record]
        assert (decided["by"], decided["comment"]) == ("bob at the console", "Matches the order.")

        # Signing out ends the session at every replica.
        ann.get_by_role("button", name="Sign out").click()
        ann.wait_for_url(f"{console}/signed-out")
        old = {"Cookie": f"{cookie['name']}={cookie['value']}", "Mantlet-Live": "1"}
        assert {httpx2.get(one.url[:-3], headers=old).status_code for one in consoles} == {401}
        assert all(nginx.served_by(port, [200]) for port in (*nginx.ports, *nginx.console_ports))
        assert not any("Traceback" in one.stderr for one in consoles)
