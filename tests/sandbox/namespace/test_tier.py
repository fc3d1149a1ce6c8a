"""What the namespace tier adds to the contract, and whole commands under bubblewrap."""

import asyncio
import contextlib
import json
import os
import subprocess
import sys
import uuid
from pathlib import Path

import msgspec
import pytest

from mantlet.sandbox.contract import Job, Limits, SandboxFailed, Spec, Unavailable
from mantlet.sandbox.namespace.bubblewrap import Bubblewrap
from mantlet.sandbox.namespace.tier import NamespaceTier
from mantlet.sandbox.view import view_of, within
from tests.sandbox.tiers import descendants, is_running, prepared
from tests.support.clients import eventually
from tests.support.programs import ROOT, require

pytestmark = pytest.mark.slow


async def run(code, kind="python", **spec):
    async with prepared("namespace", Spec(**spec)) as tier:
        worker = await tier.start()
        try:
            return await worker.run(Job(kind, code))
        finally:
            await worker.discard()


@contextlib.asynccontextmanager
async def confined(script, *, inputs=(), writable=(), protected=(), env=None, **more):
    try:
        bubblewrap = await Bubblewrap.find()
    except Unavailable as error:
        pytest.skip(str(error))
    writable = list(map(str, writable))
    view = view_of(Spec(inputs=tuple(map(str, inputs))))
    view = msgspec.structs.replace(view, hidden=within(writable, map(str, protected)))
    started = bubblewrap.start(
        ["sh", "-c", script] if isinstance(script, str) else script,
        view=view,
        writable=writable,
        env={**view.environment, **(env or {})},
        cwd=writable[0] if writable else "/tmp",
        disk_mb=8,
        **more,
    )
    child = started.child
    try:
        yield child
    finally:
        await child.kill()
        started.close()
        for fd in (child.stdin, child.stdout, child.stderr):
            os.close(fd)


async def read(fd):
    return (await asyncio.to_thread(os.read, fd, 65536)).decode()


async def outcome(script, **settings):
    async with confined(script, **settings) as child:
        code = await child.wait(30)
        await child.kill()
        return code, await read(child.stdout), await read(child.stderr)


async def test_denied_calls_fail_and_are_counted_by_name():
    code = """
import ctypes, fcntl, termios
libc = ctypes.CDLL(None, use_errno=True)
for _ in range(250):
    libc.unshare(0)
print(libc.unshare(0), ctypes.get_errno(), libc.chroot(b"/missing"), ctypes.get_errno())
fcntl.ioctl(0, termios.TIOCSTI, b"x")  # stdin is /dev/null
"""
    ran = await run(code)
    assert ran.stdout == "-1 1 -1 1\n"
    assert "PermissionError" in ran.stderr
    assert ran.syscalls == {"unshare": 251, "chroot": 1, "ioctl": 1}


ORDINARY = {
    "python": """
import asyncio, multiprocessing, shutil, socket, sqlite3, ssl, subprocess, uuid
if __name__ == "__main__":
    with multiprocessing.Pool(2) as pool:
        assert pool.map(abs, [-1]) == [1]
    asyncio.run(asyncio.to_thread(uuid.uuid1))
    sqlite3.connect("db").execute("create table t (a)")
    shutil.copy2("db", "copy")
    subprocess.run("ls -l | sort; tar cf a.tar db; tar xf a.tar; cp -a db b; id", shell=True)
    try:
        socket.getaddrinfo("localhost", 80, flags=socket.AI_ADDRCONFIG)
    except OSError:
        pass
""",
    "pandas": "import numpy, pandas; pandas.DataFrame(numpy.eye(300) @ numpy.eye(300)).describe()",
}


@pytest.mark.parametrize("name", ORDINARY)
async def test_ordinary_work_reports_nothing(name):
    python = require("python", environment="pandas") if name == "pandas" else None
    ran = await run(ORDINARY[name], python=python)
    assert (ran.exit_code, ran.syscalls) == (0, {}), ran.stderr


