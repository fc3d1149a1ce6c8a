"""Say what is and is not protected, each with its fix.

examples:
  mantlet doctor                              your clients' configs, and those in this folder
  mantlet doctor -c mantlet.toml              also this config, whose servers it may start
  mantlet doctor --client-config .mcp.json    only this client's config
  mantlet doctor --json

It starts no server but those of -c FILE, calls no tool, and changes no config or state. It exits
with 0 if nothing needs action, 1 if something does, and 2 for a mistake in what it was given.
"""

import argparse
import logging
from collections import Counter

from msgspec.structs import asdict

from mantlet.admin.doctor.examination import Examination
from mantlet.admin.doctor.findings import Diagnosis, Level, Subject
from mantlet.cli.common.lifecycle import run_to_end
from mantlet.cli.common.progress import ProgressLine
from mantlet.cli.common.styling import Style, say, say_json, say_wrapped

_STYLES: dict[Level, Style] = {"fix": "red", "note": "yellow", "ok": "green"}
_INDENT = " " * 10


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-c", "--config", metavar="FILE", help="also examine this Mantlet config")
    parser.add_argument(
        "--client-config",
        metavar="FILE",
        action="append",
        default=[],
        help="examine this client's config, and look for no others; may be repeated",
    )
    parser.add_argument(
        "--all-tiers",
        action="store_true",
        help="also try the sandbox tiers that must first be built into the cache; takes minutes",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON array of findings")


def run(args: argparse.Namespace) -> int:
    examination = Examination(args.config, args.client_config)

    async def work() -> list[Subject]:
        logging.getLogger("mantlet").setLevel(logging.CRITICAL)  # a failure becomes a finding
        with ProgressLine("Examining") as progress:

            def on_wait(waiting: list[str]) -> None:
                progress.doing = f"Trying {', '.join(waiting)}" if waiting else "Examining"

            return await examination.run(all_tiers=args.all_tiers, on_wait=on_wait)

    subjects = run_to_end(work)
    counts = Counter(finding.level for subject in subjects for finding in subject.findings)
    if args.json:
        rows = [
            {"file": s.file, "server": s.server, **asdict(finding)}
            for s in subjects
            for finding in s.findings
        ]
        say_json(rows)
    else:
        _show(subjects)
        if counts["fix"]:
            say(("red", f"To fix: {counts['fix']}."), f" Notes: {counts['note']}.")
        else:
            say(("green", "Nothing needs action."), f" Notes: {counts['note']}.")
    return 1 if counts["fix"] else 0


def _show(subjects: list[Subject]) -> None:
    for file in dict.fromkeys(subject.file for subject in subjects):
        say(("bold", file or "This host and its sandbox tiers"))
        own = (subject for subject in subjects if subject.file == file)
        for subject in sorted(own, key=lambda subject: subject.server is not None):
            if subject.server is not None:
                say("  ", ("cyan", subject.server))
            for level in _STYLES:
                for finding in (finding for finding in subject.findings if finding.level == level):
                    _show_finding(finding)
        say()


def _show_finding(finding: Diagnosis) -> None:
    say_wrapped((_STYLES[finding.level], f"    {finding.level:<6}"), "", finding.message)
    say_wrapped(_INDENT, "dim", finding.fix)
    for line in finding.lines:
        say(_INDENT, "  ", line)
