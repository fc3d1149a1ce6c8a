"""Puts `mantlet hook` into a client's settings, after the user's own hooks, and takes it out.

The record notes the tables and lists that were empty before, since all others go when Mantlet's
hook was the last thing in them, and whether `init` made the file.
"""

import json
import re
import shlex
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from mantlet.admin.clients.editing import JsonFile
from mantlet.admin.clients.reading import ClientConfig, decode, failure, value_at
from mantlet.admin.clients.record import UndoRecord
from mantlet.config.errors import Key
from mantlet.config.spans import GAP
from mantlet.hooks.client import ANSWER_SECONDS
from mantlet.known_clients import HookSettings, KnownClient
from mantlet.model import Json

NOT_ON_WINDOWS = "hooks are not installed on Windows, so an agent's own tools are not guarded."
TIMEOUT_SECONDS = ANSWER_SECONDS + 10
_CLEAN_START = ("/usr/bin/env", "PYTHONPATH=")
"""A project may set PYTHONPATH, and its own modules would then run in place of Mantlet's."""
_OR_BLOCK = ("||", "exit", "2")
"""For a client that would run the tool if Mantlet could not even start."""
_MATCH_ALL = (".*", "*", "", None)
_TEXT, _MADE_FILE, _MADE_KEY = "text before hooks", "made file", "made key"
_WAS_EMPTY, _HAD_HOOKS = "was empty", "had hooks"
_GUARDS = "its own shell, file and web tools are judged too"


class HookOutcome(Struct, frozen=True):
    """What a change does to the hooks in one file."""

    status: Literal["installed", "already installed", "repaired", "removed"]
    diff: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    next_step: str = ""
    """What the user must do before the client runs them."""


class Installed(NamedTuple):
    """One `mantlet hook` in a client's settings."""

    event: str
    path: Key
    written: Json
    executable: str
    options: tuple[str, ...]
    """The words after CLIENT, such as `-c FILE`."""
    is_by_init: bool
    sees_all: bool
    """Whether the client runs it for every tool, and waits for it."""


def settings_of(client: KnownClient) -> HookSettings:
    if client.hooks is None:
        raise LookupError(f"{client.name} has no hooks")
    return client.hooks


def how_to_trust(client: KnownClient) -> str:
    """Empty for a client that runs its hooks without being told to."""
    name = client.short_name
    steps = f"Start {name}, enter /hooks, and trust each of Mantlet's."
    return settings_of(client).trust_file and f"{name} skips a hook until you trust it. {steps}"


def find(config: ClientConfig, text: str) -> list[Installed]:
    """Mantlet's hooks in `text`, which is that of `config` or an edit of it."""
    settings = settings_of(config.client)
    document = decode(text, config.syntax)
    if config.syntax != "json" or not isinstance(document, dict):
        raise failure(config.file, "is not a JSON object. Correct the file.")
    events = document.get("hooks", {})
    if not isinstance(events, dict):
        raise failure(config.file, '"hooks" is not an object. Correct it, or add --no-hooks.')
    found = []
    for event in settings.events:
        if not isinstance(listed := events.get(event, []), list):
            raise failure(config.file, f'"hooks.{event}" is not a list. Put it between [ and ].')
        for path, matcher, written in _handlers(("hooks", event), listed, settings):
            if started := _started(str(written.get("command")), settings.word):
                sees_all = matcher in _MATCH_ALL and not (written.get("async") or written.get("if"))
                found.append(Installed(event, path, written, *started, sees_all))
    return found


def install(
    config: ClientConfig, text: str, layouts: UndoRecord, executable: str
) -> tuple[str, HookOutcome]:
    """Only what is missing or out of date is edited, so that a second run changes nothing."""
    settings, before = settings_of(config.client), find(config, text)
    is_blank = GAP["json"].fullmatch(text) is not None
    file = JsonFile(f"{text}\n{{}}\n".lstrip("\n") if is_blank else text)
    options = next((hook.options for hook in before if hook.options), ())
    narrowed = [hook for hook in before if hook.is_by_init and not hook.sees_all]
    diff = [_take_out(file, hook, layouts) for hook in reversed(narrowed)]
    kept = [hook for hook in find(config, file.text) if hook.sees_all]
    for event in settings.events:
        present = [hook for hook in kept if hook.event == event]
        if not present:
            diff += _add(file, settings, event, _handler(settings, executable, options), layouts)
        for hook in (hook for hook in present if hook.is_by_init):
            diff += _repair(file, hook, _handler(settings, executable, hook.options))
    if not diff:
        return text, HookOutcome("already installed")
    if not any(hook.is_by_init for hook in before):
        layouts.forget(_MADE_FILE)
        if not config.exists:
            layouts.note(_MADE_FILE)
        trial = UndoRecord(layouts.salt, dict(layouts.wrapped))
        layouts.remember((_TEXT,), _without(config, file.text, trial)[0], text)
    return file.text, HookOutcome(
        "repaired" if before else "installed",
        tuple(diff),
        (_GUARDS, *(() if config.exists else ("the file is new",))),
        how_to_trust(config.client),
    )


def uninstall(config: ClientConfig, layouts: UndoRecord) -> tuple[str | None, HookOutcome | None]:
    """The text without the hooks that `init` wrote, or `None` if the file should go."""
    text, diff = _without(config, config.text, layouts)
    if not diff:
        return config.text, None
    text = layouts.restore((_TEXT,), text)
    if layouts.forget(_MADE_FILE) and re.fullmatch(r"\s*(\{\s*\}\s*)?", text):
        return None, HookOutcome("removed", diff, ("init made this file, so it is removed",))
    return text, HookOutcome("removed", diff)


