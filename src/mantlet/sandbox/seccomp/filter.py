"""Compiles the tables of `rules.py` to the classic BPF that the kernel runs."""

import errno
import struct
from collections.abc import Iterator, Mapping, Sequence

from mantlet.sandbox.seccomp.rules import (
    ABSENT,
    CONDITIONAL,
    FORBIDDEN,
    INSPECTED,
    NEWEST,
    ArgTest,
    CallRule,
    Numbers,
)

MACHINES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
"""Each with its AUDIT_ARCH, in the order of the tables' columns. Both are little-endian."""
FOREIGN = "foreign_abi"
"""The name under which any 32-bit or x32 call is reported."""

_X32 = 0x40000000
_LOAD, _IF_EQUAL, _IF_ABOVE, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x25, 0x45, 0x06
_NUMBER, _ARCHITECTURE, _ARGUMENTS = 0, 4, 16  # offsets in `struct seccomp_data`
_ALLOW, _REPORT, _FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000

_Instruction = tuple[int, int, int, int]
"""An operation, how many to skip if it holds, how many if not, and its operand."""


class Filter:
    """The compiled filter for one kind of processor."""

    def __init__(
        self, machine: str, calls: Mapping[str, Numbers] = {}, rules: Sequence[CallRule] = ()
    ) -> None:
        """`rules` come after those of the tables, and `calls` gives the numbers that they need."""
        self._rules = (*CONDITIONAL, *rules)
        column = list(MACHINES).index(machine)
        self._architecture = MACHINES[machine]
        self.numbers = {
            name: number
            for name, row in {**FORBIDDEN, **ABSENT, **INSPECTED, **calls}.items()
            if (number := row[column]) is not None
        }
        self._names = {number: name for name, number in self.numbers.items()}
        self.program = b"".join(
            struct.pack("<HBBI", *instruction) for instruction in self._instructions()
        )

    def name_of(self, architecture: int, number: int) -> str:
        return self._names.get(number, FOREIGN) if architecture == self._architecture else FOREIGN

    def _instructions(self) -> Iterator[_Instruction]:
        # Another calling convention has other numbers, so none of its calls gets through.
        yield _LOAD, 0, 0, _ARCHITECTURE
        yield _IF_EQUAL, 1, 0, self._architecture
        yield _RETURN, 0, 0, _REPORT
        yield _LOAD, 0, 0, _NUMBER
        yield from _return_if(_IF_ANY_BIT, _X32, _REPORT)
        yield from _return_if(_IF_ABOVE, NEWEST, _FAIL | errno.ENOSYS)
        for name, number in self.numbers.items():
            if name in FORBIDDEN or name in ABSENT:
                action = _REPORT if name in FORBIDDEN else _FAIL | errno.ENOSYS
                yield from _return_if(_IF_EQUAL, number, action)
        for rule in self._rules:
            if rule.call in self.numbers:
                yield from _conditional(self.numbers[rule.call], rule)
        yield _RETURN, 0, 0, _ALLOW


def _return_if(test: int, operand: int, action: int) -> list[_Instruction]:
    return [(test, 0, 1, operand), (_RETURN, 0, 0, action)]


def _conditional(number: int, rule: CallRule) -> list[_Instruction]:
    """Built from the end, so that each test knows how much to skip when it fails."""
    rest = [(_RETURN, 0, 0, _REPORT if rule.quietly is None else _FAIL | rule.quietly)]
    for argument in reversed(rule.when):
        load = (_LOAD, 0, 0, _ARGUMENTS + 8 * argument.index)
        rest = [load, *_tests(argument, len(rest)), *rest]
    return [(_LOAD, 0, 0, _NUMBER), (_IF_EQUAL, 0, len(rest), number), *rest]


def _tests(argument: ArgTest, skip: int) -> Iterator[_Instruction]:
    if argument.any_bit:
        yield _IF_ANY_BIT, 0, skip, argument.any_bit
        return
    values = argument.one_of or argument.none_of
    for done, value in enumerate(values, 1):
        left = len(values) - done
        if argument.one_of:
            yield _IF_EQUAL, left, 0 if left else skip, value
        else:
            yield _IF_EQUAL, left + skip, 0, value
