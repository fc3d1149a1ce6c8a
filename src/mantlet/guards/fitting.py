"""Builds the guards of one tool together, since one argument may be another's working folder."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from mantlet.guards.contract import Check, Checked, GuardSettings, Hold, LookAgain, ServerScope
from mantlet.guards.name import NameArgument
from mantlet.guards.path.settings import PathArgument
from mantlet.guards.shell.settings import ShellArgument, shell_roots
from mantlet.guards.totals import counted_together, naming
from mantlet.model import Json, Refused


class Fitted(NamedTuple):
    """The guard of one argument, ready for calls."""

    name: str
    optional: bool
    check: Check
    look_again: LookAgain
    hold: Hold | None = None


def fit(entries: Mapping[str, GuardSettings], scope: ServerScope) -> list[Fitted]:
    """In the order to check them: a working folder comes before what is relative to it."""
    folders = {folder.name: folder for folder in _working_folders(entries, scope)}
    rest = {name: entry for name, entry in entries.items() if name not in folders}
    fitted = [*folders.values()]
    for name, entry in rest.items():
        check, hold = _checker(entry, scope), entry.hold(scope, [*rest.values()])
        fitted.append(Fitted(name, entry.optional, check, partial(entry.look_again, scope), hold))
    return fitted


def _working_folders(entries: Mapping[str, GuardSettings], scope: ServerScope) -> Iterator[Fitted]:
    """Each argument that a `cwd_argument` names. It gets a path guard unless it has its own.

    It is reported as a folder that is read, unless only commands that must be given run in it.
    """
    for entry in entries.values():
        if isinstance(entry, PathArgument) and entry.anywhere:
            continue  # it reads its folder as that was sent
        if isinstance(entry, PathArgument | ShellArgument) and (name := entry.cwd_argument):
            folder = entries.get(name, PathArgument(access="read", optional=True))
            roots = shell_roots(scope) if isinstance(entry, ShellArgument) else scope.roots
            within = replace(scope, roots=roots)
            if isinstance(folder, PathArgument):
                check = _over_lists(folder.checker(within, is_start=True))
            else:
                check = _checker(folder, within)
            if name not in entries and _only_runs_commands(name, entries):
                check = _unreported(check)
            yield Fitted(name, folder.optional, check, partial(folder.look_again, within))


def _only_runs_commands(folder: str, entries: Mapping[str, GuardSettings]) -> bool:
    """Whether a shell guard is sure to see this working folder, and to say what is read in it."""
    return all(
        isinstance(entry, ShellArgument) and not entry.optional and "." not in name + folder
        for name, entry in entries.items()
        if isinstance(entry, PathArgument | ShellArgument) and entry.cwd_argument == folder
    )


def _unreported(check: Check) -> Check:
    return lambda value, beside: (check(value, beside)[0], [])


def _checker(entry: GuardSettings, scope: ServerScope) -> Check:
    check = entry.checker(scope)
    # A restored value is private, and must not come back in a refusal.
    if isinstance(entry, PathArgument | NameArgument) and not entry.restore:
        check = _named(check)
    return check if entry.takes_list else _over_lists(check)


def _named(check: Check) -> Check:
    def check_named(path: Any, beside: Json) -> Checked:
        with naming(path):
            return check(path, beside)

    return check_named


def _over_lists(check: Check) -> Check:
    def check_each(value: Any, beside: Json) -> Checked:
        if type(value) is not list:
            return check(value, beside)
        checked = []
        with counted_together():
            for number, item in enumerate(value, 1):
                try:
                    checked.append(check(item, beside))
                except Refused as refused:
                    message = f"{refused.message} This is item {number} of the list."
                    raise type(refused)(refused.rule, message, refused.detail) from None
        return [item for item, _ in checked], [one for _, found in checked for one in found]

    return check_each
