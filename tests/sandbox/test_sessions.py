"""Sessions on real sandboxes. The probes are harmless: each looks for a canary, or sleeps."""

import asyncio
import contextlib
import os
import subprocess
import sys
import uuid

import pytest

from mantlet import Refused
from mantlet.sandbox import Sandbox, pool
from mantlet.sandbox.contract import Job, Limits, Spec
from mantlet.sandbox.sessions import SessionKey, SessionLimits, Sessions
from tests.sandbox.tiers import descendants, in_soak, is_running, prepared
from tests.support.clients import eventually
from tests.support.programs import ROOT, require

pytestmark = pytest.mark.slow

TIERS = ["namespace", "landlock", "gvisor", "container"]
ROOMY = {"timeout_seconds": 40, "cpu_cores": 2, "workers": 1}
SPIN = "def spin():\n    while True: pass\n"


def opened(tier="namespace", **limits):
    capacity = pool.Capacity(workers=1, running=4, queue=16)
    spec = Spec(limits=Limits(**{"timeout_seconds": 40, "cpu_cores": 2, **limits}))
    require({"gvisor": "runsc", "container": "podman"}.get(tier, "bwrap"))
    return pool.opened(tier, spec, capacity, require_limits=False)


async def call(workers, sessions, key, code, kind="python"):
    with sessions.use(key) as session:
        return await workers.run(Job(kind, code), session=session)


async def until(condition):
    async with asyncio.timeout(40):
        while not condition():
            await asyncio.sleep(0.02)


async def refusal(work):
    with pytest.raises(Refused) as caught:
        await work
    return f"{caught.value.rule}: {caught.value}"


@pytest.mark.parametrize("tier", TIERS)
async def test_state_stays_in_its_session_and_passes_to_no_other(tier):
    canary = uuid.uuid4().hex
    leave = f"""
import json, os, subprocess
secret = json.secret = os.environ["SECRET"] = "{canary}"
for path in ("file", ".hidden", "/dev/shm/file")[: 2 + os.access("/dev/shm", os.W_OK)]:
    open(path, "w").write(secret)
child = subprocess.Popen(["sh", "-c", "sleep 60; :", secret])
"""
    look = """
import glob, json, os
def read(path):
    try: return open(path, errors="replace").read()
    except OSError: return ""
paths = ["file", ".hidden", "/dev/shm/file", *glob.glob("/proc/[0-9]*/cmdline")]
print(globals().get("secret"), vars(json).get("secret"), os.environ, [read(p) for p in paths])
"""
    mine = SessionKey("ann", "s", "chat")
    others = [
        SessionKey("bob", "s", "chat"),
        SessionKey("ann", "s"),
        SessionKey("ann", "t", "chat"),
    ]
    async with opened(tier) as workers:
        sessions = Sessions(SessionLimits())
        first = await call(workers, sessions, mine, leave)
        assert (first.is_new_session, first.files) == (True, {"file": canary.encode()}), first
        for key in others if tier == "namespace" else others[:1]:
            run = await call(workers, sessions, key, look)
            assert (run.exit_code, run.is_new_session, canary in repr(run)) == (0, True, False)
        run = await call(workers, sessions, mine, look)
        assert (run.is_new_session, run.files, run.notes) == (False, {}, [])
        assert run.stdout.count(canary) >= 5
        assert (await call(workers, sessions, mine, "cat file", "shell")).stdout == canary
        if tier == "namespace":  # on any tier, these get a new worker as another session does
            assert canary not in repr(await workers.run(Job("python", look)))
            assert sessions.end(mine)
            run = await call(workers, sessions, mine, look)
            assert (run.is_new_session, canary in repr(run)) == (True, False)
        sessions.close()


HOLDER = """
import asyncio, sys
from mantlet.sandbox import Sandbox

async def main():
    async with Sandbox(sys.argv[1], workers=1, timeout_seconds=300) as box:
        for name in ("idle", "busy"):
            await box.run_shell(f"setsid sh -c 'sleep 300; :' {sys.argv[2][::-1]} &", session=name)
        busy = asyncio.create_task(box.run_shell("sleep 300", session="busy"))
        await asyncio.sleep(0.1)
        print(flush=True)
        await busy

asyncio.run(main())
"""


