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

from mantlet.admin import clients
from mantlet.admin.clients import changes
from mantlet.admin.clients.changes import Change
from mantlet.cli.common.styling import agrees, can_ask, say_json
from mantlet.cli.init import report
from mantlet.known_clients import CLIENTS
from mantlet.model import SetupError
from mantlet.system.text import counted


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
        report.show(planned)
    for problem in failures.values():
        print(f"mantlet: {problem}", file=sys.stderr)

    asks = not args.json and can_ask()
    question = f"Change {counted(len(pending), 'file')}?"
    wants = bool(pending) and not args.dry_run
    agreed = wants and (args.yes or (asks and agrees(question)))
    written = [change for change in pending if agreed and _write(change, failures)]
    if args.json:
        say_json(report.listing(planned, written, failures))
    elif planned or not failures:
        report.conclude(planned, written, is_undo=args.undo)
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
