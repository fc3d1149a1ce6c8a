import json
import os
import subprocess
from datetime import datetime

import pytest

from tests.support.clients import eventually
from tests.support.configs import scripted, write_config
from tests.support.processes import announced
from tests.support.programs import MANTLET

pytestmark = pytest.mark.slow

SERVERS = {"one": scripted("handshake")}


@pytest.mark.parametrize(
    "how",
    [{"telemetry": {"log_format": "json"}}, {"client": {"env": {"MANTLET_LOG_FORMAT": "json"}}}],
)
def test_json_lines_are_masked_and_escaped(gateway, how):
    secret = "ghp_" + "aB3dE6gH9" * 4
    client = gateway(SERVERS, **how)
    client.call(f"{secret} \x1b[2J\nnext")
    eventually(lambda: "schema.unknown_tool" in client.stderr)
    lines = [json.loads(line) for line in client.stderr.splitlines()]
    [line] = [it for it in lines if "schema.unknown_tool" in it["message"]]
    assert line.keys() == {"time", "level", "message"}
    assert line["level"] == "info"
    assert datetime.fromisoformat(line["time"]).tzinfo
    assert "next" in line["message"]
    assert line["message"].isprintable()
    assert secret not in client.stderr


def test_text_is_the_default(gateway):
    client = gateway(SERVERS)
    client.call("nothing")
    eventually(lambda: "mantlet: refused " in client.stderr)


def test_an_unknown_format_is_refused(tmp_path):
    env = {**os.environ, "MANTLET_LOG_FORMAT": "xml"}
    command = [*MANTLET, "run", "-c", write_config(tmp_path, SERVERS)]
    done = subprocess.run(command, input=b"", capture_output=True, env=env)
    assert done.returncode == 2
    assert b"MANTLET_LOG_FORMAT" in done.stderr
    assert b"Traceback" not in done.stderr


def test_serve_announces_itself_in_json_too(tmp_path):
    config = write_config(tmp_path, SERVERS, telemetry={"log_format": "json"})
    with announced([*MANTLET, "serve", "-c", config, "--port", "0"]) as server:
        messages = [json.loads(line)["message"] for line in server.stderr.splitlines()]
    assert f"Mantlet is serving {server.url}" in messages