def _handlers(
    path: Key, listed: list[Any], settings: HookSettings
) -> Iterator[tuple[Key, object, Json]]:
    """Each with its matcher. What has another shape is the user's affair, and is passed over."""
    for index, item in enumerate(listed):
        matcher = value_at(item, ("matcher",))
        if not settings.is_grouped and isinstance(item, dict):
            yield (*path, index), matcher, item
        elif isinstance(group := value_at(item, ("hooks",)), list):
            for place, handler in enumerate(group):
                if isinstance(handler, dict):
                    yield (*path, index, "hooks", place), matcher, handler


def _started(command: str, word: str) -> tuple[str, tuple[str, ...], bool] | None:
    """If this is Mantlet's hook: its program, its options, and whether `init` writes it so."""
    try:
        words = tuple(shlex.split(command))
    except ValueError:
        return None
    words = words[1:] if words[:1] == _CLEAN_START[:1] else words
    is_by_init = words[:1] == _CLEAN_START[1:]
    words = words[1:] if is_by_init else words
    words = words[:-3] if words[-3:] == _OR_BLOCK else words
    match words:
        case [program, "hook", client, *options] if client == word:
            if re.fullmatch(r"(?i)(.*[/\\])?mantlet(\.exe)?", program):
                return program, tuple(options), is_by_init
    return None


def _handler(settings: HookSettings, executable: str, options: tuple[str, ...]) -> Json:
    start = _CLEAN_START[1:] if "=" in executable else _CLEAN_START  # or env takes it for a setting
    command = shlex.join((*start, executable, "hook", settings.word, *options))
    return {
        **({"type": "command"} if settings.is_grouped else {}),
        "command": " ".join((command, *(() if settings.fail_closed else _OR_BLOCK))),
        "timeout": TIMEOUT_SECONDS * settings.units_per_second,
        **settings.fail_closed,
    }


def _add(
    file: JsonFile, settings: HookSettings, event: str, handler: Json, layouts: UndoRecord
) -> Iterator[str]:
    document = decode(file.text, "json")
    for key, value in settings.required.items():
        if key not in document:
            file.append((), key, value)
            layouts.note(_MADE_KEY, key)
            if document.get("hooks"):  # otherwise the key stays for hooks that the user adds later
                layouts.note(_HAD_HOOKS)
            yield f"+{key}: {json.dumps(value)}"
    matcher = {} if event in settings.other_events else {"matcher": ".*"}
    item = {**matcher, "hooks": [handler]} if settings.is_grouped else handler
    for path in (("hooks",), ("hooks", event)):
        if value_at(document, path) in ({}, []):
            layouts.note(_WAS_EMPTY, *path)
    if "hooks" not in document:
        file.append((), "hooks", {event: [item]})
    elif event not in document["hooks"]:
        file.append(("hooks",), event, [item])
    else:
        file.append(("hooks", event), None, item)
    yield _line("+", event, handler)


def _repair(file: JsonFile, hook: Installed, wanted: Json) -> Iterator[str]:
    """In its place, since a client may know its hooks by their positions."""
    if is_patient(hook, wanted["timeout"]):
        wanted["timeout"] = hook.written["timeout"]
    if stale := [key for key in wanted if hook.written.get(key) != wanted[key]]:
        for key in stale:
            file.put((*hook.path, key), wanted[key])
        yield _line("-", hook.event, {key: hook.written.get(key) for key in stale})
        yield _line("+", hook.event, {key: wanted[key] for key in stale})


def is_patient(hook: Installed, least: float) -> bool:
    """Whether it has a timeout of at least `least`, in the client's units."""
    timeout = hook.written.get("timeout")
    return isinstance(timeout, int | float) and timeout >= least


def _without(config: ClientConfig, text: str, layouts: UndoRecord) -> tuple[str, tuple[str, ...]]:
    file = JsonFile(text)
    ours = [hook for hook in find(config, text) if hook.is_by_init]
    diff = [_take_out(file, hook, layouts) for hook in reversed(ours)]
    for key in settings_of(config.client).required if ours else ():
        document = decode(file.text, "json")
        is_needed = bool(document.get("hooks")) and not layouts.forget(_HAD_HOOKS)
        if layouts.forget(_MADE_KEY, key) and key in document and not is_needed:
            file.take_out((key,))
    return file.text, tuple(reversed(diff))


def _take_out(file: JsonFile, hook: Installed, layouts: UndoRecord) -> str:
    """With its group, its event and the table of hooks, as far as they are left empty."""
    path = hook.path
    file.take_out(path)
    if len(path) > 3 and not _count(file, path[:-1]):
        file.take_out(path[:3])
    for holder in (path[:2], path[:1]):
        if _count(file, holder) or layouts.forget(_WAS_EMPTY, *holder):
            break
        file.take_out(holder)
    return _line("-", hook.event, hook.written)


def _count(file: JsonFile, holder: Key) -> int:
    return sum(path[:-1] == holder for path, _ in file.nodes())


def _line(sign: str, event: str, handler: Json) -> str:
    """The rest of the file is never shown, since it may hold secrets."""
    return f"{sign}{event}: {json.dumps(handler, ensure_ascii=False)}"
