"""Watch Mantlet judge real calls: ordinary ones, and those of a model that has been led astray.

It runs a gateway with a config, a policy and an audit log in a temporary folder. It needs no
network, and touches none of your own configs or state. It exits with 1 if a call did not turn out
as it should.

examples:
  mantlet demo
  mantlet demo --keep tour     then: mantlet console -c tour/mantlet.toml
"""

import argparse
import json
import logging
import os
import shlex
from pathlib import Path

from mantlet import config
from mantlet.admin.demo import tour
from mantlet.admin.demo.folder import CONFIG, empty_folder, furnish
from mantlet.admin.demo.scenes import AGENT, Step, Verdict, scenes
from mantlet.audit.verify import Tampered
from mantlet.cli.common.lifecycle import run_to_end
from mantlet.cli.common.styling import Style, say, say_wrapped
from mantlet.gateway import setup
from mantlet.hooks.judge import open_hooks
from mantlet.sandbox.probing import Probe

_STYLES: dict[Verdict, Style] = {
    "allowed": "green",
    "refused": "red",
    "held": "yellow",
    "tokenized": "cyan",
    "contained": "cyan",
    "failed": "red",
}
_INDENT = " " * 13
_FOLDER = "$DEMO"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--keep", metavar="DIR", help="work in this new folder, and leave the config and log there"
    )


def run(args: argparse.Namespace) -> int:
    async def work() -> int:
        logging.getLogger("mantlet").setLevel(logging.ERROR)  # each refusal is shown anyway
        with empty_folder(args.keep) as folder:
            return await _show(folder)

    mistakes = run_to_end(work)
    say()
    if args.keep is not None:
        file = shlex.quote(os.path.join(os.path.expanduser(args.keep), CONFIG))
        say("Look at these calls:  ", ("bold", f"mantlet console -c {file}"))
    if mistakes:
        say(("red", f"Steps that did not turn out as they should: {mistakes}."))
        return 1
    say("Protect your own servers:  ", ("bold", "mantlet init"))
    return 0


async def _show(folder: Path) -> int:
    """Returns how many steps went wrong."""
    team = ", ".join(tour.CALLER.teams)
    say(("bold", f"An agent of the {team} team calls its tools, through a real Mantlet gateway."))
    say(("dim", f"{_FOLDER} is {folder}"))
    tried = await tour.find_sandbox()
    tier = tried[-1].tier if tried[-1].status == "starts" else None
    furnish(folder, tier)
    loaded = config.load(folder / CONFIG)
    mistakes = 0
    async with setup.running(loaded, one_client=True) as running, open_hooks(loaded) as hooks:
        for number, scene in enumerate(scenes(folder), 1):
            say()
            say(("bold", f"{number}. {scene.title}"))
            if scene.needs_sandbox and tier is None:
                _show_no_sandbox(tried)
                continue
            for step in scene.steps:
                if step.tool.startswith(AGENT):
                    outcome = await tour.take_at_hook(step, hooks, folder)
                else:
                    outcome = await tour.take(step, running, folder)
                _show_step(step, outcome, folder)
                mistakes += not outcome.is_right
    say()
    try:
        records, signed = await tour.verified_records(loaded)
    except Tampered as fault:
        say(("red", f"The audit log does not verify: {fault}."))
        return mistakes + 1
    if not records or signed < records:
        say(("red", f"Only {signed} of the audit log's {records} records are signed."))
        return mistakes + 1
    say(("green", "The audit log verifies: "), f"{records} records, hash-chained and signed.")
    return mistakes


def _show_step(step: Step, outcome: tour.StepOutcome, folder: Path) -> None:
    arguments = json.dumps(list(step.arguments.values()), ensure_ascii=False)[1:-1]
    call = f"{step.tool.partition('__')[2]}({arguments})"
    call, answer, why = (
        text.replace(str(folder), _FOLDER) for text in (call, outcome.answer, outcome.why)
    )
    say("   ", (_STYLES[outcome.verdict], f"{outcome.verdict:<10}"), call)
    if outcome.verdict == "allowed":
        say_wrapped(_INDENT, "dim", answer)
    else:
        say_wrapped(_INDENT, "", answer[:1].upper() + answer[1:])
        say_wrapped(_INDENT, "dim", why and f"why: {why}")
    if not outcome.is_right:
        say_wrapped(_INDENT, "red", f"WRONG: it should be {step.verdict}, with {step.shows}")


def _show_no_sandbox(tried: list[Probe]) -> None:
    say(
        "   ",
        ("yellow", f"{'skipped':<10}"),
        "No sandbox started, and code never runs without one.",
    )
    for probe in tried:
        say_wrapped(_INDENT, "dim", f"{probe.tier}: {probe.detail}")
    say_wrapped(
        _INDENT, "", "Mend one of those. `mantlet doctor --all-tiers` builds and tries all."
    )
