"""Follows the reference's steps: backs up a gateway at work, restores it, and verifies its log."""

import contextlib
import itertools
import json
import os
import secrets
import shutil
import subprocess
import threading
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from tests.support.clients import HttpClient, eventually
from tests.support.configs import journal, scripted, write_config
from tests.support.processes import serving
from tests.support.programs import MANTLET, ROOT, node_env, require

pytestmark = pytest.mark.slow

PAGE = (ROOT / "docs/reference/operations.md").read_text()
FEED, EVIDENCE, *STEPS, VERIFY = (part.partition("```")[0] for part in PAGE.split("```sh\n")[1:])
assert len(STEPS) == 4, "each shell block of the page is run for real, so name a new one here"
ADDRESS = "buyer@example.com"


@contextlib.contextmanager
def kept_busy(client):
    done = threading.Event()

    def call():
        for n in itertools.takewhile(lambda _: not done.wait(0.1), itertools.count()):
            client.call("echo", n=n)

    thread = threading.Thread(target=call)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_a_running_gateway_is_backed_up_and_restored(kind, tmp_path, state_folder, request):
    env = {"BACKUP": str(tmp_path / "backup"), "STATE": str(state_folder)}
    os.mkdir(env["BACKUP"])
    if kind == "sqlite":
        require("sqlite3")
        (back_up, restore), settings = STEPS[:2], {}
    else:
        postgres = request.getfixturevalue("postgres")
        env["STATE_URL"], env["MANTLET_STATE_KEY"] = postgres.create_database(), secrets.token_hex()
        pem = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
        key = Ed25519PrivateKey.generate().private_bytes(*pem, serialization.NoEncryption())
        (tmp_path / "audit.pem").write_bytes(key)
        settings = {"state": "${STATE_URL}", "audit": {"key_file": "audit.pem"}}
        back_up, restore = STEPS[2:]
    tools = json.dumps([{"name": "send", "inputSchema": {"properties": {"to": {}}}}])
    rules = {"send": {"args": {"to": {"restore": ["email"]}}}}
    server = scripted("stateless", "--journal", tmp_path / "seen", "--tools", tools, tools=rules)
    server["env"] = {"CUSTOMER": ADDRESS}
    config = write_config(tmp_path, {"s": server}, **settings)

    def run(script):
        path = f"{Path(MANTLET[0]).parent}{os.pathsep}{node_env()['PATH']}"
        full = os.environ | env | {"PATH": path}
        done = subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=full, capture_output=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.decode()

    with serving(config, env) as url, HttpClient(url, "stateless") as client:
        token = client.call("inspect")["structuredContent"]["env"]["CUSTOMER"]
        assert token.startswith("<REDACTED_EMAIL_")
        with kept_busy(client):
            eventually(lambda: len(journal(tmp_path / "seen")) > 2)
            run(EVIDENCE + back_up)

    if kind == "sqlite":
        shutil.rmtree(state_folder)
    else:
        env["STATE_URL"] = postgres.create_database()
    assert "no kept checkpoint contradicts the log" in run(restore + VERIFY)
    with serving(config, env) as url, HttpClient(url, "stateless") as client:
        assert "mantlet/decision" not in client.call("send", to=token).get("_meta", {})
    assert journal(tmp_path / "seen")[-1]["params"]["arguments"] == {"to": ADDRESS}
    env["FEED"] = str(tmp_path / "feed.jsonl")
    feed = FEED.removeprefix("exec ").replace(" --follow", "")
    assert "Intact" in run(f': > "$FEED"\n{feed * 2}{VERIFY.strip()} --file "$FEED"')