def with_word(word):
    """A container's processes are no descendants of whoever asked for it."""
    found = set()
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError), open(f"/proc/{name}/cmdline", "rb") as file:
            found |= {int(name)} if word.encode() in file.read() else set()
    return found


# For the last two, tests/soak/test_analysis.py shows this of an idle session.
@pytest.mark.parametrize("tier", [*TIERS[:2], *map(in_soak, TIERS[2:])])
async def test_no_session_outlives_a_killed_host(tier):
    async with prepared(tier, Spec()):  # skips here if the tier cannot be had
        pass
    word = uuid.uuid4().hex
    command = [sys.executable, "-c", HOLDER, tier, word[::-1]]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=ROOT) as holder:
        try:
            assert holder.stdout.readline()
            # gVisor's processes show on the host only as its own.
            eventually(lambda: tier == "gvisor" or len(with_word(word)) >= 2)
            started = descendants(holder.pid) | with_word(word)
        finally:
            holder.kill()
    assert started
    eventually(lambda: not any(map(is_running, started)), 40)


async def test_a_session_survives_ordinary_failures_and_takes_calls_in_order():
    async with Sandbox("namespace", **ROOMY) as box:

        def python(code):
            return box.run_python(code, session="s")

        await python("import time\nseen = []\ndef half(n):\n    return n / 0")
        failed = await python("half(4)")
        assert "line 4, in half\n    return n / 0" in failed.stderr
        assert "_agent" not in failed.stderr
        assert [(await python(code)).exit_code for code in ("exit(3)", "(", "1")] == [3, 1, 0]
        calls = [
            python(f"time.sleep({0.02 * (n % 2)}); seen += [{n}]; print({n})") for n in range(6)
        ]
        assert [run.stdout for run in await asyncio.gather(*calls)] == [f"{n}\n" for n in range(6)]
        assert (await python("seen")).value == "[0, 1, 2, 3, 4, 5]"

        await python("import asyncio\nawait asyncio.sleep(0)\nloop = asyncio.get_running_loop()")
        assert (await python("asyncio.run(asyncio.sleep(0, 1))")).value == "1"
        assert (
            await python("await asyncio.sleep(0)\nloop is asyncio.get_running_loop()")
        ).value == "True"

        first = "set -e; mkdir d; cd d; A='x y'; export B=2; f() { echo $A $B; }; exit 4"
        assert (await box.run_shell(first, session="s")).exit_code == 4
        run = await box.run_shell("f; pwd; sh -c 'echo $A$B'", session="s")
        assert (run.stdout, run.stderr, run.notes) == ("x y 2\n/tmp/d\n2\n", "", [])
        assert "not kept" in (await box.run_shell("exec true", session="s")).notes[0]
        assert [await box.end_session("s") for _ in range(2)] == [True, False]
        assert (await python("1")).is_new_session


@pytest.mark.parametrize("tier", ["namespace", "gvisor"])
async def test_output_of_an_earlier_call_is_told_apart(tier):
    require("runsc" if tier == "gvisor" else "bwrap")
    async with Sandbox(tier, **ROOMY) as box:
        await box.run_python("import os; os.close(1)", session="s")
        assert (await box.run_python("print(1)", session="s")).stdout == "1\n"
        await box.run_shell("mkfifo .go .done; (read <.go; echo old; echo >.done) &", session="s")
        run = await box.run_shell("echo >.go; read <.done; echo new", session="s")
        assert (run.stdout, run.background, run.notes) == ("new\n", "old\n", [])
        start = "from threading import *\ngo = Event()\n"
        start += "thread = Thread(target=lambda: go.wait() and print('old')); thread.start()"
        assert not (await box.run_python(start, session="s")).notes
        run = await box.run_python("go.set(); thread.join()", session="s")
        assert (run.stdout, run.background) == ("old\n", "")
        assert "earlier call" in run.notes[0]
        assert not (await box.run_python("print(1)", session="s")).notes


