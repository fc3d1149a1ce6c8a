"""Works out what `init` or `init --undo` would do to one config, and then does it."""

import copy
import os
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from mantlet.admin.clients import coverage, hooks, masking, pinning, protection, record, wrapping
from mantlet.admin.clients.coverage import Coverage
from mantlet.admin.clients.editing import Document, Fragment
from mantlet.admin.clients.entries import ClientEntry, Wrapped
from mantlet.admin.clients.hooks import HookOutcome
from mantlet.admin.clients.protection import Protection, Unprotected, choose, lacks_parser
from mantlet.admin.clients.reading import ClientConfig, failure, parse, read_bytes
from mantlet.admin.clients.record import UndoRecord, key_of
from mantlet.admin.clients.versions import NotPinned
from mantlet.admin.clients.writing import write_atomically
from mantlet.config import sql_parser
from mantlet.config.errors import Key
from mantlet.model import SetupError

Status = Literal["protected", "already protected", "repaired", "unprotected", "restored", "left"]
"""What was done, as `--json` says it. How well a server is guarded is in its `Coverage`."""
_WHOLE_FILE: Key = ()
_SANDBOXED = "was sandboxed"
_NOT_FOLLOWING = "it does not follow your config. Add --user-config --profile auto to its options"


class EntryOutcome(Struct):
    """What a change does to one entry."""

    entry: ClientEntry
    status: Status
    protection: Protection = Protection()
    reason: str = ""
    """Why it is unprotected or left, and the way to change that."""
    diff: tuple[str, ...] = ()
    command: tuple[str, ...] = ()
    """What starts the server after the change, if it gets a version."""
    coverage: Coverage | None = None
    """Of the entry as it is after the change."""

    def note(self, gap: str) -> None:
        self.protection = replace(self.protection, gaps=(*self.protection.gaps, gap))


class Change(Struct, frozen=True):
    """The new text of one config, before it is written."""

    config: ClientConfig
    outcomes: list[EntryOutcome]
    text: str
    record: UndoRecord
    is_undo: bool = False
    hooks: HookOutcome | None = None
    lists_servers: bool = True
    """False for a file that was read only for its hooks."""
    removes_file: bool = False

    @property
    def is_empty(self) -> bool:
        return self.text == self.config.text and not self.removes_file


def protect(config: ClientConfig, executable: str) -> Change:
    layouts = record.load(config.file)
    earlier = copy.deepcopy(layouts)
    outcomes = {entry.path: _decided(entry, layouts, executable) for entry in config.entries}
    document = Document(config.text, config.syntax)
    originals = {}
    edited = [path for path in outcomes if outcomes[path].status in ("protected", "repaired")]
    for path, text in document.fragments(edited):
        outcome, before = outcomes[path], text.copy()
        _edit(text, outcome, executable, layouts)
        if outcome.status == "protected":
            originals[path] = before.text, text.copy()
        outcome.diff = masking.diff(before, text)

    result = _read_back(config, document.text)
    entries = {entry.path: entry for entry in result.entries}
    for path, outcome in outcomes.items():
        new = entries[path]
        wanted = outcome.command or outcome.entry.server_command, outcome.entry.server_url
        if (new.server_command, new.server_url) != wanted:
            raise _cannot_edit(config)
        _cover(outcome, new)
    for path, (original, text) in originals.items():
        if (wrapped := entries[path].wrapped) is None:
            raise _cannot_edit(config)
        _take_out(text, entries[path], wrapped, copy.deepcopy(layouts))
        layouts.remember(path, text.text, original)
    if originals and config.syntax == "toml":
        # A table has no closing mark, so taking one out can move where its entry ends.
        layouts.wrapped.pop(key_of(_WHOLE_FILE), None)
        unwrapped = _undo(result, copy.deepcopy(layouts)).text
        layouts.remember(_WHOLE_FILE, unwrapped, _undo(config, earlier).text)
    return Change(config, list(outcomes.values()), document.text, layouts)


def _edit(text: Fragment, outcome: EntryOutcome, executable: str, layouts: UndoRecord) -> None:
    entry, got = outcome.entry, outcome.protection
    if entry.wrapped is None:
        wrapping.wrap(text, entry, executable, got.options)
    else:
        text.set(wrapping.place_of(entry, 0), text.string(executable))
        if got.options:
            wrapping.add_options(text, entry, got.options)
    if outcome.command:
        pinning.pin(text, entry, outcome.command, layouts)
    if got.sandbox:  # so that one which the user takes away stays away
        layouts.note(*entry.path, _SANDBOXED)


def _take_out(text: Fragment, entry: ClientEntry, wrapped: Wrapped, layouts: UndoRecord) -> None:
    pinning.unpin(text, entry, layouts)
    wrapping.unwrap(text, entry, wrapped)
    layouts.forget(*entry.path, _SANDBOXED)


def _cover(outcome: EntryOutcome, entry: ClientEntry) -> None:
    """Nothing is written that the user's config would keep from starting."""
    try:
        outcome.coverage = None if outcome.reason else coverage.of_entry(entry)
    except SetupError as error:
        if outcome.diff:
            raise
        outcome.note(f"it may not start: {masking.masked(str(error))}")


def undo(config: ClientConfig) -> Change:
    return _undo(config, record.load(config.file))


