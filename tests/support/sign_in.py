"""`oidc-provider` with its login pages, a server on the official SDK, and Chromium."""

import base64
import contextlib
import hashlib
import json
import os
import secrets
import subprocess
import sys
from urllib.parse import parse_qsl, urlencode, urlsplit

from tests.support.processes import listening
from tests.support.programs import MANTLET, ROOT, TOOLS, node_env, require

_QUIET = [
    *("--disable-background-networking", "--disable-component-update", "--disable-gpu"),
    *("--disable-quic", "--disable-sync", "--no-first-run", "--no-proxy-server"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextlib.contextmanager
def provider(*, seconds=600, clients=(), teams=None):
    """Its `url` is the issuer, and its `stderr` has a line for each grant. Any login is good.

    It registers clients, and ends a grant whose refresh token comes twice.
    """
    script, programs = ROOT / "tests" / "node" / "sign_in.mjs", TOOLS / "npm" / "programs"
    env = {**node_env(), "SECONDS": str(seconds), "CLIENTS": json.dumps(list(clients))}
    env["TEAMS"] = json.dumps(teams or {})
    with listening([require("node"), script, "{port}", programs], env=env, path="") as running:
        yield running


def guarded_server(issuer):
    """Its tool `whoami` answers with the account's name."""
    return listening([sys.executable, ROOT / "tests" / "servers" / "guarded.py", "{port}", issuer])


@contextlib.contextmanager
def chromium(home):
    from playwright.sync_api import sync_playwright

    program, env = require("chromium"), {"HOME": str(home), "PATH": "/usr/bin:/bin"}
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=_QUIET, env=env)


def sign_in_as(page, account):
    """Fill in the provider's two pages."""
    page.fill("[name=login]", account)
    page.fill("[name=password]", "any")
    page.click("button[type=submit]")
    page.click("button:has-text('Continue')")


def editors_token(page, issuer, public, person):
    """Sign in as the person's MCP client would."""
    verifier = secrets.token_urlsafe(48)
    challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).rstrip(b"=")
    ours = {"client_id": "editor", "redirect_uri": f"{public}/healthz", "resource": f"{public}/mcp"}
    asking = {"response_type": "code", "scope": "notes", "code_challenge_method": "S256"}
    page.goto(f"{issuer}/auth?{urlencode({**ours, **asking, 'code_challenge': challenge})}")
    sign_in_as(page, person)
    page.wait_for_url(f"{public}/healthz*")
    code = dict(parse_qsl(urlsplit(page.url).query))["code"]
    form = {**ours, "grant_type": "authorization_code", "code": code, "code_verifier": verifier}
    return page.request.post(f"{issuer}/token", form=form).json()["access_token"]


@contextlib.contextmanager
def logging_in(*arguments, env=None):
    """Runs `mantlet login` as over SSH. Its `url` is the first address that it prints."""
    hidden = ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")
    env = {name: value for name, value in os.environ.items() if name not in hidden} | (env or {})
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    command = [*MANTLET, "login", *map(str, arguments)]
    with subprocess.Popen(command, env=env, text=True, **pipes) as login:
        try:
            login.said = ""
            while "http://" not in login.said and (line := login.stdout.readline()):
                login.said += line
            login.url = next((word for word in login.said.split() if "http://" in word), None)
            yield login
        finally:
            login.kill()
