"""Put Mantlet in front of the servers of {clients}: yours, and those of the project in this folder.
It shows a diff and asks.

examples:
  mantlet init
  mantlet init --dry-run
  mantlet init --client-config .cursor/mcp.json --yes
  mantlet init --undo
"""

import argparse
import os
import shutil
import sys
import sysconfig
import textwrap
from collections.abc import Mapping, Sequence

from mantlet.admin import clients
from mantlet.admin.clients import changes
from mantlet.admin.clients.changes import Change, EntryOutcome
from mantlet.admin.clients.locations import project_of
from mantlet.cli.common.styling import Style, agrees, can_ask, say, say_json, say_wrapped
from mantlet.known_clients import CLIENTS
from mantlet.model import Json, SetupError
from mantlet.system.text import counted

_DIFF_STYLES: dict[str, Style] = {"+": "green", "-": "red"}
_MAY_BE_SHARED = "Mantlet's path is this machine's. Do not commit it, if others use this file."
_FOR_ALL = "the audit log, tool pins and scanning, and data protection"


def configure(parser: argparse.ArgumentParser) -> None:
    *names, last = (client.name for client in CLIENTS if client.user_files or client.project_file)
    about, gap, examples = str(parser.description).partition("\n\n")
    about = about.format(clients=f"{', '.join(names)} and {last}")
    parser.description = textwrap.fill(about, 99) + gap + examples
    parser.add_argument("--client-config", metavar="FILE", help="this config alone, of any client")
    parser.add_argument("--dry-run", action="store_true", help="show the diff and change nothing")
    parser.add_argument("--undo", action="store_true", help="take Mantlet out again")
    parser.add_argument("--yes", action="store_true", help="do not ask")
    parser.add_argument("--json", action="store_true", help="list as JSON; writes only with --yes")


def run(args: argparse.Namespace) -> int:
    failures: dict[str, str] = {}
    planned = _plan(args, failures)
    pending = [change for change in planned if not change.is_empty]
    if not args.json:
        _show_changes(planned)
    for problem in failures.values():
        print(f"mantlet: {problem}", file=sys.stderr)

    asks = not args.json and can_ask()
    question = f"Change {counted(len(pending), 'file')}?"
    wants = bool(pending) and not args.dry_run
    agreed = wants and (args.yes or (asks and agrees(question)))
    written = [change for change in pending if agreed and _write(change, failures)]
    if args.json:
        say_json(_listing(planned, written, failures))
    elif planned or not failures:
        _conclude(planned, written, is_undo=args.undo)
    if wants and not (args.yes or asks):
        raise SetupError("there is no terminal to ask at. To make these changes, add --yes.")
    return 2 if failures else int(wants and not agreed)


def _plan(args: argparse.Namespace, failures: dict[str, str]) -> list[Change]:
    files = clients.find() if args.client_config is None else {args.client_config: None}
    executable = "" if args.undo else _executable()
    planned = []
    for file, client in files.items():
        try:
            config = clients.read(file, client)
            planned.append(
                changes.undo(config) if args.undo else changes.protect(config, executable)
            )
        except SetupError as error:
            failures[file] = str(error)
    return planned


def _write(change: Change, failures: dict[str, str]) -> bool:
    try:
        changes.apply(change)
    except SetupError as error:
        failures[change.config.file] = str(error)
        print(f"mantlet: {error}", file=sys.stderr)
        return False
    return True


def _executable() -> str:
    """A client started from the desktop has no shell's PATH. Links stay: they outlive upgrades."""
    folders = [sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)]
    if os.path.basename(sys.argv[0]).lower() in ("mantlet", "mantlet.exe"):
        folders.insert(0, os.path.dirname(os.path.abspath(sys.argv[0])))
    if (found := shutil.which("mantlet", path=os.pathsep.join(folders))) is None:
        raise SetupError("the mantlet command was not found. Install it, or put it on PATH.")
    if f"{os.sep}archive-v0{os.sep}" in found:
        print(
            "mantlet: this copy is in uv's cache, and your servers stop if that is cleared. "
            "Run `uv tool install mantlet`, and then `mantlet init` again.",
            file=sys.stderr,
        )
    return os.path.abspath(found)


def _show_changes(planned: Sequence[Change]) -> None:
    for change in planned:
        config = change.config
        say(("bold", config.client.name), f"  {config.file}")
        for outcome in change.outcomes:
            _show(outcome)
        if not change.outcomes:
            say("  no server is behind Mantlet" if change.is_undo else "  it has no servers")
        elif project_of(config.file) and not (change.is_empty or change.is_undo):
            say_wrapped("  ", "yellow", _MAY_BE_SHARED)
        say()


def _conclude(planned: Sequence[Change], written: Sequence[Change], *, is_undo: bool) -> None:
    if not planned:
        say("No client's config was found. Name one with --client-config FILE.")
        return
    if not is_undo:
        statuses = [outcome.status for change in planned for outcome in change.outcomes]
        if "protected" in statuses:
            say(f"Every protected server gets {_FOR_ALL}.")
        if unprotected := statuses.count("unprotected"):
            say(("yellow", f"Left unprotected: {counted(unprotected, 'server')}."))
    if written:
        say(("green", f"Changed {counted(len(written), 'file')}."), " Restart those clients.")
        if not is_undo:
            say("`mantlet doctor` says what is still open, and `mantlet init --undo` goes back.")
    elif all(change.is_empty for change in planned):
        say("Nothing to change.")
    else:
        say("Nothing was changed.")


def _listing(
    planned: Sequence[Change], written: Sequence[Change], failures: Mapping[str, str]
) -> Json:
    files = [
        {
            "client": change.config.client.name,
            "file": change.config.file,
            "written": any(change is saved for saved in written),
            "servers": [_listed(outcome) for outcome in change.outcomes],
        }
        for change in planned
    ]
    errors = [{"file": file, "error": error} for file, error in failures.items()]
    return {"version": 1, "files": files, "errors": errors}


def _show(outcome: EntryOutcome) -> None:
    entry, got = outcome.entry, outcome.protection
    name = f"{entry.name} in {entry.project}" if entry.is_under_project else entry.name
    has = [
        *([f"the {got.profile} profile"] if got.profile else []),
        *([f"held to {', '.join(got.roots)}"] if got.roots else []),
        *(["in a sandbox"] if got.sandbox else []),
        *(["Mantlet's path is brought up to date"] if outcome.status == "repaired" else []),
        *(["disabled in the client"] if entry.disabled else []),
    ]
    status: tuple[Style, str] = ("yellow" if outcome.reason else "green", outcome.status)
    say("  ", ("bold", name), ": ", status, "".join(f"; {part}" for part in has))
    for note in filter(None, (outcome.reason, *got.gaps)):
        say_wrapped("    ", "dim", note)
    for line in outcome.diff:
        say("    ", (_DIFF_STYLES.get(line[:1], ""), line))


def _listed(outcome: EntryOutcome) -> Json:
    return {
        "name": outcome.entry.name,
        "project": outcome.entry.project,
        "disabled": outcome.entry.disabled,
        "status": outcome.status,
        "reason": outcome.reason or None,
        "profile": outcome.protection.profile,
        "roots": outcome.protection.roots,
        "sandbox": outcome.protection.sandbox,
        "gaps": outcome.protection.gaps,
        "diff": outcome.diff,
    }
