"""What an operator and remote staff see of a real `mantlet serve` with `[auth]`."""

import contextlib
import http.server
import json
import secrets
import socket
import sys
import threading

import pytest
from prometheus_client.parser import text_string_to_metric_families

from mantlet.cli import main
from mantlet.gateway.http.refusals import RECORDS_A_SOURCE
from tests.support.clients import HttpClient, eventually, rule_of, text_of
from tests.support.configs import audit_records, scripted, write_config
from tests.support.processes import announced
from tests.support.programs import MANTLET
from tests.support.tokens import Issuer

pytestmark = pytest.mark.slow

EVERYBODY = "permit (principal, action, resource);"
HOLDING = 'forbid (principal, action, resource == Tool::"s/large") unless { context.approved };'
SHORT_LEASES = """from mantlet.controls.limits import seats; seats.LEASE_SECONDS = 3
from mantlet.cli import main; raise SystemExit(main())"""


class Team(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.issuer = folder, Issuer(folder)

    def configure(self, servers=None, policy=EVERYBODY, **settings):
        servers = servers or {"s": scripted("stateless")}
        auth = self.issuer.settings
        self.config = write_config(self.folder, servers, auth=auth, policy=policy, **settings)

    def serve(self, program=MANTLET):
        return self.enter_context(announced([*program, "serve", "-c", self.config, "--port", "0"]))

    def client(self, server, subject="ana", headers=None, capabilities=None):
        about = {"headers": self.issuer.headers(subject) | (headers or {})}
        client = HttpClient(server.url, "stateless", capabilities=capabilities or {}, **about)
        return self.enter_context(client)

    def offer(self, description):
        tools = [{"name": "pinned", "description": description, "inputSchema": {"type": "object"}}]
        (self.folder / "tools.json").write_text(json.dumps(tools))
        return scripted("stateless", "--tools-file", self.folder / "tools.json")


@pytest.fixture
def team(tmp_path):
    with Team(tmp_path) as team:
        yield team


def get(server, path, **headers):
    return HttpClient(server.url.replace("/mcp", path)).exchange("GET", None, headers)


def metrics(server, **headers):
    families = text_string_to_metric_families(get(server, "/metrics", **headers)[2].decode())
    samples = (sample for family in families for sample in family.samples)
    return {(sample.name, *sample.labels.values()): sample.value for sample in samples}


def test_a_flood_of_unreadable_messages_is_counted_and_calls_are_still_recorded(team):
    team.configure()
    ana = team.client(team.serve())
    for _ in range(RECORDS_A_SOURCE + 5):
        assert ana.exchange("POST", "{")[0] == 400
    assert not ana.call("echo").get("isError")
    team.close()

    records = audit_records(team.config)
    outcomes = [record["outcome"] for record in records if record["event"] == "decision"]
    assert sorted(outcomes) == ["allow", *["deny"] * RECORDS_A_SOURCE]
    omitted = [record["rules"] for record in records if record["event"] == "refusals_omitted"]
    assert omitted == [{"wire.malformed": 5}]
    assert "refusal" not in {record["event"] for record in records}


def test_refusals_and_calls_are_audited_with_their_source(team):
    team.configure(http={"trusted_proxies": ["127.0.0.1"]})
    server, source = team.serve(), "203.0.113.7"
    forwarded = {"x-forwarded-for": "198.51.100.1, 203.0.113.7"}
    ana, expired = team.client(server, headers=forwarded), team.issuer.token("ben", exp=1)
    assert not ana.call("echo").get("isError")
    for _ in range(RECORDS_A_SOURCE + 5):
        assert ana.exchange("POST", "{}", {"authorization": f"Bearer {expired}"})[0] == 401
    assert ana.exchange("POST", "{}", {"origin": "https://other.example.com"})[0] == 403
    assert ana.exchange("POST", "{}", {"Content-Type": "text/plain"})[0] == 415
    assert ana.exchange("POST", "{")[0] == 400  # the engine has this one
    assert (ana.exchange("GET")[0], get(server, "/favicon.ico")[0]) == (405, 404)
    with socket.create_connection(("127.0.0.1", ana.url.port)) as plain:
        plain.sendall(b"not HTTP\r\n\r\n")
        assert b" 400 " in plain.recv(100)
    assert metrics(server)["mantlet_failed_sign_ins_total", "auth.expired"] == RECORDS_A_SOURCE + 5
    team.close()

    records = audit_records(team.config)
    refusals = [record for record in records if record["event"] == "refusal"]
    assert [(record["rule"], record["source"]) for record in refusals] == [
        *[("auth.expired", source)] * RECORDS_A_SOURCE,
        ("wire.origin", source),
        ("wire.content_type", source),
        ("wire.malformed", "127.0.0.1"),
    ]
    assert refusals[-2]["caller"] == {"subject": "ana"}
    assert sum(record["count"] for record in records if record["event"] == "refusals_omitted") == 5
    assert [record["source"] for record in records if record["event"] == "decision"] == [source] * 2
    assert expired not in json.dumps(records)
    assert main(["audit", "verify", "-c", str(team.config)]) == 0


def test_metrics_show_servers_approvals_and_withheld_tools_to_the_tokens_holder(team):
    token = secrets.token_hex(16)
    servers = {"s": team.offer("Adds."), "broken": {"command": [sys.executable, "-c", "pass"]}}
    team.configure(servers, EVERYBODY + HOLDING, http={"metrics_token": token})
    first = team.serve()
    assert get(first, "/metrics")[0] == get(first, "/metrics", **team.issuer.headers("a"))[0] == 401
    assert get(first, "/healthz")[0] == get(first, "/readyz")[0] == 200
    scraper = {"authorization": f"Bearer {token}"}
    assert team.client(first).listed()
    before = metrics(first, **scraper)
    assert before["mantlet_failed_sign_ins_total", "auth.metrics_token"] == 2
    assert (before["mantlet_upstream_up", "s"], before["mantlet_upstream_up", "broken"]) == (1, 0)
    assert before["mantlet_waiting_approvals",] == before["mantlet_withheld_tools", "s"] == 0

    team.offer("Subtracts.")
    ana = team.client(team.serve())
    assert rule_of(ana.call("s__pinned")) == "pin.changed"
    held = ana.call("s__large", size=1)["_meta"]["mantlet/decision"]
    assert held["outcome"] == "hold"
    after = metrics(first, **scraper)
    assert after["mantlet_waiting_approvals",] == after["mantlet_withheld_tools", "s"] == 1


def test_remote_staff_are_told_whom_to_ask_and_never_a_command(team):
    advice = "The user can open https://help.example.com/mcp for help."
    servers = {"s": team.offer("Adds.") | {"profile": "auto"}}
    team.configure(servers, EVERYBODY + HOLDING, contact="https://help.example.com/mcp")
    assert not team.client(team.serve()).call("echo").get("isError")
    team.offer("Subtracts.")
    server = team.serve()
    ana, asked = team.client(server), team.client(server, capabilities={"elicitation": {}})
    held = ana.call("large", size=1)
    assert held["_meta"]["mantlet/decision"]["id"] in text_of(held)
    assert "repeat exactly the same call" in text_of(held)
    told = [held, ana.call("pinned"), ana.request("tools/list"), ana.call("mantlet_notice")]
    told.append(asked.call("large", size=1, padding="many words " * 5000))
    assert "inputRequests" in told[-1]
    assert main(["callers", "suspend", "ana", "-c", str(team.config)]) == 0
    told.append(ana.call("echo"))
    assert rule_of(told[-1]) == "anomaly.suspended"
    for text in map(json.dumps, told):
        assert advice in text
        assert "`mantlet" not in text
        assert str(team.folder) not in text
    turned_away = ana.exchange("POST", "{}", {"authorization": None})[2].decode()
    assert advice in turned_away


def test_remote_staff_do_not_read_why_a_server_cannot_start(team):
    team.configure({"s": {"command": [sys.executable, "-c", f"exit('no {team.folder}/\"a. b')"]}})
    server = team.serve()
    ana = team.client(server)
    for text in map(json.dumps, (ana.request("tools/list"), ana.call("echo"))):
        assert "exited with status 1" in text
        assert "The user can ask the operator of this gateway" in text
        assert str(team.folder) not in text
    eventually(lambda: str(team.folder) in server.stderr)


def test_a_shared_sign_in_that_is_missing_is_the_operators_to_mend(team):
    class Locked(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(401)
            self.send_header("WWW-Authenticate", "Bearer")
            self.send_header("Content-Length", "0")
            self.end_headers()

    locked = team.enter_context(http.server.ThreadingHTTPServer(("127.0.0.1", 0), Locked))
    threading.Thread(target=locked.serve_forever, daemon=True).start()
    team.callback(locked.shutdown)
    url = f"http://127.0.0.1:{locked.server_port}/mcp"
    team.configure(
        {"s": {"url": url, "oauth": {"grant": "authorization_code", "share_sign_in": True}}}
    )
    ana = team.client(team.serve())
    for text in map(json.dumps, (ana.request("tools/list"), ana.call("echo"))):
        assert "needs a sign-in. The user can ask the operator of this gateway" in text
        assert "mantlet login" not in text


@pytest.mark.parametrize("state", ["sqlite", "postgres"])
def test_calls_at_once_count_across_replicas_until_one_is_killed(team, state, request):
    shared = {}
    if state == "postgres":
        shared["state"] = request.getfixturevalue("postgres").create_database()
    team.configure(limits={"concurrent_calls": 1, "identical_calls": 1000}, **shared)
    doomed, other = team.serve([sys.executable, "-c", SHORT_LEASES]), team.serve()
    here, there = team.client(doomed), team.client(other)

    def occupy():
        call = here.start("tools/call", {"name": "wait", "_meta": {"progressToken": "p"}})
        here.expect("notifications/progress")
        assert rule_of(there.call("echo")) == "limit.concurrency"
        return call

    for client in (here, there, here):
        assert not client.call("echo").get("isError")
    cancelled = occupy()
    assert not team.client(other, "ben").call("echo").get("isError")
    here.hang_up(cancelled)
    eventually(lambda: not there.call("echo").get("isError"))
    occupy()
    doomed.process.kill()
    eventually(lambda: not there.call("echo").get("isError"))
