import os
import sys
import time

import pytest

from mantlet.cli.common import progress
from mantlet.cli.common.progress import ProgressLine


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr(progress, "_TICK_SECONDS", 0.001)


def test_a_terminal_sees_the_count_and_is_left_clean(monkeypatch):
    screen, terminal = os.openpty()
    seen = b""
    with open(screen, "rb", 0) as reader, open(terminal, "w") as stderr:
        monkeypatch.setattr(sys, "stderr", stderr)
        with ProgressLine("Reading \x1b[2J") as shown:
            assert sum(shown.counted([1] * 1500)) == 1500
            while b"Reading \\u001b[2J: 1,500 records" not in seen:
                seen += reader.read(4096)
        print("end", end="", file=stderr, flush=True)
        while not seen.endswith(b"end"):
            seen += reader.read(4096)
    *_, last, wiped, _ = seen.split(b"\r")
    assert wiped == b" " * len(last)
    assert not set(b"\n\x1b") & set(seen)


def test_a_pipe_sees_nothing(capfd):
    with ProgressLine("Reading"):
        time.sleep(0.02)
    assert capfd.readouterr() == ("", "")
