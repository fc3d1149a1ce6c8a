"""From the release to today's code on PostgreSQL, one replica at a time, behind nginx."""

import contextlib
import itertools
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from tests.support.clients import PREFIX, STATELESS, eventually
from tests.support.configs import journal, scripted, write_config
from tests.support.deployment import deployed
from tests.support.tokens import Issuer

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]

META = {PREFIX + "protocolVersion": STATELESS, PREFIX + "clientCapabilities": {}}
HEADERS = {"MCP-Protocol-Version": STATELESS, "Mcp-Method": "tools/call", "Mcp-Name": "echo"}


@contextlib.contextmanager
def calling(deployment, issuer, answered):
    """Numbered calls. The release may cut one off as it closes its port, before it has run."""
    numbers, done = itertools.count(), threading.Event()

    def keep_calling(subject):
        headers = HEADERS | issuer.headers(subject)
        with httpx2.Client(verify=deployment.trust, trust_env=False, timeout=30) as http:
            while not done.wait(0.02):
                params = {"name": "echo", "arguments": {"n": next(numbers)}, "_meta": META}
                message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
                response = http.post(deployment.url, json=message, headers=headers)
                if response.status_code != 502:
                    answered.append(response.json()["result"]["structuredContent"]["n"])

    def goes_on():
        wanted = len(answered) + 20
        eventually(lambda: len(answered) >= wanted or any(one.done() for one in running))

    with ThreadPoolExecutor(2) as pool:
        running = [pool.submit(keep_calling, subject) for subject in ("sales-user", "hr-user")]
        try:
            yield goes_on
        finally:
            done.set()
    for thread in running:
        thread.result()


def test_an_upgrade_under_traffic_loses_no_record(release, today, postgres, tmp_path, monkeypatch):
    issuer, answered = Issuer(tmp_path), []
    config = write_config(
        tmp_path,
        {"one": scripted("stateless", "--journal", tmp_path / "journal")},
        state=postgres.create_database(),
        auth=issuer.settings,
        policy="permit (principal, action, resource);",
        limits={"calls_per_minute": 100_000},
    )
    with deployed(tmp_path, config, monkeypatch) as deployment:
        for port in deployment.ports:
            deployment.start(port, release.command, release.env)
        with calling(deployment, issuer, answered) as goes_on:
            goes_on()
            before = release.run(f"audit export -c {config}").splitlines()
            for port in deployment.ports:
                deployment.stop(port)
                deployment.start(port, today.command, today.env)
                served = {other: deployment.served_by(other, [200]) for other in deployment.ports}
                goes_on()
                assert all(deployment.served_by(other, [200]) > n for other, n in served.items())

    today.run(f"audit verify -c {config}")
    after = today.run(f"audit export -c {config}").splitlines()
    assert before
    assert set(before) <= set(after)
    records = [json.loads(line) for line in after]
    calls = [one for one in records if (one["event"], one.get("tool")) == ("decision", "echo")]
    ran = [request["params"]["arguments"]["n"] for request in journal(tmp_path / "journal")]
    assert sorted(answered) == sorted(ran) == sorted(call["arguments"]["n"] for call in calls)
    assert {call["id"] for call in calls} <= {r["id"] for r in records if r["event"] == "result"}
    assert len({call["chain"] for call in calls}) == 4
