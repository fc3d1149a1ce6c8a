"""Posts to a real receiver on loopback, from real stores and gateways."""

import asyncio
import base64
import contextlib
import hashlib
import hmac
import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from mantlet import config
from mantlet.audit import AuditLog
from mantlet.cli import main
from mantlet.config.approvals import ApprovalSettings, signing_key
from mantlet.config.console import ConsoleSettings
from mantlet.config.hooks import load_for_hooks
from mantlet.config.settings import Settings
from mantlet.controls.approvals import ApprovalLedger
from mantlet.controls.notify import webhooks
from mantlet.controls.notify.format import hold_event
from mantlet.hooks.judge import open_hooks
from mantlet.model import SetupError
from mantlet.store import open_store
from tests.controls.approvals.test_holds import POLICY, held
from tests.controls.approvals.test_ledger import ADDRESS
from tests.controls.approvals.test_ledger import held as held_call
from tests.support.clients import HttpClient, StdioClient, eventually
from tests.support.configs import scripted, write_config
from tests.support.processes import serving


@pytest.fixture
def receiver():
    """It gives the statuses in `answers` in turn, and then 200. It waits while `is_up` is clear."""
    seen = SimpleNamespace(posts=[], answers=[], is_up=threading.Event())

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            status = seen.answers.pop(0) if seen.answers else 200
            seen.posts.append(SimpleNamespace(path=self.path, headers=self.headers, body=body))
            seen.is_up.wait()
            self.send_response(status)
            self.send_header("location", "/elsewhere")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        seen.path = f"/{os.urandom(12).hex()}"
        seen.url = f"http://127.0.0.1:{server.server_port}{seen.path}"
        seen.is_up.set()
        yield seen
        seen.is_up.set()
        server.shutdown()


def is_signed(post, secret):
    headers, key = post.headers, base64.b64decode(secret.removeprefix("whsec_"))
    signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + post.body
    expected = base64.b64encode(hmac.new(key, signed, hashlib.sha256).digest()).decode()
    return headers["webhook-signature"] == f"v1,{expected}"


@pytest.mark.slow
def test_two_replicas_post_a_hold_once_and_no_call_waits_for_that(postgres, receiver, tmp_path):
    secret = "whsec_" + base64.b64encode(os.urandom(32)).decode()
    env = {"HOOK": receiver.url, "SECRET": secret}
    file = write_config(
        tmp_path,
        {"one": scripted("stateless")},
        policy=POLICY,
        state=postgres.create_database(),
        approvals={"notify": ["${HOOK}", "${HOOK}"], "notify_secret": "${SECRET}"},
    )

    def call(url):
        with HttpClient(url, "stateless", capabilities={}) as client:
            return held(client.call("echo", note="the plan"))

    receiver.is_up.clear()
    with serving(file, env) as first, serving(file, env) as second, ThreadPoolExecutor(4) as pool:
        [hold] = set(pool.map(call, [first, second] * 4))
        eventually(lambda: receiver.posts)
        assert call(second) == hold
        receiver.is_up.set()
    [post] = receiver.posts
    event = json.loads(post.body)
    assert (event["id"], event["tool"], event["url"]) == (hold, "one/echo", None)
    assert hold in event["text"]
    assert b"the plan" not in post.body
    assert post.headers["content-type"] == "application/json"
    assert is_signed(post, secret)


@pytest.mark.slow
def test_a_post_outlives_its_gateway_and_is_signed_by_default(receiver, tmp_path, capsys):
    servers, approvals = {"one": scripted("stateless")}, {"notify": [receiver.url]}
    file = write_config(tmp_path, servers, policy=POLICY, approvals=approvals, state="state")
    receiver.answers = [307]
    with StdioClient(["-c", file], "stateless", capabilities={}) as client:
        hold = held(client.call("echo"))
        eventually(lambda: "approvals.notify[0] was not told" in client.stderr)
        assert receiver.path not in client.stderr
        client.process.kill()
    with StdioClient(["-c", file], "stateless"):
        eventually(lambda: len(receiver.posts) == 2)
    capsys.readouterr()
    assert main(["approvals", "secret", "-c", str(file)]) == 0
    secret = capsys.readouterr().out.strip()
    for post in receiver.posts:
        assert (post.path, post.headers["webhook-id"]) == (receiver.path, f"msg_{hold}")
        assert is_signed(post, secret)
    stored = b"".join(
        file.read_bytes() for file in (tmp_path / "state").glob("*") if file.is_file()
    )
    assert receiver.path.encode() not in stored


