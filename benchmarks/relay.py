"""The time of one echo call over stdio: direct, through Mantlet and through FastMCP's proxy."""

import argparse
import contextlib
import json
import subprocess
import tempfile
from pathlib import Path

from harness.clients import HANDSHAKE, STATELESS, StdioClient, WrongAnswer
from harness.programs import ECHO, MANTLET, SERVERS, peer, version
from harness.timing import interleave, latency_table, machine, percentile

WARM_UP = 100
LIMITS = "limits = { calls_per_minute = 1_000_000, identical_calls = 1_000_000 }"
POLICY = """
permit (principal, action == Action::"call", resource in Server::"echo");
permit (principal in Team::"sales", action == Action::"call", resource == Tool::"db/query");
permit (principal in Team::"support", action == Action::"call", resource in Server::"tickets");
forbid (principal in Team::"guests", action == Action::"call", resource);
forbid (principal, action == Action::"call", resource == Tool::"echo/delete");
"""


def write_config(folder, policy=None):
    """Nothing is switched off: limits are raised but still counted, and the rest is the default."""
    folder.mkdir()
    lines = ['state = "state"', LIMITS, "[servers.echo]", f"command = {json.dumps(ECHO)}"]
    if policy:
        (folder / "policy.cedar").write_text(policy)
        lines.insert(0, 'policy = "policy.cedar"')
    config = folder / "mantlet.toml"
    config.write_text("\n".join(lines))
    return config


def echoing(client):
    def echo(number):
        text = f"Message {number}: {'the quick brown fox ' * (1 + number % 5)}"
        if (answer := client.call("echo", text=text)) != text:
            raise WrongAnswer(f"sent {text!r}, got {answer!r}")

    return echo


def check_one_server_took_all(name, client, calls):
    """No cache answered for the server, and it was not started again on the way."""
    counts = json.loads(client.call("counts"))
    if counts["tools/call"] != calls + 1:
        raise WrongAnswer(f"{name} sent {calls} calls, but its server counted {counts}")


def check_audited(config, calls):
    def audit(command):
        return subprocess.check_output([*MANTLET, "audit", command, "-c", config])

    audit("verify")
    if (records := len(audit("export").splitlines())) < calls:
        raise WrongAnswer(f"{calls} calls left only {records} audit records")


def measure(revision, rounds, calls, folder):
    configs = {
        "Mantlet": write_config(folder / "plain"),
        "Mantlet, 5 Cedar rules": write_config(folder / "policy", POLICY),
    }
    proxy = [peer("fastmcp"), SERVERS / "fastmcp_proxy.py"]
    peers = {f"FastMCP, {how}": [*proxy, how, revision, *ECHO] for how in ("default", "connected")}
    ours = {name: [*MANTLET, "run", "-c", config] for name, config in configs.items()}
    total = WARM_UP + rounds * calls

    with contextlib.ExitStack() as stack:
        clients = {
            name: stack.enter_context(StdioClient(argv, revision))
            for name, argv in {"Direct": ECHO, **ours, **peers}.items()
        }
        contenders = {name: echoing(client) for name, client in clients.items()}
        samples = interleave(contenders, rounds=rounds, calls=calls, warm_up=WARM_UP)
        for name, client in clients.items():
            check_one_server_took_all(name, client, total)
    for config in configs.values():
        check_audited(config, total)

    fastest_peer = min(peers, key=lambda name: percentile(samples[name], 50))
    return latency_table(samples, baseline=fastest_peer)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--calls", type=int, default=100, help="for each path in each round")
    parser.add_argument("--revision", choices=[HANDSHAKE, STATELESS], help="default: both")
    options = parser.parse_args()
    if min(options.rounds, options.calls) < 1:
        parser.error("--rounds and --calls must be at least 1")

    print(f"{machine()}; FastMCP {version('fastmcp')}")
    for revision in [options.revision] if options.revision else [HANDSHAKE, STATELESS]:
        with tempfile.TemporaryDirectory() as folder:
            result = measure(revision, options.rounds, options.calls, Path(folder))
        print(
            f"\nRevision {revision}, {options.rounds} rounds of {options.calls} calls\n\n{result}"
        )


if __name__ == "__main__":
    main()