async def test_node_reports_nothing():
    node, denied = Path(require("node")).resolve(), []
    script = """require("fs").promises.writeFile("a", "b").then(() =>
        console.log(require("child_process").execSync("cat a").toString()))"""
    command, inputs = [str(node), "-e", script], [node.parents[1]]
    assert await outcome(command, inputs=inputs, on_syscall=denied.append) == (0, "b\n", "")
    assert denied == []


async def test_every_namespace_is_new_and_only_scratch_space_is_writable():
    kinds = ["cgroup", "ipc", "mnt", "net", "pid", "user", "uts"]
    code = f"""
import os, socket
size = lambda it: it.f_blocks * it.f_frsize
result = {{
    "namespaces": [os.readlink("/proc/self/ns/" + it) for it in {kinds}],
    "processes": sorted(filter(str.isdigit, os.listdir("/proc"))),
    "interfaces": [name for _, name in socket.if_nameindex()],
    "sizes": {{
        it: size(os.statvfs(it)) for it in ("/", "/dev", "/dev/shm", "/tmp", "/usr")
        if not os.statvfs(it).f_flag & os.ST_RDONLY
    }},
}}
"""
    seen = (await run(code, "transform", limits=Limits(disk_mb=2))).result
    assert not {os.readlink(f"/proc/self/ns/{it}") for it in kinds} & set(seen.pop("namespaces"))
    assert seen == {
        "processes": ["1", "2"],
        "interfaces": ["lo"],
        "sizes": {"/dev/shm": 2 << 20, "/tmp": 2 << 20},
    }


async def test_a_server_is_not_root_and_its_variables_are_on_no_command_line():
    secret = uuid.uuid4().hex
    before = descendants(os.getpid())
    script = "echo $TOKEN $(ls /proc/self/fd); sleep 60"
    async with confined(script, env={"TOKEN": secret}) as child:
        assert await read(child.stdout) == f"{secret} 0 1 2 3\n"  # 3 is the listing itself
        started = descendants(os.getpid()) - before
        assert not any(secret in Path(f"/proc/{it}/cmdline").read_text() for it in started)
        for pid in {child.pid, *descendants(child.pid)}:
            status = Path(f"/proc/{pid}/status").read_text().splitlines()
            ids = [line.split()[1:] for line in status if line.startswith("Uid:")]
            assert "0" not in ids[0]
            assert pid == child.pid or "Seccomp:\t2" in status
    eventually(lambda: not any(map(is_running, started)))


async def test_a_server_edits_our_files_and_what_it_writes_is_ours(tmp_path):
    (tmp_path / "old").write_text("a\n")
    (tmp_path / "old").chmod(0o600)
    denied = []
    script = "echo b >>old; mkdir new; echo c >new/file; chmod u+s new/file 2>/dev/null; exit 3"
    assert await outcome(script, writable=[tmp_path], on_syscall=denied.append) == (3, "", "")
    assert (tmp_path / "old").read_text() == "a\nb\n"
    made = (tmp_path / "new/file").stat()
    assert (made.st_uid, made.st_gid, made.st_mode & 0o4000) == (os.geteuid(), os.getegid(), 0)
    assert len(denied) == 1
    assert "chmod" in denied[0]


async def test_protected_paths_in_a_writable_root_are_covered_and_stay_put(tmp_path):
    (tmp_path / "a/b/state").mkdir(parents=True)
    (tmp_path / "a/program").mkdir()
    kept = [tmp_path / it for it in ("a/b/state/key", "a/config", "a/program/main")]
    for file in kept:
        file.write_text("canary")
    script = """
exec 2>/dev/null
cat a/b/state/key a/config
for it in a a/b a/b/state a/config a/program; do mv $it moved && echo moved $it; done
for it in a/b/state/key a/config a/program/main; do echo x >$it; rm -f $it; done
echo fine >a/b/note; python3 -c 'import os; os.rename("a/b/note", "note")'; cat note
"""
    protected, inputs = [tmp_path / "a/b/state", tmp_path / "a/config"], [tmp_path / "a/program"]
    ran = await outcome(script, writable=[tmp_path], protected=protected, inputs=inputs)
    assert ran == (0, "fine\n", "")
    assert [file.read_text() for file in kept] == ["canary"] * 3


