"""Turns the rows of ways.toml into changes of a config."""

import re
import tomllib
from collections.abc import Callable, Iterator
from functools import cache
from importlib.resources import files
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct

from mantlet import rules
from mantlet.admin.allow import values
from mantlet.admin.allow.values import Refusal
from mantlet.admin.config_edit import Key, as_written, value_at
from mantlet.config import profiles
from mantlet.config.settings import PlainArgument
from mantlet.guards.name import NameArgument

NOT_PERMITTED = "policy.not_permitted"
"""Its way is a change of the policy, which `permits.py` makes."""
_SHARED_LIST = (
    " The whole list takes the place of the entry's own, for every entry named {server}, in any "
    "client or project."
)


class Way(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One setting that can end a refusal. It has one of `add`, `remove`, `to_found` and `to`."""

    rules: tuple[str, ...]
    when: str = ""
    """One of `CONDITIONS`."""
    table: Literal["argument", "tool", "server", "top"]
    key: str
    """Within that table. `{kind}` and `{limit}` are taken from the refusal."""
    add: str = ""
    remove: str = ""
    to_found: str = ""
    """These three name one of `values.READERS`."""
    to: str | bool = ""
    unset: tuple[str, ...] | None = None
    """The list that means the same as leaving the key out. Without one, an unset list stays so."""
    is_replayed: bool = True
    """Whether the recorded call alone brings the refusal about again."""
    opens: str
    """Says what else then passes."""


class Change(NamedTuple):
    """One value to set in the config."""

    key: Key
    value: Any
    opens: str


def _guard(refusal: Refusal) -> object:
    return refusal.replay.guards.get(refusal.argument)


CONDITIONS: dict[str, Callable[[Refusal], object]] = {
    "": lambda refusal: True,
    "hook": lambda refusal: refusal.call.is_hook,
    "server": lambda refusal: not refusal.call.is_hook,
    "sandboxed": lambda refusal: refusal.replay.server.sandbox,
    "not sandboxed": lambda refusal: not refusal.replay.server.sandbox,
    "confined to its roots": lambda refusal: (
        refusal.replay.server.sandbox or refusal.replay.server.builtin
    ),
    "browser": lambda refusal: getattr(_guard(refusal), "browser", False),
    "name guard": lambda refusal: isinstance(_guard(refusal), NameArgument),
    "always destructive": lambda refusal: (
        profiles.destructive_of(refusal.replay.server, refusal.call.name) is True
    ),
    "limit of one tool": lambda refusal: ".tools.*." not in refusal.detail,
    "limit of all tools": lambda refusal: ".tools.*." in refusal.detail,
}


@cache
def table() -> tuple[Way, ...]:
    """All the ways, narrowest first."""
    text = files(__package__).joinpath("ways.toml").read_text("utf-8")
    return msgspec.convert(tomllib.loads(text)["ways"], tuple[Way, ...])


def has_way(rule: str | None) -> bool:
    """Whether some refusals by this rule can be ended with a setting."""
    return rule == NOT_PERMITTED or any(rule in way.rules for way in table())


def is_replayed(rule: str) -> bool:
    """Whether judging the recorded call again brings such a refusal about."""
    return all(way.is_replayed for way in table() if rule in way.rules)


def changes(refusal: Refusal, text: str) -> Iterator[Change]:
    """What might end the refusal, narrowest first. `text` is the config."""
    for way in table():
        if refusal.finding.rule in way.rules and (way.table == "top" or not refusal.call.is_hook):
            for argument in _arguments(way, refusal):
                about = refusal._replace(argument=argument)
                if CONDITIONS[way.when](about) and (change := _change(way, about, text)):
                    yield change


def _arguments(way: Way, refusal: Refusal) -> list[str]:
    """A refusal does not say which argument caused it, so each that has the key is tried."""
    if way.table != "argument":
        return [""]
    guarded = [name for name, guard in refusal.replay.guards.items() if hasattr(guard, way.key)]
    unguarded = refusal.call.arguments if way.key in PlainArgument.__struct_fields__ else ()
    return list(dict.fromkeys([*guarded, *unguarded]))


def _change(way: Way, refusal: Refusal, text: str) -> Change | None:
    call, replay = refusal.call, refusal.replay
    server = ("servers", call.server)
    tool = (*server, "tools", call.name)
    guard = replay.guards.get(refusal.argument, PlainArgument(restore=()))
    place, settings = {
        "top": ((), replay.config.settings),
        "server": (server, replay.server),
        "tool": (tool, replay.server.tools.get(call.name)),
        "argument": ((*tool, "args", refusal.argument), guard),
    }[way.table]
    if way.table in ("tool", "argument") and call.name in ("", profiles.ANY_TOOL):
        return None  # in a config, that name stands for every tool
    kind = "".join(refusal.said(r"private data \((\w+)\)"))
    limit = re.split(r"[ .]", refusal.detail)[-1]
    words = tuple(way.key.format(kind=kind, limit=limit).split("."))
    present: Any = settings
    for word in words:
        present = present.get(word) if isinstance(present, dict) else getattr(present, word, None)

    reader = way.add or way.remove or way.to_found
    found: list[Any] = values.read(reader, refusal) if reader else [way.to]
    if way.add or way.remove:
        if way.key == "allow_hosts" and present is None:
            present = replay.server.egress
        # As it is written, a list has the user's own spellings, such as relative paths.
        old = value_at(text, place + words) or (way.unset if present is None else present)
        if old is None:
            return None
        found = [item for item in found if (item in old) == bool(way.remove)]
        value: Any = [*old, *found] if way.add else [item for item in old if item not in found]
    elif found and (found[0] == present or (type(present) is int and present > found[0])):
        return None
    else:
        value = found and found[0]
    if not found:
        return None

    opens = way.opens.format(
        server=call.server,
        tool=f"{call.server}/{call.name}",
        value=", ".join(map(str, found)),
        cause=rules.table()[refusal.finding.rule].cause,
    )
    if way.table == "server" and way.add and replay.config.user_file:
        opens += _SHARED_LIST.format(server=call.server)
    if way.table == "argument" and value_at(text, (*place, "guard")) is None:
        # An entry in the config replaces the profile's whole.
        return Change(place, as_written(guard) | {way.key: value}, opens)
    return Change(place + words, value, opens)
