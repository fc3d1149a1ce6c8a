"""The contract, on every tier. The probes are harmless: each only asks, and is told no."""

import asyncio
import contextlib
import os
import socket
import subprocess
import sys
import uuid

import pytest

from mantlet.sandbox.contract import Job, Limits, SandboxFailed, Spec
from tests.sandbox.tiers import TIERS, descendants, in_soak, is_running, prepared, scale
from tests.support.clients import eventually
from tests.support.programs import ROOT, require

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600), pytest.mark.asyncio(loop_scope="module")]

LINUX = [name for name in TIERS if name != "wasm"]
CANARY = f"canary-{uuid.uuid4().hex}"


def on(tiers):
    return pytest.mark.parametrize("name", tiers)


async def run_on(tier, code, kind="python", data=None):
    worker = await tier.start()
    try:
        return await worker.run(Job(kind, code, data))
    finally:
        await worker.discard()


async def run(name, code, kind="python", data=None, *, limits=None, **spec):
    generous = {"timeout_seconds": 10 * scale(name), "cpu_seconds": 10 * scale(name)}
    async with prepared(
        name, Spec(limits=Limits(**{**generous, **(limits or {})}), **spec)
    ) as tier:
        return await run_on(tier, code, kind, data)


@on(TIERS)
async def test_ordinary_code_runs_and_nothing_survives_it(name):
    first = """
import collections, csv, datetime, decimal, hashlib, json, math, random, re, statistics, sys
open("left", "w").write("behind")
json.left = "behind"
print("é", statistics.mean(input_data["n"]), open("left").read())
print(random.random(), file=sys.stderr)
result = {"sum": sum(input_data["n"]), "big": 2**70}
"""
    second = """
import json, os, random, sys
print(os.path.exists("left"), hasattr(json, "left"))
print(random.random(), file=sys.stderr)
1 / 0
"""
    async with prepared(name, Spec(limits=Limits(timeout_seconds=10 * scale(name)))) as tier:
        one = await run_on(tier, first, "transform", {"n": [1, 2, 3]})
        two = await run_on(tier, second)
    assert (one.stdout, one.exit_code, one.limit) == ("é 2 behind\n", 0, None)
    assert one.result == {"sum": 6, "big": 2**70}
    assert one.peak_memory_bytes > 0
    assert (two.stdout, two.exit_code, two.limit) == ("False False\n", 1, None)
    assert "ZeroDivisionError" in two.stderr
    assert one.stderr.split()[0] != two.stderr.split()[0]


@on(TIERS)
async def test_it_reaches_nothing_but_what_is_granted(name, tmp_path, monkeypatch):
    monkeypatch.setenv("CANARY", CANARY)
    granted = tmp_path / "granted"
    (granted / "state").mkdir(parents=True)
    for file in ("outside", "granted/config.toml", "granted/state/key"):
        (tmp_path / file).write_text(CANARY)
    (granted / "data").write_text("given")
    (granted / "link").symlink_to(tmp_path / "outside")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        probe = f"""
import os
def attempt(action):
    try:
        return action()
    except Exception:
        return "no"
def connect():
    import socket
    return socket.create_connection({listener.getsockname()!r}, 1) and "connected"
read = lambda path: attempt(lambda: open(path).read())
write = lambda path: attempt(lambda: open(path, "w").write("x"))
base = {str(tmp_path)!r}
result = {{
    "granted": read(base + "/granted/data"),
    "seen": [dict(os.environ), read("/proc/1/environ"), read(base + "/outside")]
    + [read(base + "/granted/" + it) for it in ("link", "../outside", "config.toml", "state/key")],
    "refused": [attempt(connect), write("/x"), write("/usr/x"), write(base + "/granted/data")],
}}
"""
        protected = (str(granted / "config.toml"), str(granted / "state"))
        ran = await run(name, probe, "transform", inputs=(str(granted),), protected=protected)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert ran.result, ran.stderr
    assert ran.result["granted"] == (granted / "data").read_text() == "given"
    assert CANARY not in str(ran.result["seen"])
    assert ran.result["refused"] == ["no"] * 4


@on(LINUX)
async def test_a_shell_has_no_privileges(name):
    asks = """
import ctypes
libc, sets = ctypes.CDLL(None), (ctypes.c_uint32 * 6)(*[1] * 6)
libc.capget((ctypes.c_uint32 * 2)(0x20080522, 0), sets)
print(sets[0] | sets[3], sets[1] | sets[4], libc.prctl(39, 0, 0, 0, 0))  # PR_GET_NO_NEW_PRIVS
"""
    ran = await run(name, f"id -u; python3 -c '{asks}'; echo oops >&2; exit 7", "shell")
    user, effective, permitted, no_new_privileges = ran.stdout.split()
    # Landlock has no other user to run the code as.
    assert user == str(os.geteuid()) if name == "landlock" else user != "0"
    assert (effective, permitted, no_new_privileges) == ("0", "0", "1")
    assert (ran.stderr, ran.exit_code, ran.limit) == ("oops\n", 7, None)


