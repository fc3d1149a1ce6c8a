"""Mantlet as it is measured, and the checks that a measurement was of real work."""

import json
import subprocess
import time

from joserfc import jwt
from joserfc.jwk import KeySet, RSAKey
from servers.documents import STRUCTURED, document

from harness.clients import WrongAnswer
from harness.programs import ECHO, MANTLET

LIMITS = "limits = { calls_per_minute = 10_000_000 }"
POLICY = """
permit (principal, action == Action::"call", resource in Server::"echo");
permit (principal in Team::"sales", action == Action::"call", resource == Tool::"db/query");
permit (principal in Team::"support", action == Action::"call", resource in Server::"tickets");
forbid (principal in Team::"guests", action == Action::"call", resource);
forbid (principal, action == Action::"call", resource == Tool::"echo/delete");
"""
ISSUER, AUDIENCE = "https://issuer.example", "https://mcp.example/mcp"


def write_config(folder, policy=None, servers=None):
    """Nothing is switched off: limits are raised but still counted, and the rest is the default."""
    folder.mkdir()
    lines = ['state = "state"', LIMITS]
    if policy:
        (folder / "policy.cedar").write_text(policy)
        lines.append('policy = "policy.cedar"')
    for name, command in (servers or {"echo": ECHO}).items():
        lines += [f"[servers.{name}]", f"command = {json.dumps(command)}"]
    config = folder / "mantlet.toml"
    config.write_text("\n".join(lines))
    return config


def add_auth(config):
    """Make the config ask for tokens. Returns a function from a subject to its header."""
    key = RSAKey.generate_key(2048, auto_kid=True)
    config.with_name("keys.json").write_text(json.dumps(KeySet([key]).as_dict(private=False)))
    table = f'[auth]\nissuer = "{ISSUER}"\naudience = "{AUDIENCE}"\njwks_file = "keys.json"'
    config.write_text(f"{config.read_text()}\n{table}\n")

    def header(subject):
        claims = {"iss": ISSUER, "aud": AUDIENCE, "sub": subject, "exp": int(time.time()) + 3600}
        claims |= {"groups": ["sales"], "scope": "docs:read docs:write"}
        token = jwt.encode({"alg": "RS256", "kid": key.kid}, claims, key)
        return {"Authorization": f"Bearer {token}"}

    return header


def running(config):
    return [*MANTLET, "run", "-c", config]


def serving(config):
    return [*MANTLET, "serve", "-c", config, "--port", "{port}"]


def message(number):
    return f"Message {number}: {'the quick brown fox ' * (1 + number % 5)}"


def echoing(client, tool="echo", text=message):
    def echo(number):
        if (answer := client.call(tool, text=(sent := text(number)))) != sent:
            raise WrongAnswer(f"sent {sent!r}, got {answer!r}")

    return echo


def reading(client, kind, size, *, is_scanned=True, tool="document"):
    whole = document(kind, size)
    addresses = whole.count("@")

    def read(turn):
        arguments = {"kind": kind, "size": size, "turn": turn}
        result = client.request("tools/call", name=tool, arguments=arguments)
        text = result["content"][0]["text"]
        if kind == STRUCTURED:
            text = "".join(it.get("contact", "") for it in result["structuredContent"]["rows"])
        if addresses:
            is_right = text.count("<REDACTED_EMAIL_" if is_scanned else "@") == addresses
        else:
            is_right = text.startswith(whole)
        if not is_right:
            raise WrongAnswer(f"{kind} came back as {text[:200]}")

    return read


def check_one_server_took_all(name, client, calls):
    """No cache answered for the server, and it was not started again on the way."""
    counts = json.loads(client.call("counts"))
    if counts["tools/call"] != calls + 1:
        raise WrongAnswer(f"{name} sent {calls} calls, but its server counted {counts}")


def check_audited(config, calls):
    def audit(command):
        return subprocess.check_output([*MANTLET, "audit", command, "-c", config])

    audit("verify")
    if (records := len(audit("export").splitlines())) < 2 * calls:
        raise WrongAnswer(f"{calls} calls left only {records} audit records")
