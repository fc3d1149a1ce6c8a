"""Config files for tests, and the audit log that a gateway leaves."""

import json
import subprocess
import sys

from tests.support.programs import MANTLET, ROOT

_BOOKKEEPING = ("checkpoint",)
SCRIPTED = ROOT / "tests" / "servers" / "scripted.py"


def scripted(generation, *options, **settings):
    """The settings of a `tests/servers/scripted.py` server."""
    command = [sys.executable, "-S", SCRIPTED, generation, *options]
    return {"command": [str(word) for word in command], **settings}


def write_config(folder, servers, *, policy=None, **settings):
    """Write `mantlet.toml` in `folder`, and beside it `policy`, which is Cedar text."""
    if policy is not None:
        (folder / "policy.cedar").write_text(policy)
        settings["policy"] = "policy.cedar"
    path = folder / "mantlet.toml"
    # A test that leaves a call hanging must not wait out the usual drain.
    http = {"drain_seconds": 3, **settings.pop("http", {})}
    tables = {**settings, "servers": servers, "http": http}
    path.write_text("".join(f"{key} = {_toml(value)}\n" for key, value in tables.items()))
    return path


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(k)} = {_toml(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False, default=str)


def audit_records(config=None):
    command = [*MANTLET, "audit", "export", *(["-c", config] if config else [])]
    lines = subprocess.run(command, capture_output=True, check=True).stdout.splitlines()
    records = map(json.loads, lines)
    return [record for record in records if record["event"] not in _BOOKKEEPING]


def journal(path, method="tools/call"):
    """The requests that a scripted server has received."""
    lines = path.read_text().split("\n")[:-1] if path.exists() else []  # whole lines only
    return [message for message in map(json.loads, lines) if message.get("method") == method]