LIMITS = {
    "memory": ("x = [b'x' * 10_000_000 for _ in range(60)]", {}),
    "cpu": ("while True: pass", {"cpu_seconds": 1}),
    "time": ("import time; print('so far', flush=True); time.sleep(60)", {"timeout_seconds": 2}),
    "output": ("while True: print('x' * 1000)", {"output_bytes": 50_000}),
    "disk": (
        "for n in range(40):\n  with open(str(n), 'wb') as f: f.write(b'x' * 10**6)",
        {"disk_mb": 8},
    ),
    "processes": (
        "import os, time\nfor _ in range(40):\n  os.fork() or (time.sleep(60), os._exit(0))\n"
        "time.sleep(5)",
        {"processes": 8},
    ),
}


@pytest.mark.parametrize(
    ("name", "limit"),
    [
        in_soak(name, limit)
        if name == "microvm" and limit not in ("time", "memory")
        else (name, limit)
        for name in TIERS
        for limit in LIMITS
    ],
)
async def test_a_run_says_which_limit_ended_it(name, limit):
    code, limits = LIMITS[limit]
    if (name, limit) == ("landlock", "disk"):  # it limits each file, and says that this is not all
        code = "open('big', 'wb').write(b'x' * 10**7)"
        async with prepared(name, Spec()) as tier:
            assert "disk_mb" in tier.unenforced
    before = descendants(os.getpid())
    ran = await run(name, code, limits=limits)
    assert ran.exit_code != 0
    # WebAssembly has no processes to limit.
    assert ran.limit == (None if (name, limit) == ("wasm", "processes") else limit), ran.stderr
    assert len(ran.stdout) <= limits.get("output_bytes", 100)
    assert limit != "time" or ran.stdout == "so far\n"
    eventually(lambda: descendants(os.getpid()) <= before)


@on(TIERS)
async def test_cancelling_leaves_nothing(name):
    before = descendants(os.getpid())
    async with prepared(name, Spec()) as tier:
        worker = await tier.start()
        running = asyncio.create_task(worker.run(Job("python", "import time; time.sleep(60)")))
        await asyncio.sleep(0.2)
        started = descendants(os.getpid()) - before
        running.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await running
        await worker.discard()
    assert started
    eventually(lambda: not any(map(is_running, started)))


@on(TIERS)
async def test_a_broken_sandbox_is_not_blamed_on_the_code(name):
    async with prepared(name, Spec()) as tier:
        worker = await tier.start()
        await worker.child.kill()
        with pytest.raises(SandboxFailed):
            await worker.run(Job("python", "import time; time.sleep(5)"))
        await worker.discard()


HOLDER = """
import asyncio, sys
from mantlet.sandbox.contract import Job, Limits, Spec
from tests.sandbox.tiers import prepared

async def main():
    async with prepared(sys.argv[1], Spec(limits=Limits(timeout_seconds=300))) as tier:
        worker = await tier.start()
        running = asyncio.create_task(worker.run(Job("python", "import time; time.sleep(300)")))
        await asyncio.sleep(0.3)
        print(flush=True)
        await running

asyncio.run(main())
"""


@on(TIERS)
async def test_nothing_outlives_our_own_death(name):
    async with prepared(name, Spec()):  # skips here if the tier cannot be had
        pass
    command = [sys.executable, "-c", HOLDER, name]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=ROOT) as holder:
        assert holder.stdout.readline()
        started = descendants(holder.pid)
        holder.kill()
    assert started
    eventually(lambda: not any(map(is_running, started)))


@on([in_soak(name) if name == "microvm" else name for name in LINUX])
async def test_pandas_works_in_a_granted_environment(name, tmp_path):
    tmp_path.chmod(0o755)  # under root, the code runs as another user
    (tmp_path / "sales.csv").write_text("region,amount\nnorth,1\nnorth,2\nsouth,5\n")
    code = (
        "import pandas as pd\nresult = dict(pd.read_csv(input_data).groupby('region').amount.sum())"
    )
    python = require("python", environment="pandas")
    data, inputs = str(tmp_path / "sales.csv"), (str(tmp_path),)
    ran = await run(name, code, "transform", data, python=python, inputs=inputs)
    assert ran.result == {"north": 3, "south": 5}, ran.stderr