@pytest.mark.slow
async def test_the_middleware_and_hooks_post_too(receiver, tmp_path):
    from mcp import Client
    from mcp.server.mcpserver import MCPServer

    from mantlet.middleware import protect

    file = write_config(
        tmp_path, {"notes": {}}, policy=POLICY, approvals={"notify": [receiver.url]}
    )
    server = MCPServer("notes")
    server.add_tool(lambda: "ran", name="erase")
    protect(server, file)
    async with Client(server) as client:
        await client.call_tool("erase")
        await asyncio.to_thread(eventually, lambda: receiver.posts)
    write_config(tmp_path, {}, policy=POLICY, approvals={"notify": [receiver.url]})
    event = {"session_id": "s", "cwd": str(tmp_path), "hook_event_name": "PreToolUse"}
    event |= {"tool_name": "Bash", "tool_input": {"command": "true"}}
    async with open_hooks(load_for_hooks(str(file))) as hooks:
        await hooks.answer("codex", json.dumps(event).encode())
    assert [json.loads(post.body)["tool"] for post in receiver.posts] == [
        "notes/erase",
        "codex/Bash",
    ]


@contextlib.asynccontextmanager
async def process(folder, url):
    with contextlib.closing(open_store(str(folder))) as store:
        settings = Settings(approvals=ApprovalSettings(notify=(url,), expire_seconds=10_000))
        audit = await AuditLog.open(store)
        ledger = ApprovalLedger(store, audit, settings)
        ledger.outbox = webhooks.Webhooks(settings, store, audit)
        yield ledger
        await ledger.outbox.close()


@pytest.fixture
def later(state_folder, receiver, monkeypatch):
    """Starts and ends a process so many seconds later. Returns how many posts have come by then."""
    clock = SimpleNamespace(now=webhooks.time.time(), time=lambda: clock.now)
    monkeypatch.setattr(webhooks, "time", clock)

    async def run(seconds):
        clock.now += seconds
        async with process(state_folder, receiver.url):
            pass
        return len(receiver.posts)

    return run


async def test_the_pauses_grow_and_the_tries_end(receiver, state_folder, later):
    receiver.answers = [500] * 100
    async with process(state_folder, receiver.url) as ledger:
        await ledger.request(held_call(), "digest")
    assert [await later(1.01) for _ in range(7)] == [2, 2, 3, 3, 3, 3, 4]
    counts = [await later(301) for _ in range(webhooks.MAX_ATTEMPTS)]
    assert counts[-1] == webhooks.MAX_ATTEMPTS
    assert ADDRESS.encode() not in receiver.posts[0].body


async def test_a_post_that_a_dead_process_had_taken_falls_due_again(
    receiver, state_folder, later, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(webhooks.Webhooks, "_deliver", lambda *_: asyncio.sleep(0))
        async with process(state_folder, receiver.url) as ledger:
            await ledger.request(held_call(), "digest")
    assert [await later(seconds) for seconds in (29, 2, 100)] == [0, 1, 1]


async def test_an_expired_hold_is_not_posted(receiver, state_folder, later):
    receiver.answers = [500]
    async with process(state_folder, receiver.url) as ledger:
        await ledger.request(held_call(), "digest")
    assert await later(20_000) == 1


def test_slack_gets_a_link_and_nobodys_markup():
    call = held_call("`<!channel>` & <http://example.net|this>\n")
    console = ConsoleSettings(url="https://mcp.example.com/console")
    unlisted = hold_event(call, "12ab", 0, 900, console)
    assert unlisted["tool"] == "mail/tool"
    event = hold_event(
        replace(call, request=replace(call.request, definition={})), "12ab", 0, 900, console
    )
    assert event["url"] == "https://mcp.example.com/console/approvals?id=12ab"
    assert event["text"] == (
        "Mantlet is holding a call by `'&lt;!channel&gt;' &amp; &lt;http://example.net|this&gt;\\n`"
        f" to `mail/send`, because it would pass on private data. <{event['url']}|Review it>. "
        "Its id is `12ab`."
    )
    for_team = hold_event(replace(call, approvers=("finance",)), "12ab", 0, 900, None)
    assert "It needs approval from `finance`. Review it in `mantlet console`." in for_team["text"]


@pytest.mark.parametrize(
    ("approvals", "says"),
    [
        ({"notify": ["chat.example.com/hidden"]}, "not an http or https URL"),
        ({"notify": ["${UNSET_HOOK}"]}, "UNSET_HOOK is not set"),
        ({"notify_secret": "hidden"}, "not a usable secret"),
        ({"notify_secret": "whsec_" + "hidden!" * 9}, "not a usable secret"),
    ],
)
def test_a_mistake_is_named_and_its_value_is_not(tmp_path, approvals, says):
    with pytest.raises(SetupError, match=says) as error:
        config.load(write_config(tmp_path, {"one": scripted("stateless")}, approvals=approvals))
    assert "hidden" not in str(error.value)


def test_no_secret_is_printed_that_signs_nothing(tmp_path, capsys):
    file = write_config(tmp_path, {}, approvals={"notify_secret": "${UNSET_SECRET}"})
    assert main(["approvals", "secret", "-c", str(file)]) == 2
    printed, said = capsys.readouterr()
    assert (printed, "approvals.notify_secret" in said) == ("", True)


def test_a_secret_without_the_prefix_is_the_key_itself():
    assert signing_key("x" * 24) == b"x" * 24
