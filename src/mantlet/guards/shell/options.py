"""Reads a program's arguments as the program will, and says what each means. No I/O."""

import re
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from mantlet.guards.shell.globs import ExpandedWord
from mantlet.guards.shell.programs import Kind, Program, rules_for, subcommands_of
from mantlet.guards.shell.rules import refusal, shown
from mantlet.model import Refused

_COUNT = re.compile(r"-[0-9]+")
_FIND_OPERATORS = ("(", ")", "!", ",")


class Meaning(NamedTuple):
    """One argument, and what the program takes it for."""

    kind: Kind
    argument: ExpandedWord
    may_be_file: bool = False
    """It follows an operand, where a program that is not GNU's takes options for more files."""


@dataclass
class Reading:
    """A program's arguments, sorted into options and operands."""

    program: Program
    seen: set[str] = field(default_factory=set)
    values: list[Meaning] = field(default_factory=list)
    operands: list[ExpandedWord] = field(default_factory=list)
    dashes_at: int | None = None
    """How many operands stood before `--`."""
    unread: list[ExpandedWord] = field(default_factory=list)
    """What no rule explains. Empty unless a rule is lifted."""

    @property
    def is_recursive(self) -> bool:
        when = self.program.recursive
        return when if isinstance(when, bool) else not when.isdisjoint(self.seen)


def read(program: Program, arguments: Iterable[ExpandedWord], lifted: frozenset[str]) -> Reading:
    reading, rest = Reading(program), deque(arguments)
    while rest:
        before = rest[0]
        try:
            _step(reading, rest)
        except Refused as refused:
            if refused.rule not in lifted:
                raise
            # An unknown option may take any of the next words, and so hides the subcommand.
            if refused.rule == "shell.option" and reading.program.subcommands:
                _require(lifted, "shell.subcommand", refused)
            reading.unread = [before, *rest]
            return reading
    if reading.program.subcommands == "required" and "--version" not in reading.seen:
        _require(lifted, "shell.subcommand", _no_subcommand(reading.program))
    return reading


def meanings(reading: Reading, *, piped: bool) -> list[Meaning]:
    """The options' values and then the operands, each with its kind."""
    program, operands = reading.program, reading.operands
    values, skipped = list(reading.values), 0
    if program.first and operands and program.first_unless.isdisjoint(reading.seen):
        values.append(Meaning(program.first, operands[0]))
        skipped = 1
    for index, operand in enumerate(operands[skipped:], skipped):
        if program.operands is None or index == program.most:
            accepted = "Leave the last out; to write a file, use > FILE."
            raise _bad_operand(program, "so many operands", accepted)
        if program.operands_need and program.operands_need.isdisjoint(reading.seen):
            raise _bad_operand(program, "a name, which it would create", "Add --list.")
        values.append(Meaning(program.operands, operand))
        if program.operands == "revision" and reading.dashes_at in range(index + 1):
            values.append(Meaning("read", operand))
    from_pipe = piped and program.prefers_pipe and "--files" not in reading.seen
    if len(operands) == skipped and (program.reads_cwd or reading.is_recursive) and not from_pipe:
        values.append(Meaning("read", ExpandedWord(".")))
    return values


def _step(reading: Reading, rest: deque[ExpandedWord]) -> None:
    program, argument = reading.program, rest.popleft()
    text = argument.text
    if program.style == "find":
        _find_step(reading, argument, rest)
    elif (
        not text.startswith("-")
        or text == "-"
        or reading.dashes_at is not None
        or program.style == "text"
        or (program.style == "builtin" and reading.operands)
    ):
        _operand(reading, argument)
    elif text == "--" and not (program.subcommands or program.ignores_dashes):
        reading.dashes_at = len(reading.operands)
    elif text.startswith("--"):
        name, equals, value = text.partition("=")
        _option(reading, name, value if equals else None, rest)
    elif not (program.counts and _COUNT.fullmatch(text)):
        for index, letter in enumerate(text[1:], 2):
            name = "-" + letter
            if name not in program.flags:
                _option(reading, name, text[index:] or None, rest)
                break
            reading.seen.add(name)


def _operand(reading: Reading, argument: ExpandedWord) -> None:
    program = reading.program
    if not program.subcommands:
        reading.operands.append(argument)
        return
    subcommand = rules_for(f"{program.name} {argument.text}")
    if subcommand is None or argument.matched or " " in argument.text:
        raise _no_subcommand(program, argument.text)
    reading.program, reading.seen = subcommand, set()


def _option(reading: Reading, name: str, attached: str | None, rest: deque[ExpandedWord]) -> None:
    program = reading.program
    kinds = program.values.get(name, ())
    reading.seen.add(name)
    if name in program.attached or (
        name in program.flags if attached is None else f"{name}=" in program.attached
    ):
        if kinds and attached is not None:
            reading.values.append(Meaning(kinds[0], ExpandedWord(attached)))
        return
    if not kinds or f"{name}=" in program.attached:
        raise _bad_option(program, name)
    if attached is not None:
        # ripgrep drops the = of -f=FILE, and tree reads what is attached as more options.
        if program.style == "separate" or (kinds != ("text",) and attached.startswith("=")):
            raise _bad_operand(program, f"a value attached to {name}", "Put a space between them.")
        reading.values.append(Meaning(kinds[0], ExpandedWord(attached)))
        return
    for kind in kinds[: len(rest)]:
        value = rest.popleft()
        # Git reads its arguments in several passes, and each may take such a value for an option.
        if program.style == "git" and value.text.startswith("-"):
            accepted = "Attach it, as in --option=VALUE."
            raise _bad_operand(program, f"a value for {name} that starts with -", accepted)
        late = program.style == "getopt" and not program.first and bool(reading.operands)
        reading.values.append(Meaning(kind, value, late))


def _find_step(reading: Reading, argument: ExpandedWord, rest: deque[ExpandedWord]) -> None:
    """Folders come first. Then each test is a word of its own."""
    text = argument.text
    if text.startswith("-") or text in _FIND_OPERATORS:
        _option(reading, text, None, rest)
    elif reading.seen:
        accepted = "Put folders first, and patterns in quotes."
        raise _bad_operand(reading.program, "a word that belongs to no test", accepted)
    else:
        reading.operands.append(argument)


def _require(lifted: frozenset[str], rule: str, refused: Refused) -> None:
    if rule not in lifted:
        raise refused


def _no_subcommand(program: Program, detail: str = "") -> Refused:
    accepted = subcommands_of(program)
    return refusal("shell.subcommand", "", detail, program=program.name, accepted=accepted)


def _bad_option(program: Program, name: str) -> Refused:
    accepted = program.options
    return refusal("shell.option", shown(name), name, program=program.name, accepted=accepted)


def _bad_operand(program: Program, what: str, accepted: str) -> Refused:
    return refusal("shell.operand", what, program=program.name, accepted=accepted)