async def test_a_missing_command_or_folder_is_named(tmp_path):
    code, _, errors = await outcome(["no-such-server"])
    assert code == 127
    assert errors.startswith("no-such-server cannot be run in the sandbox")
    with pytest.raises(SandboxFailed) as failed:
        await run("", inputs=(str(tmp_path / "gone"),))
    assert str(tmp_path / "gone") in failed.value.detail


async def test_nothing_of_ours_is_left_open_or_mounted(tmp_path):
    def held():
        return len(os.listdir("/proc/self/fd")), Path("/proc/self/mountinfo").read_text()

    async with prepared("namespace", Spec(inputs=(str(tmp_path),))) as tier:
        before = held()
        await (await tier.start()).discard()
        after = held()
    assert after[0] <= before[0]
    assert after[1] == before[1]


async def test_it_says_how_to_get_the_tier(tmp_path, monkeypatch):
    with pytest.raises(Unavailable, match=r"no options.*runtime"):
        await NamespaceTier(Spec(options={"runtime": "x"})).prepare()
    require("bwrap")
    usual = os.environ["PATH"]
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(Unavailable, match="Install the package bubblewrap"):
        await Bubblewrap.find()
    (tmp_path / "bwrap").symlink_to("/bin/false")  # as on a host that forbids user namespaces
    monkeypatch.setenv("PATH", f"{tmp_path}:{usual}")
    with pytest.raises(Unavailable, match="user namespaces"):
        await Bubblewrap.find()


# Root's Python may be out of a user's reach, so a first round imports all that the second needs.
UNPRIVILEGED = """
import asyncio, json, os, pathlib, sys, tempfile
from mantlet.sandbox.contract import Limits
from tests.sandbox.namespace.test_tier import outcome, run

async def main():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        secret = pathlib.Path(folder, "a", "secret")
        secret.parent.mkdir()
        secret.write_text("canary")
        script = "exec 2>/dev/null; cat a/secret; mv a b; echo x >new; ls"
        served = await outcome(script, writable=[folder], protected=[secret])
        owner = os.stat(folder + "/new").st_uid
    denied = await run("import ctypes; ctypes.CDLL(None).unshare(0)")
    forks = "import os, time\\nfor _ in range(20): os.fork() or (time.sleep(9), os._exit(0))"
    forked = await run(forks, limits=Limits(processes=4))
    return [os.geteuid() == owner != 0, served[1], denied.syscalls, forked.limit]

if os.geteuid() == 0:
    asyncio.run(main())
    os.setgroups([])
    os.setgid(65534)
    os.setuid(65534)
    sys.executable, sys.base_prefix = "/usr/bin/python3", "/usr"
print(json.dumps(asyncio.run(main())))
"""


def test_it_works_for_an_ordinary_user():
    require("bwrap")
    command = [sys.executable, "-c", UNPRIVILEGED]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == [True, "a\nnew\n", {"unshare": 1}, "processes"]


@pytest.mark.parametrize("is_restricted", [True, False])
async def test_a_failure_names_the_narrow_remedy_and_the_other_tier(
    tmp_path, monkeypatch, is_restricted
):
    """A script fails as bubblewrap does on Ubuntu 24.04. A file stands for AppArmor's switch."""
    program, setting = tmp_path / "bwrap", tmp_path / "setting"
    program.write_text("#!/bin/sh\necho 'setting up uid map: Permission denied' >&2; exit 1")
    program.chmod(0o755)
    setting.write_text(f"{is_restricted:d}\n")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("mantlet.sandbox.namespace.bubblewrap._APPARMOR_RESTRICTS", setting)
    monkeypatch.setattr("mantlet.sandbox.namespace.bubblewrap.stand_in", lambda: None)
    with pytest.raises(Unavailable, match=r'uid map.*sandbox = "landlock"') as raised:
        await Bubblewrap.find()
    assert (f"profile bwrap {program} " in str(raised.value)) == is_restricted
    assert "apparmor_restrict" not in str(raised.value)
