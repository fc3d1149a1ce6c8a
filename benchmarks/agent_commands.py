"""How often hooks, or the command guard, stop ordinary commands. They are judged and never run.

Each line of the file is a JSON object with one conversation's `commands` and its `cwd`.
"""

import argparse
import asyncio
import json
import os
import re
import tempfile
from collections import Counter
from pathlib import Path

from harness.timing import table

from mantlet.config.hooks import load_for_hooks
from mantlet.guards.command.settings import CommandArgument
from mantlet.guards.contract import ServerScope
from mantlet.guards.totals import gathering_writes
from mantlet.hooks.judge import Hooks, open_hooks
from mantlet.model import Refused

AT_MOST = {"denied": 1 / 1000, "asked": 1 / 100}


async def verdict(hooks: Hooks, event: dict[str, object]) -> tuple[str, str]:
    """A call that is not denied is given a result, so that its labels count."""
    answer = await hooks.answer("claude-code", _sent("PreToolUse", event))
    said = json.loads(answer)["hookSpecificOutput"] if answer else {}
    outcome = {"deny": "denied", "ask": "asked"}.get(said.get("permissionDecision"), "passed")
    if outcome != "denied":
        await hooks.answer("claude-code", _sent("PostToolUse", event))
    return outcome, re.sub(r" If nobody.*", "", said.get("permissionDecisionReason", ""))


def _sent(name: str, event: dict[str, object]) -> bytes:
    return json.dumps({"hook_event_name": name, "tool_name": "Bash", **event}).encode()


async def measure(file: Path, *, verbose: bool) -> Counter[str]:
    outcomes: Counter[str] = Counter()
    async with open_hooks(load_for_hooks(None)) as hooks:
        for number, line in enumerate(file.read_text().splitlines()):
            conversation = json.loads(line)
            for call, command in enumerate(conversation["commands"]):
                about = {"session_id": str(number), "tool_use_id": f"call-{call}"}
                event = {**about, "cwd": conversation["cwd"], "tool_input": {"command": command}}
                outcome, reason = await verdict(hooks, event)
                outcomes[outcome] += 1
                if verbose and reason:
                    print(f"{command[:200]!r}\n    {reason}")
    return outcomes


def measure_guard(file: Path, *, verbose: bool) -> Counter[str]:
    outcomes: Counter[str] = Counter()
    for conversation in map(json.loads, file.read_text().splitlines()):
        check = CommandArgument().checker(ServerScope(cwd=conversation["cwd"]))
        for command in conversation["commands"]:
            try:
                with gathering_writes() as noted:
                    check(command, {})
                outcome = "asked" if noted.holds else "passed"
            except Refused:
                outcome = "denied"
            outcomes[outcome] += 1
            if verbose and outcome != "passed":
                print(f"{outcome}: {command[:200]!r}")
    return outcomes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="the commands, as JSON Lines")
    parser.add_argument("-v", "--verbose", action="store_true", help="show each that is stopped")
    parser.add_argument("--guard", action="store_true", help="ask the command guard, not hooks")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(HOME=home, XDG_CONFIG_HOME=home, MANTLET_STATE=f"{home}/state")
        if args.guard:
            outcomes = measure_guard(args.file, verbose=args.verbose)
        else:
            outcomes = asyncio.run(measure(args.file, verbose=args.verbose))
    total = outcomes.total()
    rows = [
        [
            outcome,
            f"{outcomes[outcome]} of {total}",
            f"{outcomes[outcome] / total:.2%}",
            f"{most:.1%}",
        ]
        for outcome, most in AT_MOST.items()
    ]
    print(table([["Outcome", "Commands", "Share", "At most"], *rows]))
    return any(outcomes[outcome] > most * total for outcome, most in AT_MOST.items())


if __name__ == "__main__":
    raise SystemExit(main())
