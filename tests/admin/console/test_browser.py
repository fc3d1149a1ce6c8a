"""`mantlet console` in Chromium, beside a real gateway."""

import http.server
import json
import re
import subprocess
import sys
import threading

import pytest

from tests.support.clients import eventually, rule_of, text_of
from tests.support.processes import listening
from tests.support.programs import MANTLET, ROOT, require

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)>"
POLICY = """
permit (principal, action, resource);
@id("ask-first")
forbid (principal, action, resource == Tool::"s/send") unless { context.approved };
"""
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-first-run",
    "--no-proxy-server",
]


@pytest.fixture
def browser(tmp_path):
    from playwright.sync_api import sync_playwright

    program, home = require("chromium"), {"HOME": str(tmp_path), "PATH": "/usr/bin:/bin"}
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET, env=home)


@pytest.fixture
def neighbour():
    """Another web server on loopback, and the headers that it has been sent."""
    received = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            received.append(self.headers)
            self.send_response(200)
            self.end_headers()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/", received
        server.shutdown()


@pytest.fixture
def offer(tmp_path):
    def write(*more, description="Takes notes."):
        described = {"send": "Sends.", "notes": description, **dict.fromkeys(more, "New.")}
        tools = [
            {"name": name, "description": text, "inputSchema": {"type": "object"}}
            for name, text in described.items()
        ]
        path = tmp_path / "offer.json"
        path.write_text(json.dumps({"tools": tools, "prompts": [], "instructions": "", "page": 9}))
        return {"command": [sys.executable, "-S", ROOT / "tests/controls/pins/offering.py", path]}

    return write


@pytest.fixture
def client(gateway, offer):
    client = gateway({"s": offer()}, policy=POLICY, state="state", approvals={"elicit": False})
    client.listed()
    return client


@pytest.fixture
def console(client, tmp_path):
    command = [*MANTLET, "console", "-c", tmp_path / "mantlet.toml"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, bufsize=1, **pipes) as process:
        yield process
        process.terminate()
        assert (process.wait(), "Traceback" in process.stderr.read()) == (0, False)


def test_a_person_signs_in_approves_and_accepts(console, client, offer, browser, neighbour):
    arguments = {"to": "buyer@example.com", "body": MARKUP + "\u202e"}
    assert rule_of(client.call("send", **arguments)) == "policy.needs_approval"
    offer(MARKUP, description=f"Takes <b>notes</b>. {MARKUP}")
    client.listed()
    assert rule_of(client.call("notes")) == "pin.changed"

    page, complaints = browser.new_page(), []
    for event in ("console", "pageerror", "dialog"):  # a breach of the CSP is logged too
        page.on(event, lambda it: complaints.append(it))

    def shown():
        assert page.locator("main img").count() == 0
        return page.inner_text("main")

    def go(name):
        page.locator("header").get_by_role("link", name=name).click()
        page.wait_for_load_state()

    page.goto(console.stdout.readline().strip())
    assert re.search("/[0-9a-f]{32}/$", page.url)

    # The log follows the gateway, and leaves a form alone.
    page.get_by_label("Rule").fill("half typed")
    client.request("tools/call", {"name": MARKUP, "arguments": {}})
    page.locator(".target", has_text=MARKUP).wait_for()
    assert page.get_by_label("Rule").input_value() == "half typed"
    page.locator("tr", has_text="Held").get_by_role("link").click()
    page.get_by_text("ask-first (").wait_for()
    assert MARKUP + "\\u202e" in shown()
    assert "buyer@example.com" not in page.content()

    # Another held call is announced, and moves no button.
    go("Approvals")
    assert f'to: "buyer@example.com"\n  body: "{MARKUP}\\u202e"' in shown()
    approve = page.get_by_role("button", name="Approve once")
    place = approve.bounding_box()
    client.call("send", to="another")
    page.get_by_text("There is something new").wait_for()
    assert approve.bounding_box() == place
    approve.click()
    page.get_by_text("Approved. The call passes once").wait_for()
    assert text_of(client.call("send", **arguments)) == "done"
    assert rule_of(client.call("send", **arguments)) == "policy.needs_approval"

    go("Tools")
    assert f"s/{MARKUP}" in shown()
    assert f'+  "description": "Takes <b>notes</b>. {MARKUP}",' in shown()
    page.locator("article", has_text="s/notes").get_by_role("button").click()
    page.get_by_text("Accepted s/notes").wait_for()
    assert [it["name"] for it in client.listed()] == ["send", "notes"]
    assert text_of(client.call("notes")) == "done"
    assert complaints == []

    # The door leads a browser that is signed in to its session.
    home = page.url.removesuffix("tools")
    page.goto(home[: -len("0" * 32 + "/")], wait_until="commit")
    page.wait_for_url(home)

    # Another loopback server gets neither the cookie nor the path that it is for.
    url, received = neighbour
    page.evaluate("url => { location.href = url }", url)
    page.wait_for_url(url)
    assert (received[0]["Cookie"], received[0]["Referer"]) == (None, None)

    # Enter gives a new link, and a phone without script can follow it from another site.
    console.stdin.write("\n")
    link = console.stdout.readline().strip()
    page = browser.new_page(java_script_enabled=False, viewport={"width": 360, "height": 700})
    page.set_content(f'<a href="{link}">Open</a>')
    page.get_by_role("link").click()
    page.get_by_role("button", name="Sign in").click()
    for name in ("Calls", "Tools", "Approvals"):
        go(name)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.locator("article", has_text="another").get_by_role("button", name="Deny").click()
    page.get_by_text("Denied.").wait_for()
    assert rule_of(client.call("send", to="another")) == "policy.approval_denied"


def test_the_console_opens_a_browser_at_a_page_and_signing_out_shows_the_door(browser):
    opener = {"BROWSER": "echo opening %s"}
    with listening(
        [*MANTLET, "console", "--port", "{port}", "--open", "tools"], env=opener
    ) as running:
        file = eventually(lambda: re.search(r"opening (\S+)\n", running.stderr))[1]
        assert (file[:5], "token" in file) == ("file:", False)
        page = browser.new_page()
        page.goto(file, wait_until="commit")
        page.get_by_role("button", name="Sign in").click()
        page.wait_for_url("**/tools")
        page.get_by_role("button", name="Sign out").click()
        page.wait_for_url(running.url.removesuffix("mcp"))
        eventually(lambda: page.evaluate("localStorage.length") == 0)
        assert page.get_by_label("One-time link").is_visible()
