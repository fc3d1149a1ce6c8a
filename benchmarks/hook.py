"""The time of one hook, as a ratio to that of starting Python. The helper is already running."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness.timing import interleave, latency_table, machine

MANTLET = str(Path(sys.executable).with_name("mantlet"))
BASELINE = "python -c pass"
COMMAND = {"tool_name": "Bash", "tool_input": {"command": "git status --short && ls src"}}
READ = {"tool_name": "Read", "tool_input": {"file_path": "README.md"}}
OUTPUT = {"stdout": " M src/shop/orders.py\n" * 100, "stderr": ""}


def contenders(home):
    """Each is started by a shell, as a client starts a hook, with the command that init wrote."""
    env = {"HOME": str(home), "PATH": os.defpath, "MANTLET_STATE": str(home / "state")}
    project = home / "project"
    for folder in (project, home / ".claude"):
        folder.mkdir()
    (project / "README.md").touch()

    def run(command, event=b""):
        argv = ["/bin/sh", "-c", command]
        done = subprocess.run(argv, input=event, env=env, cwd=project, capture_output=True)
        if done.returncode or (event and done.stdout):
            raise SystemExit(f"{command} did not pass: {done.stdout or done.stderr}")

    run(f"'{MANTLET}' init --yes")
    [group] = json.loads((home / ".claude/settings.json").read_text())["hooks"]["PreToolUse"]

    def hook(name, call, **more):
        def contender(number):
            event = {"session_id": "bench", "cwd": str(project), "hook_event_name": name}
            event |= {"tool_use_id": f"call-{number}", **call, **more}
            run(group["hooks"][0]["command"], json.dumps(event).encode())

        return contender

    return {
        BASELINE: lambda _: run(f"'{sys.executable}' -c pass"),
        "Before a command": hook("PreToolUse", COMMAND),
        "Before a read": hook("PreToolUse", READ),
        "After a command, 2 kB": hook("PostToolUse", COMMAND, tool_response=OUTPUT),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=200)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:  # the helper ends too
        timed = contenders(Path(folder))
        start = time.perf_counter()
        timed["Before a read"](-1)
        first = time.perf_counter() - start
        samples = interleave(timed, rounds=rounds, calls=1, warm_up=5)
    print(f"{machine()}\n\nMilliseconds (ratio)\n\n{latency_table(samples, BASELINE)}")
    print(f"\nThe first hook, which starts the helper: {first * 1000:.0f} ms")


if __name__ == "__main__":
    main()
