"""Put Mantlet in front of the servers of {clients}: yours, and those of the project in this folder.
Install the hooks that guard a coding agent's own tools too, and write the one config that they all
follow. Entries of an earlier version are upgraded. It shows a diff and asks.

examples:
  mantlet init
  mantlet init --dry-run
  mantlet init --client-config .cursor/mcp.json --yes
  mantlet init --no-hooks
  mantlet init --undo
"""

import argparse
import os
import shutil
import sys
import sysconfig
import textwrap
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial

from msgspec.structs import asdict

from mantlet.admin import clients
from mantlet.admin.clients import changes, hooks, user_config
from mantlet.admin.clients.changes import Change, EntryOutcome
from mantlet.admin.clients.coverage import Coverage
from mantlet.admin.clients.locations import find_hook_files, project_of
from mantlet.admin.clients.masking import shown_argument
from mantlet.admin.clients.reading import read_settings
from mantlet.cli.common.styling import Style, agrees, can_ask, say, say_json, say_wrapped
from mantlet.config.hooks import user_config as user_config_file
from mantlet.known_clients import CLIENTS, KnownClient
from mantlet.model import Json, SetupError
from mantlet.system.text import counted

_DIFF_STYLES: dict[str, Style] = {"+": "green", "-": "red"}
_MAY_BE_SHARED = "Mantlet's path is this machine's. Do not commit it, if others use this file."
_MOVED = "A server finds it only if its client passes XDG_CONFIG_HOME on, which not all do."
_FOR_ALL = "the audit log, tool pins and scanning, and data protection"
_GUESSES = "What Mantlet guesses, it works out from a server's tools when that server first starts."


def configure(parser: argparse.ArgumentParser) -> None:
    *names, last = (client.name for client in CLIENTS if client.user_files)
    about, gap, examples = str(parser.description).partition("\n\n")
    about = about.format(clients=f"{', '.join(names)} and {last}")
    parser.description = textwrap.fill(about, 99) + gap + examples
    parser.add_argument("--client-config", metavar="FILE", help="this config alone, of any client")
    parser.add_argument("--dry-run", action="store_true", help="show the diff and change nothing")
    parser.add_argument("--no-hooks", action="store_true", help="leave clients' hooks as they are")
    parser.add_argument("--undo", action="store_true", help="take Mantlet out again")
    parser.add_argument("--yes", action="store_true", help="do not ask")
    parser.add_argument("--json", action="store_true", help="list as JSON; writes only with --yes")


def run(args: argparse.Namespace) -> int:
    failures: dict[str, str] = {}
    planned = _plan(args, failures)
    pending = [change for change in planned if not change.is_empty]
    edits_config = _edits_config(args, planned)
    if not args.json:
        _show_changes(planned)
        if edits_config:
            _show_config(is_undo=args.undo)
    for problem in failures.values():
        print(f"mantlet: {problem}", file=sys.stderr)

    asks = not args.json and can_ask()
    count = len(pending) + edits_config
    wants = count > 0 and not args.dry_run
    agreed = wants and (args.yes or (asks and agrees(f"Change {counted(count, 'file')}?")))
    written = [
        change
        for change in pending
        if agreed and _write(change.config.file, partial(changes.apply, change), failures)
    ]
    edit = user_config.remove if args.undo else user_config.create
    edited = agreed and edits_config and _write(user_config_file(), edit, failures)
    if args.json:
        own = {"file": user_config_file(), "written": edited}
        say_json(_listing(planned, written, failures) | {"config": own})
    elif planned or not failures:
        _conclude(planned, written, (len(written) + edited, count), is_undo=args.undo)
    if wants and not (args.yes or asks):
        raise SetupError("there is no terminal to ask at. To make these changes, add --yes.")
    return 2 if failures else int(wants and not agreed)


def _plan(args: argparse.Namespace, failures: dict[str, str]) -> list[Change]:
    files, hook_files = _files(args.client_config)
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
    if args.no_hooks:
        return planned
    if hook_files and sys.platform == "win32" and not args.undo:
        print(f"mantlet: {hooks.NOT_ON_WINDOWS}", file=sys.stderr)
        return planned
    by_file = {os.path.realpath(change.config.file): change for change in planned}
    for file, client in hook_files.items():
        if os.path.realpath(file) in map(os.path.realpath, failures):
            continue
        try:
            change = by_file.get(real := os.path.realpath(file)) or changes.of_settings(
                read_settings(file, client), is_undo=args.undo
            )
            change = changes.with_hooks(change, executable)
            if change.hooks:
                by_file[real] = change
        except SetupError as error:
            failures[file] = str(error)
    return list(by_file.values())


def _files(named: str | None) -> tuple[Mapping[str, KnownClient | None], dict[str, KnownClient]]:
    """The files with servers, and those for hooks. One file may be both."""
    if named is None:
        return clients.find(), find_hook_files()
    hook_files = find_hook_files([named])
    if any(client.has_own_hook_file for client in hook_files.values()):
        return {}, hook_files
    return {named: next(iter(hook_files.values()), None)}, hook_files


