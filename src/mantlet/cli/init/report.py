"""What `mantlet init` prints."""

from collections.abc import Mapping, Sequence

from mantlet.admin.clients.changes import Change, Outcome
from mantlet.admin.clients.locations import project_of
from mantlet.cli.common.styling import Style, say, say_wrapped
from mantlet.model import Json
from mantlet.system.text import counted

_DIFF_STYLES: dict[str, Style] = {"+": "green", "-": "red"}
_MAY_BE_SHARED = "Mantlet's path is this machine's. Do not commit it, if others use this file."
_FOR_ALL = "the audit log, tool pins and scanning, and data protection"


def show(planned: Sequence[Change]) -> None:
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


def conclude(planned: Sequence[Change], written: Sequence[Change], *, is_undo: bool) -> None:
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


def listing(
    planned: Sequence[Change], written: Sequence[Change], failures: Mapping[str, str]
) -> Json:
    files = [
        {
            "client": change.config.client.name,
            "file": change.config.file,
            "written": any(change is it for it in written),
            "servers": [_listed(outcome) for outcome in change.outcomes],
        }
        for change in planned
    ]
    errors = [{"file": file, "error": error} for file, error in failures.items()]
    return {"version": 1, "files": files, "errors": errors}


def _show(outcome: Outcome) -> None:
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
    say("  ", ("bold", name), ": ", status, "".join(f"; {it}" for it in has))
    for note in filter(None, (outcome.reason, *got.gaps)):
        say_wrapped("    ", "dim", note)
    for line in outcome.diff:
        say("    ", (_DIFF_STYLES.get(line[:1], ""), line))


def _listed(outcome: Outcome) -> Json:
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
