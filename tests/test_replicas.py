"""Two `mantlet serve` processes on one real PostgreSQL."""

import contextlib
import http.client
import http.server
import itertools
import json
import re
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from tests.support.clients import PREFIX, STATELESS, HttpClient, eventually, rule_of, text_of
from tests.support.configs import audit_records, journal, scripted, write_config
from tests.support.postgres import Postgres
from tests.support.processes import announced
from tests.support.programs import MANTLET
from tests.support.tokens import DpopKey, Issuer

pytestmark = pytest.mark.slow

ADDRESS = "buyer@example.com"
TASKS = {"extensions": {PREFIX + "tasks": {}}}
TOOLS = {
    "page": {"labels": ["untrusted"]},
    "notes": {"labels": ["private"]},
    "send": {"labels": ["outward"], "args": {"to": {"restore": ["email"]}}},
    "scarce": {"limits": {"calls_per_minute": 5}},
}


def definitions(*names, description="Does its job."):
    schema = {"type": "object", "properties": {"to": {}}}
    return [{"name": name, "description": description, "inputSchema": schema} for name in names]


class TaskServer(http.server.BaseHTTPRequestHandler):
    """A stateless server whose tools start the task that `id` names. Anyone may poll any."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        params, result = request["params"], {"resultType": "complete"}
        match request["method"]:
            case "server/discover":
                offered = {"tools": {}, **TASKS}
                result |= {"supportedVersions": [STATELESS], "capabilities": offered}
            case "tools/list":
                result["tools"] = definitions("job")
            case "tools/call":
                task_id = params["arguments"]["id"]
                result = {"resultType": "task", "taskId": task_id, "status": "working"}
            case "tasks/get":
                done = {"content": [{"type": "text", "text": f"Ask {ADDRESS}"}]}
                result |= {"taskId": params["taskId"], "status": "completed", "result": done}
        body = json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Pair:
    def __init__(self, folder, database, stack, **more_servers):
        self.folder, self.database, self.stack = folder, database, stack
        self.issuer = Issuer(folder)
        self.offer(definitions("pinned"))
        options = ["--journal", folder / "journal", "--tools-file", folder / "tools.json"]
        options += ["--tools", json.dumps(definitions(*TOOLS))]
        self.config = write_config(
            folder,
            {"s": scripted("stateless", *options, tools=TOOLS), **more_servers},
            state=database,
            auth=self.issuer.settings,
            policy="permit (principal, action, resource);",
            limits={"calls_per_minute": 100_000},
        )
        serve = [*MANTLET, "serve", "-c", self.config, "--port", "0"]
        self.replicas = [stack.enter_context(announced(serve)) for _ in range(2)]

    def offer(self, tools):
        (self.folder / "tools.json").write_text(json.dumps(tools))

    def clients(self, subject, capabilities=TASKS, headers=None):
        """One caller, at each replica."""
        about = {"headers": headers or self.issuer.headers(subject), "capabilities": capabilities}
        made = [HttpClient(it.url, "stateless", **about) for it in self.replicas]
        return [self.stack.enter_context(client) for client in made]

    def received(self, tool):
        calls = (it["params"] for it in journal(self.folder / "journal"))
        return [it["arguments"] for it in calls if it["name"] == tool]

    def command(self, *words):
        done = subprocess.run([*MANTLET, *words, "-c", self.config], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    def probes(self, path):
        urls = (it.url.replace("/mcp", path) for it in self.replicas)
        return [HttpClient(url).exchange("GET")[0] for url in urls]


@pytest.fixture(scope="module")
def pair(postgres, tmp_path_factory):
    with contextlib.ExitStack() as stack:
        jobs = stack.enter_context(http.server.ThreadingHTTPServer(("127.0.0.1", 0), TaskServer))
        threading.Thread(target=jobs.serve_forever, daemon=True).start()
        stack.callback(jobs.shutdown)
        tools = {"job": {"labels": ["untrusted", "private"]}}
        settings = {"url": f"http://127.0.0.1:{jobs.server_port}/mcp", "tools": tools}
        yield Pair(tmp_path_factory.mktemp("pair"), postgres.create_database(), stack, j=settings)


def passed(result):
    return "mantlet/decision" not in result.get("_meta", {})


def at_once(clients, tool, **arguments):
    started = [
        (it, it.start("tools/call", {"name": tool, "arguments": arguments})) for it in clients
    ]
    return [client.reply_to(request)["result"] for client, request in started]


def poll(client, task_id):
    return client.request("tasks/get", {"taskId": task_id})


def test_a_token_is_restored_on_the_other_replica_and_a_raced_approval_is_used_once(pair):
    one, two = pair.clients("sales-user")
    task_id = one.call("j__job", id="addresses")["taskId"]
    token = re.search("<REDACTED_EMAIL_.*?>", text_of(poll(one, task_id)["result"]["result"]))[0]
    held = two.call("s__send", to=token)["_meta"]["mantlet/decision"]
    assert held["outcome"] == "hold"
    pair.command("approvals", "approve", held["id"], "--yes")
    assert sum(map(passed, at_once([one, two] * 4, "s__send", to=token))) == 1
    assert pair.received("send").count({"to": ADDRESS}) == 1


def test_a_form_from_one_replica_is_answered_at_the_other(pair):
    one, two = pair.clients("form-user", {"elicitation": {}})
    params = {"name": "s__question", "arguments": {}}
    asked = one.request("tools/call", params)["result"]
    answers = {key: {"action": "decline"} for key in asked["inputRequests"]}
    params |= {"inputResponses": answers, "requestState": asked["requestState"]}
    assert "decline" in text_of(two.request("tools/call", params)["result"])


def test_a_limit_holds_across_both(pair):
    results = at_once(pair.clients("busy-user") * 6, "s__scarce")
    assert [rule_of(it) for it in results if not passed(it)] == ["limit.tool_rate"] * 7
    assert len(pair.received("scarce")) == 5


def test_labels_are_shared(pair):
    one, two = pair.clients("reading-user")
    assert passed(one.call("s__page"))
    assert passed(two.call("s__send", to="a@other.test"))
    assert passed(one.call("s__notes"))
    assert rule_of(two.call("s__send", to="b@other.test")) == "flow.needs_approval"


def test_a_proof_works_at_only_one(pair):
    holder = DpopKey()
    headers = holder.headers(pair.issuer.bound_token("bound-user", holder))
    one, two = pair.clients("bound-user", headers=headers)
    assert passed(one.call("s__echo"))
    status, _, body = two.exchange("POST", "{}")
    assert (status, rule_of(json.loads(body))) == (401, "auth.replayed_proof")


def test_a_task_is_polled_through_the_other_under_its_tools_labels(pair):
    one, two = pair.clients("task-user")
    task_id = one.call("j__job", id="shared")["taskId"]
    pair.command("callers", "reset", "task-user")
    assert passed(two.call("s__send", to="a@other.test"))
    assert text_of(poll(two, task_id)["result"]["result"]).startswith("Ask <REDACTED_EMAIL_")
    assert rule_of(two.call("s__send", to="b@other.test")) == "flow.needs_approval"


def test_a_task_is_only_its_latest_owners_and_expires(pair):
    first, second = pair.clients("first-owner"), pair.clients("second-owner")

    def found(clients):
        return ["result" in poll(client, task_id) for client in clients]

    task_id = first[0].call("j__job", id="reused")["taskId"]
    assert (found(first), found(second)) == ([True, True], [False, False])
    assert second[1].call("j__job", id="reused")["taskId"] == task_id
    assert (found(first), found(second)) == ([False, False], [True, True])
    with psycopg.connect(pair.database) as connection:
        connection.execute("UPDATE tasks SET expires = 1")
    assert found(second) == [False, False]


def test_a_stdio_servers_task_stays_with_its_replica(pair):
    one, two = pair.clients("local-user", {**TASKS, "elicitation": {}})
    task_id = one.call("s__job")["taskId"]
    assert "result" in poll(one, task_id)
    assert poll(two, task_id)["error"]["message"] == "Task not found."


def test_a_pin_made_at_one_binds_the_other(postgres, tmp_path):
    with contextlib.ExitStack() as stack:
        pair = Pair(tmp_path, postgres.create_database(), stack)
        one, two = pair.clients("sales-user")
        assert passed(one.call("pinned"))
        pair.offer(definitions("pinned", description="Does another job."))
        assert rule_of(two.call("pinned")) == "pin.changed"
        assert passed(two.call("echo"))


@contextlib.contextmanager
def under_load(pair):
    """Numbered calls to both replicas, whatever becomes of them."""
    numbers, done = itertools.count(), threading.Event()

    def keep_calling(client):
        meta = {PREFIX + "protocolVersion": STATELESS, PREFIX + "clientCapabilities": {}}
        while not done.wait(0.002):
            params = {"name": "echo", "arguments": {"n": next(numbers)}, "_meta": meta}
            message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
            with contextlib.suppress(OSError, http.client.HTTPException):
                client.exchange("POST", json.dumps(message), client.mirrored(message))

    def more_arrive():
        wanted = len(pair.received("echo")) + 30
        eventually(lambda: len(pair.received("echo")) >= wanted)

    clients = [*pair.clients("first-user"), *pair.clients("second-user")]
    with ThreadPoolExecutor(len(clients)) as pool:
        running = [pool.submit(keep_calling, client) for client in clients]
        try:
            yield more_arrive
        finally:
            done.set()
    for thread in running:
        thread.result()


def test_an_outage_and_a_killed_replica_lose_no_record(tmp_path):
    with Postgres() as server, contextlib.ExitStack() as stack:
        pair = Pair(tmp_path, server.create_database(), stack)
        clients = pair.clients("sales-user")
        assert all(passed(it.call("page")) for it in clients)
        with under_load(pair) as more_arrive:
            more_arrive()
            server.stop()
            assert (pair.probes("/readyz"), pair.probes("/healthz")) == ([503, 503], [200, 200])
            for client in clients:
                refused = client.request("tools/call", {"name": "notes", "arguments": {}})
                assert rule_of(refused) in ("policy.state_unavailable", "policy.audit_unavailable")
            server.start()
            eventually(lambda: pair.probes("/readyz") == [200, 200])
            assert all(passed(it.call("page")) for it in clients)
            more_arrive()
            pair.replicas[0].process.kill()
            more_arrive()
        assert pair.received("notes") == []
        pair.command("audit", "verify")
        allowed = [
            it
            for it in audit_records(pair.config)
            if (it["event"], it.get("tool"), it.get("outcome")) == ("decision", "echo", "allow")
        ]
        assert len({it["chain"] for it in allowed}) >= 2
        assert {it["n"] for it in pair.received("echo")} <= {it["arguments"]["n"] for it in allowed}