def _edits_config(args: argparse.Namespace, planned: Sequence[Change]) -> bool:
    """Whether the user's config is to be made or, by `--undo`, taken away as it was made."""
    if not args.undo:
        is_read = any(
            change.hooks or any(outcome.coverage for outcome in change.outcomes)
            for change in planned
        )
        return is_read and user_config.is_missing()
    undone = {os.path.realpath(change.config.file) for change in planned}
    for file, client in clients.find().items() if args.client_config else ():
        with suppress(SetupError):
            entries = () if os.path.realpath(file) in undone else clients.read(file, client).entries
            if any(entry.wrapped and entry.wrapped.user_config for entry in entries):
                return False
    return bool(planned) and user_config.is_untouched()


def _write(file: str, write: Callable[[], None], failures: dict[str, str]) -> bool:
    try:
        write()
    except SetupError as error:
        failures[file] = str(error)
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
        config, is_undo = change.config, change.is_undo
        say(("bold", config.client.name), f"  {config.file}")
        for outcome in change.outcomes:
            _show(outcome)
        if change.lists_servers and not change.outcomes:
            say("  no server is behind Mantlet" if is_undo else "  it has no servers")
        elif change.outcomes and project_of(config.file) and not (change.is_empty or is_undo):
            say_wrapped("  ", "yellow", _MAY_BE_SHARED)
        if change.hooks:
            say("  ", ("bold", "hooks"), ": ", ("green", change.hooks.status))
            _show_details(change.hooks.notes, change.hooks.diff)
        say()


def _show_config(*, is_undo: bool) -> None:
    say(("bold", "Your config"), f"  {user_config_file()}")
    if is_undo:
        say("  it is as init wrote it, so it is removed")
    else:
        say("  it is new: tune every server and hook here")
        if os.environ.get("XDG_CONFIG_HOME", usual := os.path.expanduser("~/.config")) != usual:
            say_wrapped("  ", "yellow", _MOVED)
    say()


def _conclude(
    planned: Sequence[Change], written: Sequence[Change], files: tuple[int, int], *, is_undo: bool
) -> None:
    """`files` is how many were changed, and how many were to be."""
    changed, wanted = files
    if not planned:
        say("No client's config was found. Name one with --client-config FILE.")
        return
    if not is_undo:
        outcomes = [outcome for change in planned for outcome in change.outcomes]
        statuses = [outcome.status for outcome in outcomes]
        if "protected" in statuses:
            say(f"Every server behind Mantlet gets {_FOR_ALL}.")
        if any(outcome.coverage and outcome.coverage.guessed for outcome in outcomes):
            say(_GUESSES)
        if unprotected := statuses.count("unprotected"):
            say(("yellow", f"Left unprotected: {counted(unprotected, 'server')}."))
    if changed:
        restart = " Restart those clients." if written else ""
        say(("green", f"Changed {counted(changed, 'file')}."), restart)
        for change in written:
            if change.hooks and change.hooks.next_step:
                say_wrapped("", "yellow", change.hooks.next_step)
        due = (outcome.protection.sign_in for change in written for outcome in change.outcomes)
        for command in dict.fromkeys(filter(None, due)):
            say(("yellow", f"A sign-in is due, unless the server needs none: {command}"))
        if not is_undo:
            say("`mantlet doctor` says what is still open, and `mantlet init --undo` goes back.")
    else:
        say("Nothing was changed." if wanted else "Nothing to change.")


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
        if change.lists_servers
    ]
    hook_files = [
        {
            "client": change.config.client.name,
            "file": change.config.file,
            "written": any(change is saved for saved in written),
            **asdict(change.hooks),
        }
        for change in planned
        if change.hooks
    ]
    errors = [{"file": file, "error": error} for file, error in failures.items()]
    return {"version": 1, "files": files, "hooks": hook_files, "errors": errors}


def _show(outcome: EntryOutcome) -> None:
    entry, got = outcome.entry, outcome.protection
    name = f"{entry.name} in {entry.project}" if entry.is_under_project else entry.name
    roots = ", ".join(shown_argument("", root) for root in got.roots)
    parts = [
        str(outcome.coverage or ""),
        f"the {got.profile} profile" if got.profile else "",
        f"held to {roots}" if roots else "",
        "its entry is brought up to date" if outcome.status == "repaired" else "",
        f"a sign-in is due: run `{got.sign_in}`" if got.sign_in else "",
        "disabled in the client" if entry.disabled else "",
    ]
    said = "".join(f"; {part}" for part in parts if part)
    say("  ", ("bold", name), ": ", _verdict(outcome), said)
    _show_details((outcome.reason, "; ".join(got.gaps)), outcome.diff)


def _verdict(outcome: EntryOutcome) -> tuple[Style, str]:
    if outcome.reason or outcome.status == "restored":
        return "yellow" if outcome.reason else "green", outcome.status
    already = "already " if outcome.status == "already protected" else ""
    if outcome.coverage and outcome.coverage.is_protected and not outcome.protection.sign_in:
        return "green", f"{already}protected"
    return "", f"{already}behind Mantlet"


def _show_details(notes: Sequence[str], diff: Sequence[str]) -> None:
    for note in filter(None, notes):
        say_wrapped("    ", "dim", note)
    for line in diff:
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
        **asdict(outcome.coverage or Coverage()),
        "sign_in": outcome.protection.sign_in,
        "gaps": outcome.protection.gaps,
        "diff": outcome.diff,
    }
