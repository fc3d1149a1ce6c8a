"""The compiled filter, on a small interpreter: a host can run only its own architecture's."""

import errno
import struct

import pytest

from mantlet.sandbox.seccomp.filter import FOREIGN, MACHINES, Filter
from mantlet.sandbox.seccomp.rules import ABSENT, FORBIDDEN, NEWEST

ALLOW, REPORT, FAIL = 0x7FFF0000, 0x7FC00000, 0x50000
READ = {"x86_64": 0, "aarch64": 63}
I386 = 0x40000003

pytestmark = pytest.mark.parametrize("machine", MACHINES)


def verdict(machine, number, *arguments, architecture=None):
    padded = (*arguments, 0, 0, 0, 0, 0, 0)[:6]
    data = struct.pack("<II7Q", number, architecture or MACHINES[machine], 0, *padded)
    program = list(struct.iter_unpack("<HBBI", Filter(machine).program))
    at = value = 0
    while True:
        operation, yes, no, operand = program[at]
        at += 1
        if operation == 0x06:
            return operand
        if operation == 0x20:
            (value,) = struct.unpack_from("<I", data, operand)
        else:
            holds = {0x15: value == operand, 0x25: value > operand, 0x45: value & operand}
            at += yes if holds[operation] else no


def test_each_number_gets_what_the_tables_say(machine):
    rules = Filter(machine)
    assert len(set(rules.numbers.values())) == len(rules.numbers)
    for number in range(NEWEST + 3):
        name = rules.name_of(MACHINES[machine], number)
        absent = name in ABSENT or number > NEWEST
        expected = REPORT if name in FORBIDDEN else FAIL | errno.ENOSYS if absent else ALLOW
        assert verdict(machine, number, 1) == expected, (number, name)


def test_other_calling_conventions_get_nothing(machine):
    assert verdict(machine, READ[machine]) == ALLOW
    assert verdict(machine, READ[machine], architecture=I386) == REPORT
    assert verdict(machine, 0x40000000 | READ[machine]) == REPORT
    rules = Filter(machine)
    assert rules.name_of(I386, rules.numbers["ptrace"]) == FOREIGN


@pytest.mark.parametrize(
    ("call", "arguments", "expected"),
    [
        ("clone", [0x01200011], ALLOW),  # fork
        ("clone", [0x003D0F00], ALLOW),  # a thread
        *(("clone", [1 << bit | 17], REPORT) for bit in (17, 25, 26, 27, 28, 29, 30)),
        ("ioctl", [0, 0x5401], ALLOW),
        *(("ioctl", [0, it], REPORT) for it in (0x5412, 0x541C, 0x5423, 1 << 32 | 0x5412)),
        ("seccomp", [1, 0], ALLOW),
        ("seccomp", [1, 8], FAIL | errno.EPERM),
        *(("socket", [family, 1, 6], ALLOW) for family in (1, 2, 10)),
        *(("socket", [family, 1], REPORT) for family in (17, 38, 40)),
        ("socket", [16, 3, 0], ALLOW),
        ("socket", [16, 3, 9], FAIL | errno.EPROTONOSUPPORT),
        ("socketpair", [1, 1], ALLOW),
        ("socketpair", [30, 1], REPORT),
        ("fchmod", [3, 0o755], ALLOW),
        ("fchmod", [3, 0o4755], REPORT),
        ("fchmodat", [3, 0o4755, 0o2775], ALLOW),
        ("fchmodat", [3, 0, 0o4755], REPORT),
        ("openat", [3, 0, 0o101, 0o666], ALLOW),
        ("openat", [3, 0, 0, 0o4755], ALLOW),  # the mode is not read
        ("openat", [3, 0, 0o101, 0o4755], REPORT),
    ],
)
def test_some_calls_are_judged_by_their_arguments(machine, call, arguments, expected):
    assert verdict(machine, Filter(machine).numbers[call], *arguments) == expected
