"""Say on one screen what each server has and lacks, and what to fix first.

examples:
  mantlet doctor                              your clients' configs, and those in this folder
  mantlet doctor --details                    every finding, each with its fix
  mantlet doctor --fix                        make the changes that are safe, and say which
  mantlet doctor -c mantlet.toml              also this config, whose servers it may start
  mantlet doctor --client-config .mcp.json    only this client's config
  mantlet doctor --json

It starts no server but those of -c FILE, calls no tool, and changes nothing without --fix. It exits
with 0 if nothing needs action, 1 if something does, and 2 for a mistake in what it was given.
"""

import argparse
import contextlib
import logging
import os
import re
import sys
from collections import Counter, defaultdict

from mantlet import cli
from mantlet.admin.doctor import repairs, summary
from mantlet.admin.doctor.examination import Examination
from mantlet.admin.doctor.findings import Diagnosis, Level, Subject, some_of
from mantlet.cli.common.lifecycle import run_to_end
from mantlet.cli.common.progress import ProgressLine
from mantlet.cli.common.styling import Part, Style, say, say_diff, say_json, say_wrapped, wrapped
from mantlet.model import Json
from mantlet.system.text import counted

Lines = list[tuple[Part, ...]]

_SCREEN, _SERVER_LINES, _NAME_WIDTH = 38, 16, 24
_JSON_FIELDS = ("level", "check", "message", "fix", "lines")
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
    parser.add_argument("--details", action="store_true", help="show every finding in full")
    parser.add_argument(
        "--fix",
        action="store_true",
        help="run `init` where it mends an entry, and add the missing guards and labels",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON array of findings")


def run(args: argparse.Namespace) -> int:
    examination, subjects = _examine(args)
    if args.fix:
        with contextlib.redirect_stdout(sys.stderr if args.json else sys.stdout):
            if _fix(examination, subjects):
                subjects = _examine(args)[1]
    counts = Counter(finding.level for subject in subjects for finding in subject.findings)
    if args.json:
        say_json([_row(subject, finding) for subject in subjects for finding in subject.findings])
        return 1 if counts["fix"] else 0
    in_full = args.details or args.all_tiers  # the short form leaves the tiers out
    (_show if in_full else _show_summary)(subjects)
    more = "" if in_full else " `mantlet doctor --details` shows all."
    if counts["fix"]:
        say(("red", f"To fix: {counts['fix']}."), f" Notes: {counts['note']}.{more}")
        if not args.fix:
            say("`mantlet doctor --fix` makes the changes that are safe.")
    else:
        say(("green", "Nothing needs action."), f" Notes: {counts['note']}.{more}")
    return 1 if counts["fix"] else 0


def _examine(args: argparse.Namespace) -> tuple[Examination, list[Subject]]:
    examination = Examination(args.config, args.client_config)

    async def work() -> list[Subject]:
        logging.getLogger("mantlet").setLevel(logging.CRITICAL)  # a failure becomes a finding
        with ProgressLine("Examining") as progress:

            def on_wait(waiting: list[str]) -> None:
                progress.doing = f"Trying {', '.join(waiting)}" if waiting else "Examining"

            return await examination.run(all_tiers=args.all_tiers, on_wait=on_wait)

    return examination, run_to_end(work)


def _fix(examination: Examination, subjects: list[Subject]) -> bool:
    """Returns whether anything may have changed."""
    runs = repairs.init_options(subjects, examination.client_files)
    edits = repairs.config_edits(examination.guarded)
    for edit in edits:
        edit.write()
        say(("green", "Changed "), ("bold", edit.file))
        say_diff(edit.diff)
    for options in runs:
        cli.main(["init", "--yes", *options])  # it shows its changes, and reports its own failure
    if not (edits or runs):
        say("Nothing can be fixed safely without you.")
    say()
    return bool(edits or runs)


def _row(subject: Subject, finding: Diagnosis) -> Json:
    fields = {name: getattr(finding, name) for name in _JSON_FIELDS}
    return {"file": subject.file, "server": subject.server, **fields}


def _show_summary(subjects: list[Subject]) -> None:
    """The servers always have their lines. The findings get the rest of the screen."""
    table = _server_lines(summary.servers(subjects))
    room = _SCREEN - len(table) - 5  # for the gaps and the closing lines
    shown: dict[Level, Lines] = {"fix": [], "note": []}
    left = summary.groups(subjects)
    while left and (len(lines := _group_lines(left[0])) <= room or not any(shown.values())):
        shown[left.pop(0).first.level] += lines
        room -= len(lines)
    if left:
        checks = some_of([group.first.check for group in left], 3)
        shown[left[0].first.level].append((("dim", f"Also: {checks}."),))
    for block in filter(None, (shown["fix"], table, shown["note"])):
        for line in (*block, ()):
            say(*line)


def _group_lines(group: summary.Group) -> Lines:
    first, places = group.first, group.places
    if group.is_alike or not places:
        message = f"{some_of(places, 4)}: {first.message}".removeprefix(": ")
    else:
        others = f" Likewise {some_of(places[1:], 4)}." if places[1:] else " There is more of this."
        message = f"{places[0]}: {first.message}{others}"
    lines, fix = first.lines, first.fix
    if len(lines) > 2:
        lines, fix = (), f"`--details` shows {counted(len(lines), 'line')} to add."
    return [
        *wrapped((_STYLES[first.level], f"{first.level:<6}"), "", _from_home(message)),
        *wrapped(" " * 6, "dim", _from_home(fix)),
        *((" " * 8, line) for line in lines),
    ]


def _from_home(text: str) -> str:
    """A path is never broken across lines, so it is kept short."""
    home = os.path.join(os.path.expanduser("~"), "")
    return text if home == os.sep else re.sub(rf"(?<!\S){re.escape(home)}", "~/", text)


def _server_lines(servers: list[tuple[str, str]]) -> Lines:
    width = min(max((len(name) for name, _ in servers), default=0), _NAME_WIDTH)
    lines = [
        line for name, has in servers for line in wrapped(("cyan", f"{name:{width}}  "), "", has)
    ]
    if len(lines) <= _SERVER_LINES:
        return lines
    alike = defaultdict(list)
    for name, has in servers:
        alike[has].append(name)
    lines = [
        line for has, names in alike.items() for line in wrapped("", "", f"{some_of(names)}: {has}")
    ]
    return lines if len(lines) <= _SERVER_LINES else [*lines[: _SERVER_LINES - 1], ("...",)]


def _show(subjects: list[Subject]) -> None:
    for file in dict.fromkeys(subject.file for subject in subjects):
        say(("bold", file or "This host and its sandbox tiers"))
        own = (subject for subject in subjects if subject.file == file)
        for subject in sorted(own, key=lambda subject: subject.server is not None):
            if subject.server is not None:
                say("  ", ("cyan", subject.server), f"  {subject.coverage or ''}".rstrip())
            for level in _STYLES:
                for finding in (finding for finding in subject.findings if finding.level == level):
                    _show_finding(finding)
        say()


def _show_finding(finding: Diagnosis) -> None:
    say_wrapped((_STYLES[finding.level], f"    {finding.level:<6}"), "", finding.message)
    say_wrapped(_INDENT, "dim", finding.fix)
    for line in finding.lines:
        say(_INDENT, "  ", line)
