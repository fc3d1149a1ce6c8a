"""Ordinary programs behave under the agent as they do under plain Python."""

import pytest

from mantlet.sandbox import Sandbox
from tests.support.programs import require

pytestmark = pytest.mark.slow

POOL = "from concurrent.futures import ThreadPoolExecutor as Pool; import time\n"
SPAWN = """
import multiprocessing
def greet(): print(1)
if __name__ == "__main__":
    child = multiprocessing.get_context("spawn").Process(target=greet)
    child.start()
"""


@pytest.fixture(scope="module")
def box():
    require("bwrap")
    with Sandbox("namespace").blocking() as box:
        yield box


@pytest.mark.parametrize(
    "code",
    [
        POOL + "pool = Pool(2); print(*pool.map(abs, [-1]))",
        POOL + "list(Pool(48).map(time.sleep, [0.1] * 48)); print(1)",
        "import sys, threading; threading.Timer(0.1, print, [1]).start(); sys.exit(0)",
        "import ctypes; ctypes.CDLL(None).puts(b'1')",
        "out = open(1, 'w', closefd=False); out.write('1\\n')",
        "import getpass, importlib.util; getpass.getuser()\n"
        "print(int(not importlib.util.find_spec('pip')))",
        SPAWN,
    ],
)
def test_python(box, code):
    run = box.run_python(code)
    assert (run.stdout, run.exit_code, run.limit) == ("1\n", 0, None), run.stderr


def test_a_long_command_runs(box):
    assert box.run_shell(f"wc -c <<END\n{'a' * 200_000}\nEND").stdout == "200001\n"


def test_a_result_is_not_blown_up_by_escapes_or_lost_to_an_exit(box):
    assert box.run_data_transform("result = 'é' * 200_000; exit()", None).result == "é" * 200_000


@pytest.mark.parametrize(
    ("command", "limit"),
    [
        ("python3 -c 'bytearray(400 << 20)'", "memory"),
        ("head -c 99M /dev/zero >/dev/shm/f", "disk"),
    ],
)
def test_a_limit_hit_from_the_shell_is_named(box, command, limit):
    assert box.run_shell(command).limit == limit