async def test_a_session_that_ends_says_so_once_and_runs_nothing():
    async with Sandbox("namespace", **ROOMY, cpu_seconds=0.5, disk_mb=2, memory_mb=64) as box:
        burn = "import time\nend = time.process_time() + 0.2\nwhile time.process_time() < end: pass"
        for _ in range(4):  # the limit is for each call
            run = await box.run_python(burn, session="s")
            assert (run.limit, run.session_ended, run.cpu_seconds < 0.5) == (None, None, True)
        for code, words in [
            (SPIN + "spin()", "0.5 s of CPU time"),
            ("bytearray(99 << 20)", "64 MB of memory"),
            ("open('big', 'wb').write(bytes(3 << 20))", "2 MB of files"),
            ("import os; os._exit(0)", "exit code 0"),
        ]:
            ending, waiting = (box.run_python(text, session="s") for text in (code, "1"))
            run, said = await asyncio.gather(ending, refusal(waiting))
            assert words in run.session_ended
            assert said.startswith("sandbox.session_lost")
            assert words in said
        for code in (
            SPIN + "import threading; threading.Thread(target=spin).start()",
            "import os; os.system('while :; do :; done &')",
        ):
            assert (await box.run_python(code, session="s")).is_new_session
            await until(lambda: not box._sessions.find(SessionKey("", "s")))
            assert "CPU time between calls" in await refusal(box.run_python("1", session="s"))


async def test_cancelling_ends_a_session_only_if_the_code_had_begun():
    async with opened() as workers:
        sessions, key = Sessions(SessionLimits()), SessionKey("ann", "s")
        await call(workers, sessions, key, "x = 1")
        first, waiting = (
            asyncio.create_task(call(workers, sessions, key, code)) for code in ("x", "x = 2")
        )
        await asyncio.sleep(0)
        waiting.cancel()
        assert (await first).value == (await call(workers, sessions, key, "x")).value == "1"

        running = asyncio.create_task(call(workers, sessions, key, "sleep 60", "shell"))
        await asyncio.sleep(0)
        running.cancel()
        assert "cancelled" in await refusal(call(workers, sessions, key, "x"))
        assert (await call(workers, sessions, key, "1")).is_new_session

        running = asyncio.create_task(call(workers, sessions, key, "sleep 60", "shell"))
        await asyncio.sleep(0)
        sessions.end(key)
        assert "on request" in await refusal(running)


async def test_sessions_are_limited_in_number_and_expire():
    sessions = Sessions(SessionLimits(total=3, per_owner=2))
    async with opened() as workers, opened() as elsewhere:

        def use(*key, code="1"):
            return call(workers, sessions, SessionKey(*key), code)

        assert "sandbox.invalid" in await refusal(
            use("ann", "refused", code="\0")
        )  # holds no place
        await use("ann", "a")
        await use("ann", "private", "another chat")
        said = await refusal(use("ann", "c"))
        assert said.startswith("sandbox.too_many_sessions: you have 2")
        assert "('a')" in said
        await use("bob", "a")
        assert "the server has 3" in await refusal(use("cy", "a"))
        key = SessionKey("bob", "a")
        assert "another tier" in await refusal(call(elsewhere, sessions, key, "1"))
        assert not (await use("bob", "a")).is_new_session

        sessions.find(key).last_used -= sessions.limits.idle_seconds
        await until(lambda: not sessions.find(key))
        assert (await use("cy", "a")).is_new_session
        assert "no call for 1800 s" in await refusal(use("bob", "a"))
        for name in ("", "a\nb", "x" * 129, 7):
            assert "sandbox.invalid" in await refusal(use("bob", name))
        sessions.close()


async def test_wasm_shows_a_value_and_refuses_the_rest_by_name():
    async with Sandbox("wasm", **ROOMY) as box:
        run = await box.run_python("display([1]); open('a', 'w').close(); 6 * 7")
        assert (run.stdout, run.value) == ("[1]\n", "42")
        assert "do not come back" in run.notes[0]
        assert "no top-level `await`" in (await box.run_python("await x")).stderr
        assert "wasm sandbox has no sessions" in await refusal(box.run_python("", session="s"))
        assert "takes no files" in await refusal(box.run_python("", files={"a": ""}))
