"""Real clients, a real nginx with the manual's example, and a real PostgreSQL."""

from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from tests.replicas.rolling import CLIENTS, roll
from tests.support.clients import PREFIX, STATELESS, eventually
from tests.support.configs import journal, scripted, write_config
from tests.support.deployment import deployed

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]


def test_no_call_fails_through_a_refresh_a_reload_and_a_rolling_restart(
    tmp_path, postgres, monkeypatch
):
    assert set(roll(tmp_path, postgres.create_database(), monkeypatch, restarts=1)) == set(CLIENTS)


def test_a_call_whose_replica_crashes_is_not_run_again(tmp_path, postgres, monkeypatch):
    servers = {"one": scripted("stateless", "--journal", tmp_path / "journal")}
    config = write_config(tmp_path, servers, state=postgres.create_database())
    meta = {PREFIX + "protocolVersion": STATELESS, PREFIX + "clientCapabilities": {}}

    def call(tool, **arguments):
        params = {"name": tool, "arguments": arguments, "_meta": meta}
        message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        headers = {"MCP-Protocol-Version": STATELESS, "Mcp-Method": "tools/call", "Mcp-Name": tool}
        headers["Accept"] = "application/json"  # or a slow call would become a stream
        return http.post(deployment.url, json=message, headers=headers).status_code

    with (
        deployed(tmp_path, config, monkeypatch) as deployment,
        httpx2.Client(verify=deployment.trust, trust_env=False, timeout=120) as http,
        ThreadPoolExecutor(1) as pool,
    ):
        first, second = deployment.ports
        deployment.start(first)
        running = pool.submit(call, "work", steps=1, pause=120)
        eventually(lambda: journal(tmp_path / "journal"))
        deployment.start(second)
        deployment.replicas[first].process.kill()
        assert running.result() == 502
        assert [call("echo") for _ in range(4)] == [200] * 4
        names = [request["params"]["name"] for request in journal(tmp_path / "journal")]
        assert names == ["work", *["echo"] * 4]
        assert http.get(deployment.url.replace("/mcp", "/metrics")).status_code == 404