def _undo(config: ClientConfig, layouts: UndoRecord) -> Change:
    wrapped = (entry for entry in config.entries if entry.wrapped)
    outcomes = {entry.path: EntryOutcome(entry, "restored") for entry in wrapped}
    document = Document(config.text, config.syntax)
    for path, text in document.fragments(list(reversed(outcomes))):
        outcome, before = outcomes[path], text.copy()
        entry = outcome.entry
        try:
            if not (entry.wrapped and _is_ours(entry, entry.wrapped, layouts)):
                raise wrapping.CannotUnwrap("it was not init that put it behind Mantlet.")
            _take_out(text, entry, entry.wrapped, layouts)
        except wrapping.CannotUnwrap as refusal:
            outcome.status, outcome.reason = "left", str(refusal)
            continue
        text.text = layouts.restore(path, text.text)
        outcome.diff = masking.diff(before, text)
    result = _read_back(config, layouts.restore(_WHOLE_FILE, document.text))
    return Change(config, list(outcomes.values()), result.text, layouts, is_undo=True)


def of_settings(config: ClientConfig, *, is_undo: bool) -> Change:
    """No change yet, to a file that is read only for its hooks."""
    return Change(config, [], config.text, record.load(config.file), is_undo, lists_servers=False)


def with_hooks(change: Change, executable: str) -> Change:
    """Hooks go in after the servers and come out before them, since one file may have both."""
    config = change.config
    if not change.is_undo:
        layouts = copy.deepcopy(change.record)
        edited, installed = hooks.install(config, change.text, layouts, executable)
        return replace(change, text=edited, record=layouts, hooks=installed)
    layouts = record.load(config.file)
    text, outcome = hooks.uninstall(config, layouts)
    if outcome is None:
        return change
    if change.lists_servers and text is not None:
        change = _undo(_read_back(config, text), layouts)
        return replace(change, config=config, hooks=outcome)
    change = replace(change, record=layouts, hooks=outcome)
    return replace(change, removes_file=True) if text is None else replace(change, text=text)


def _is_ours(entry: ClientEntry, wrapped: Wrapped, layouts: UndoRecord) -> bool:
    """With no record of it, as after a rename, only if `init` could have written all of it."""
    key = key_of(entry.path)
    if key in layouts.found_wrapped or not wrapping.is_as_init_writes(entry):
        return False
    return key in layouts.wrapped or (os.path.isabs(wrapped.executable) and not wrapped.egress)


def apply(change: Change) -> None:
    config = change.config

    def last_check() -> None:
        found = read_bytes(config.file) if os.path.exists(config.file) else None
        if found != (config.encode(config.text) if config.exists else None):
            raise failure(config.file, "has changed since it was read. Run the command again.")
        if not change.is_undo:  # first, so that no edit is ever without its record
            record.save(config.file, change.record)

    try:
        if change.removes_file:
            last_check()
            os.remove(os.path.realpath(config.file))
        else:
            write_atomically(config.file, config.encode(change.text), last_check)
    except OSError as error:
        raise failure(
            config.file, f"cannot be written: {error.strerror}. Check its folder's permissions too."
        ) from None
    if change.is_undo:
        record.save(config.file, change.record)


def _decided(entry: ClientEntry, layouts: UndoRecord, executable: str) -> EntryOutcome:
    if (wrapped := entry.wrapped) is None:
        try:
            return _with_version(EntryOutcome(entry, "protected", choose(entry)))
        except Unprotected as refusal:
            return EntryOutcome(entry, "unprotected", reason=str(refusal))
    is_ours = _is_ours(entry, wrapped, layouts)
    is_recorded = key_of(entry.path) in layouts.wrapped
    is_gone = os.path.isabs(wrapped.executable) and not os.path.exists(wrapped.executable)
    if not (is_ours or is_recorded or is_gone):
        layouts.found_wrapped.add(key_of(entry.path))
    has_moved = (
        (is_recorded or is_gone) and entry.command != executable and entry.args[:1] == ("run",)
    )
    if lacks_parser(wrapped.command):
        reason = (
            f"it is behind Mantlet, which refuses its every query: {sql_parser.MISSING}. "
            f"{sql_parser.TO_UNWRAP} {sql_parser.TO_GUARD}"
        )
        return EntryOutcome(entry, "repaired" if has_moved else "unprotected", reason=reason)
    outcome = EntryOutcome(entry, "already protected", protection.present(entry, wrapped))
    if is_ours:
        may_sandbox = not layouts.has(*entry.path, _SANDBOXED)
        outcome.protection = protection.upgrade(entry, wrapped, may_sandbox=may_sandbox)
        _with_version(outcome)
    elif protection.is_outdated(entry):
        outcome.note(_NOT_FOLLOWING)
    if has_moved or outcome.protection.options or outcome.command:
        outcome.status = "repaired"
    return outcome


def _with_version(outcome: EntryOutcome) -> EntryOutcome:
    try:
        if (command := pinning.wanted(outcome.entry)) != outcome.entry.server_command:
            outcome.command = command
    except NotPinned as reason:
        outcome.note(f"no pinned version: {reason}")
    return outcome


def _read_back(config: ClientConfig, text: str) -> ClientConfig:
    """Nothing is written that does not read as the same servers."""
    if text == config.text:
        return config
    try:
        result = parse(config.encode(text), config.file, config.client)
    except SetupError:
        raise _cannot_edit(config) from None
    before, after = (
        {entry.path: entry.problem for entry in each.entries} for each in (config, result)
    )
    if before != after:
        raise _cannot_edit(config)
    return result


def _cannot_edit(config: ClientConfig) -> SetupError:
    return failure(config.file, "is written in a way that Mantlet cannot edit. Edit it by hand.")
