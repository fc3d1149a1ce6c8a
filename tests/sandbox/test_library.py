import asyncio
import os
import sys
import venv

import pytest

from mantlet import Refused
from mantlet.model import SetupError
from mantlet.sandbox import Run, Sandbox
from tests.sandbox.tiers import descendants
from tests.support.clients import eventually


@pytest.mark.slow
async def test_each_kind_of_job_with_relative_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    (tmp_path / "data/a").write_text("given")
    venv.create("env", symlinks=True)
    [packages] = tmp_path.glob("env/lib/*/site-packages")
    (packages / "granted.py").write_text("ANSWER = 42")
    async with Sandbox(inputs=["data"], python="env", memory_mb=64) as box:
        python, shell, transform, greedy = await asyncio.gather(
            box.run_python("import granted; print(granted.ANSWER)"),
            box.run_shell(f"cat {tmp_path}/data/a; exit 3"),
            box.run_data_transform("result = [n / 2 for n in input_data]", (0.2, 2**70)),
            box.run_python("b'x' * (100 << 20)"),
        )
        with pytest.raises(Refused, match="cannot be sent as JSON"):
            await box.run_data_transform("result = 1", object())
    assert isinstance(python, Run)
    assert (python.stdout, shell.stdout, shell.exit_code) == ("42\n", "given", 3)
    assert transform.result == [0.1, 2.0**69]
    assert greedy.limit == "memory"
    with pytest.raises(RuntimeError, match="not open"):
        await box.run_python("")


@pytest.mark.slow
def test_the_blocking_form_leaves_nothing():
    before = descendants(os.getpid())
    with Sandbox().blocking() as box:
        assert [box.run_python(f"print({n})").stdout for n in range(3)] == ["0\n", "1\n", "2\n"]
        assert box.run_shell("echo a").stdout == "a\n"
        assert box.run_data_transform("result = input_data", {"a": None}).result == {"a": None}
    eventually(lambda: descendants(os.getpid()) <= before)
    with pytest.raises(RuntimeError, match="not open"):
        box.run_python("")


@pytest.mark.slow
async def test_leaving_ends_a_job_that_is_running():
    async with Sandbox(timeout_seconds=600) as box:
        job = asyncio.create_task(box.run_python("import time; time.sleep(600)"))
        await asyncio.sleep(0.05)
    with pytest.raises(Refused) as caught:
        await job
    assert caught.value.rule == "sandbox.failed"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"memory_mb": 0}, "memory_mb must be a whole number above 0"),
        ({"disk_mb": None}, "disk_mb must be a whole number above 0"),
        ({"workers": 1.5}, "workers must be a whole number"),
        ({"timeout_seconds": float("nan")}, "timeout_seconds must be a number"),
        ({"inputs": "/data"}, "takes a list"),
        ({"inputs": [""]}, "empty"),
        ({"inputs": [sys.executable]}, "not a folder"),
        ({"python": os.path.dirname(__file__)}, "not a Python environment"),
        ({"inputs": ["/"]}, "would cover"),
        ({"tier": "chroot"}, "Use one of: wasm"),
        ({"inputs": ["."], "protected": [".."]}, "never shown"),
    ],
)
def test_a_mistake_is_named(arguments, words):
    mistakes = (ValueError, TypeError, SetupError)
    with pytest.raises(mistakes, match=words), Sandbox(**arguments).blocking():
        pass
