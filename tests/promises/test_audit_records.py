"""The release and today's code write one log side by side, and each verifies all of it."""

import json
from pathlib import Path

import pytest

from tests.support.clients import HttpClient
from tests.support.configs import scripted, write_config
from tests.support.processes import announced

pytestmark = pytest.mark.slow


def test_sources_and_refusals_are_still_format_1(release, today, home):
    config = write_config(home, {"s": scripted("stateless")}, limits={"concurrent_calls": 5})
    with release.client(f"-c {config}") as old:
        assert not old.call("echo", n=1).get("isError")
        with announced([*today.command, "serve", "-c", config, "--port", "0"]) as server:
            new = HttpClient(server.url, "stateless")
            assert not new.call("echo", n=2).get("isError")
            for _ in range(11):
                assert new.exchange("POST", "{}", {"origin": "https://other.example.com"})[0] == 403
        assert not old.call("echo", n=3).get("isError")
    Path("audit.jsonl").write_text(export := today.run("audit export --after 0"))
    records = [json.loads(line) for line in export.splitlines()]
    assert {"refusal", "refusals_omitted"} <= {record["event"] for record in records}
    sources = [record.get("source") for record in records if record.get("method") == "tools/call"]
    assert sources == [None, "127.0.0.1", None]
    key = today.run("audit key").strip()
    for version in (release, today):
        assert version.json(f"audit verify --json --file audit.jsonl --key {key}")["intact"]
