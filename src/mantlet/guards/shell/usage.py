"""What each of a program's arguments means, by `data/effects.toml`. No I/O but for that file.

The guard's `options` refuses what it does not know. This reads on, and marks the command opaque.
"""

import re
from collections import deque
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import msgspec

from mantlet.guards.shell import programs
from mantlet.guards.shell.expand import HOME, MANY, is_untold
from mantlet.guards.shell.reading import UNKNOWN

TAKES_THE_REST = ("command", "line")
_COUNT = re.compile(r"-[0-9]+")


class Table(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The facts about one program or subcommand. The data file explains them."""

    flags: frozenset[str] = frozenset()
    attached: frozenset[str] = frozenset()
    plain: bool = False
    values: dict[str, tuple[str, ...]] = {}
    first: str = ""
    first_unless: frozenset[str] = frozenset()
    operands: str = "text"
    last: str = ""
    stops: bool = False
    always: tuple[str, ...] = ()
    default: tuple[str, ...] = ()
    then: tuple[str, ...] = ()
    without_first: tuple[str, ...] = ()
    bundles_first: bool = False
    creates: bool = False
    feeds: bool = False
    recursive: bool = False
    sends: bool = False
    opaque: bool = False
    changes: dict[str, dict[str, Any]] = msgspec.field(default={}, name="with")


_UNLISTED = Table(opaque=True, operands="word")


@dataclass
class Usage:
    """One command's arguments, each with its kind. Most kinds take one word."""

    name: str
    table: Table
    meanings: list[tuple[str, list[str]]] = field(default_factory=list)
    is_opaque: bool = False
    seen: set[str] = field(default_factory=set)
    operands: list[str] = field(default_factory=list)
    maybe_values: int = (
        0  # How many of the first operands may belong to options that are not listed.
    )

    def all(self, *kinds: str) -> list[str]:
        return [word for kind, words in self.meanings if kind in kinds for word in words]


def read(program: str, arguments: list[str]) -> Usage:
    name = program if program in _tables() else programs.without_version(program)
    usage, rest = Usage(name, _tables().get(name, _UNLISTED)), deque(arguments)
    if usage.table.bundles_first and rest and rest[0].isalpha():
        rest = _unbundle(usage.table, rest)
    if name == "cargo" and rest and rest[0].startswith("+"):  # a toolchain
        rest.popleft()
    has_options, after_unlisted = True, False
    while rest:
        table, word = usage.table, rest.popleft()
        # A word that cannot be told could be any option.
        usage.is_opaque |= has_options and _may_be_option(word) and _can_run_more(table)
        if has_options and word == "--":
            has_options = False
        elif has_options and _is_option(table, word):
            after_unlisted = not _option(usage, word, rest)
            usage.is_opaque |= after_unlisted and not table.plain
        elif (subcommand := f"{usage.name} {word}") in _tables() and (
            usage.is_opaque or not usage.operands
        ):
            usage.meanings += [("word", [operand]) for operand in usage.operands]
            usage.name, usage.table, usage.operands = subcommand, _tables()[subcommand], []
            usage.seen, usage.maybe_values = set(), 0
        elif table.operands in TAKES_THE_REST and len(usage.operands) >= bool(table.first):
            usage.operands += [word, *rest]
            if after_unlisted and rest:  # this word may be that option's value
                usage.meanings.append((table.operands, list(rest)))
            break
        else:
            if usage.maybe_values == len(usage.operands):
                usage.maybe_values += after_unlisted and not table.plain
            usage.operands.append(word)
            has_options &= not table.stops or after_unlisted
            after_unlisted = False
    _name_operands(usage)
    return usage


def _is_option(table: Table, word: str) -> bool:
    return word in table.flags or word in table.values or (word[:1] == "-" and word != "-")


def _may_be_option(word: str) -> bool:
    return MANY in word or bool(is_untold(word[:1]))


def _can_run_more(table: Table) -> bool:
    return not table.plain or bool(table.changes)


def _unbundle(table: Table, words: deque[str]) -> deque[str]:
    """`tar cfC a b` is `tar -c -f a -C b`."""
    options = []
    for letter in words.popleft():
        options += [
            "-" + letter,
            *([words.popleft()] if "-" + letter in table.values and words else []),
        ]
    return deque([*options, *words])


def _option(usage: Usage, word: str, rest: deque[str]) -> bool:
    """Take one word of options and its values. Return whether the table has them all."""
    table = usage.table
    if word in table.flags or word in table.values or word.startswith("--"):
        name, equals, value = word.partition("=")
        if name not in table.flags and name not in table.values:  # it may be abbreviated
            longer = [full for full in (*table.values, *table.flags) if full.startswith(name)]
            if len(longer) == 1 and (equals or longer[0] not in table.values):
                name = longer[0]
            elif rest:  # or be an option that is not listed, so the next word is read both ways
                kinds = {table.values[full][0] for full in longer if full in table.values}
                usage.meanings += [(kind, [rest[0]]) for kind in sorted(kinds)]
        return _value(usage, name, value if equals else None, rest)
    if "-name" in table.values or _COUNT.fullmatch(word):  # find has no bundles
        return "-name" not in table.values
    is_listed = True
    for at, letter in enumerate(word[1:], 2):
        name = "-" + letter
        if name in table.values or name in table.attached:
            return _value(usage, name, word[at:] or None, rest) and is_listed
        usage.seen.add(name)
        is_listed &= name in table.flags
    if not is_listed:
        usage.meanings.append(("word", [word]))
    return is_listed


def _value(usage: Usage, name: str, attached: str | None, rest: deque[str]) -> bool:
    table = usage.table
    usage.seen.add(name)
    kinds = table.values.get(name, ())
    is_optional = name in table.attached or f"{name}=" in table.attached
    if not kinds or (is_optional and attached is None):
        is_listed = is_optional or name in table.flags
        if attached and not is_listed:
            usage.meanings.append(("word", [attached]))
        return is_listed
    if attached is not None:
        rest.appendleft(attached)
    for kind in kinds[: len(rest)]:
        words = [rest.popleft()]
        while rest and (kind in TAKES_THE_REST or (kind == "each" and not _ends_each(words))):
            words.append(rest.popleft())
        usage.meanings.append((kind, words[:-1] if kind == "each" and _ends_each(words) else words))
    return True


def _ends_each(words: list[str]) -> bool:
    return words[-1] == ";" or words[-2:] == ["{}", "+"]


def _name_operands(usage: Usage) -> None:
    table, operands = usage.table, deque(usage.operands)
    for options, changes in table.changes.items():
        if not usage.seen.isdisjoint(options.split()):
            table = msgspec.structs.replace(table, **changes)
    usage.table = table
    usage.is_opaque |= table.opaque or bool(
        operands and not table.first and usage.name in _parents()
    )
    implied = list(table.always)
    if table.first and table.first_unless.isdisjoint(usage.seen) and not usage.all("command"):
        if operands:  # a word that may be several is also among the others
            first = operands[0] if MANY in operands[0] else operands.popleft()
            usage.meanings.append((table.first, [first]))
            usage.meanings += [
                (table.first, [w]) for w in usage.operands[1 : usage.maybe_values + 1]
            ]
        if len(usage.operands) <= usage.maybe_values:
            implied += table.without_first
    implied += table.then if operands else table.default
    last = []
    if table.last and operands:
        several = len(operands) > 1 and MANY not in operands[-1]
        last = [
            (table.last, [operands.pop() if several else UNKNOWN if MANY in operands[-1] else "."])
        ]
    if table.operands in TAKES_THE_REST:
        usage.meanings += [(table.operands, list(operands))] if operands else []
    else:
        usage.meanings += [(table.operands, [operand]) for operand in operands]
    usage.meanings += last
    for kind, _, argument in (entry.partition(" ") for entry in implied):
        usage.meanings.append((kind, [argument.replace("?", UNKNOWN).replace("~", HOME)]))


@cache
def _parents() -> frozenset[str]:
    """Programs that have subcommands. With one that has no table, they are opaque."""
    return frozenset(name.rpartition(" ")[0] for name in _tables())


@cache
def _tables() -> dict[str, Table]:
    found = {name: _from_guard(rules) for name, rules in programs.all_rules().items()}
    for names, entries in programs.read_data("effects.toml").items():
        for name in names.split(", "):
            fields = found.setdefault(name, {"values": {}})
            _merge(found.get(entries.get("like"), {}), fields)
            _merge(entries, fields)
    for name in list(found):
        while name := name.rpartition(" ")[0]:
            found.setdefault(name, {"opaque": True, "operands": "word"})
    return {
        name: msgspec.convert(fields, Table) for name, fields in found.items() if name[0] != "_"
    }


def _from_guard(rules: programs.Program) -> dict[str, Any]:
    is_git = rules.style == "git" and rules.reads_cwd
    return {
        "flags": list(rules.flags),
        "attached": list(rules.attached),
        "values": dict(rules.values),
        "first": rules.first or "",
        "first_unless": list(rules.first_unless),
        "operands": rules.operands or "word",
        "always": ["read ."] if is_git else [],
    }


def _merge(entries: dict[str, Any], fields: dict[str, Any]) -> None:
    for key, value in entries.items():
        if key == "values":
            for kinds, options in value.items():
                if isinstance(options, str):
                    fields[key] |= dict.fromkeys(options.split(), kinds.split())
                else:  # from a table that is merged already
                    fields[key][kinds] = options
        elif key == "with":
            fields[key] = fields.get(key, {}) | value
            fields["flags"] = [*fields.get("flags", ()), *" ".join(value).split()]
        elif key in ("flags", "attached", "first_unless"):
            fields[key] = [
                *fields.get(key, ()),
                *(value.split() if isinstance(value, str) else value),
            ]
        elif key != "like":
            fields[key] = value
