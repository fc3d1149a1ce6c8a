import pytest

from mantlet.sandbox.contract import Limits, Run
from mantlet.sandbox.watching import Watcher, notes


def run(mb=10, cpu=0.01, **rest):
    return Run(peak_memory_bytes=mb << 20, cpu_seconds=cpu, **rest)


@pytest.mark.parametrize(
    ("before", "last", "rules"),
    [
        ([], run(), []),
        ([], run(exit_code=1), []),
        ([], run(syscalls={"mount": 1}), ["syscall"]),
        ([], run(256, limit="memory"), ["limit"]),
        ([], run(240), ["near_limit"]),
        ([], run(cpu=9.5), ["near_limit"]),
        ([run()] * 3, run(150), []),
        ([run()] * 20, run(150), ["above_norm"]),
        ([run()] * 20, run(cpu=2), ["above_norm"]),
        ([run()] * 20, run(60, 0.5), []),
        ([run(100)] * 20, run(150), []),
        ([run()] * 20 + [run(256, limit="memory")] * 20, run(150), ["above_norm"]),
    ],
)
def test_what_is_unusual(before, last, rules):
    watcher = Watcher(Limits())
    for earlier in before:
        watcher.findings(earlier)
    assert [it.rule for it in watcher.findings(last)] == [f"sandbox.{rule}" for rule in rules]


def test_notes_are_integers_and_bounded_text():
    noted = notes(run(1, 0.5, limit="time", syscalls={f"call{n}": 2 for n in range(40)}))
    assert (noted["peak_memory_bytes"], noted["cpu_us"]) == (1 << 20, 500_000)
    assert noted["syscalls"].startswith("call0=2 call1=2 ")
    assert noted["syscalls"].endswith(" and 8 more")
    assert {type(value) for value in noted.values()} == {int, str}
