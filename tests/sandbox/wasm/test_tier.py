"""What the wasm tier does beyond the contract."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

import pytest

from mantlet.sandbox.contract import Job, Limits, Spec, Unavailable
from mantlet.sandbox.wasm import WasmTier
from mantlet.sandbox.wasm.cache import compiled_python
from mantlet.sandbox.wasm.grants import GrantedFiles
from tests.sandbox.tiers import prepared
from tests.support.programs import path_for_anyone

pytestmark = pytest.mark.timeout(600)
NOBODY = 65534


async def run(*codes, kind="python", data=None, **spec):
    runs = []
    async with prepared("wasm", Spec(**{"limits": Limits(timeout_seconds=60), **spec})) as tier:
        for code in codes:
            worker = await tier.start()
            try:
                runs.append(await worker.run(Job(kind, code, data)))
            finally:
                await worker.discard()
    return runs


FILE_WORK = """
import csv, glob, gzip, os, pathlib, shutil, tarfile, tempfile, zipfile
def show(action):
    try:
        print(action())
    except OSError as error:
        print(type(error).__name__)
os.makedirs("a/b")
pathlib.Path("a/b/t.txt").write_text("é\\n")
with open("a/b/t.txt", "a") as file:
    csv.writer(file).writerow([1, "x,y"])
with open("a/raw", "w+b") as file:
    file.seek(5); file.write(b"abcdef"); file.truncate(8); file.seek(3)
    print(file.read(), file.tell())
shutil.copytree("a", "c")
shutil.move("c/raw", "c/b/moved")
with gzip.open("z.gz", "wt") as file:
    file.write("packed")
with zipfile.ZipFile("z.zip", "w") as file:
    file.write("a/b/t.txt")
with tarfile.open("z.tar", "w") as file:
    file.add("c")
print(gzip.open("z.gz").read(), zipfile.ZipFile("z.zip").read("a/b/t.txt"))
print(tarfile.open("z.tar").getnames(), os.path.getsize("a/raw"))
with tempfile.TemporaryDirectory() as folder, tempfile.NamedTemporaryFile(dir=folder) as file:
    print(file.write(b"1"), len(os.listdir(folder)))
with tempfile.TemporaryFile("w+") as file:
    print(file.write("kept"), file.seek(0), file.read())
open("mine.py", "w").write("x = 7")
print(__import__("mine").x)
print(sorted(glob.glob("**/*.txt", recursive=True)), sorted(map(str, pathlib.Path("c").rglob("*"))))
for action in (
    lambda: open("a"), lambda: open("a/raw", "x"), lambda: open("no/such", "w"),
    lambda: os.rmdir("a"), lambda: os.mkdir("a"), lambda: os.listdir("a/raw"),
    lambda: open("a/raw").write("x"), lambda: os.rename("a", "a/b/a"), lambda: os.remove("none"),
):
    show(action)
shutil.rmtree("a")
os.chdir("c")
print([(top, sorted(files)) for top, _, files in os.walk(".")], os.path.exists("../a"))
"""


@pytest.mark.slow
async def test_the_scratch_folder_behaves_as_a_real_one(tmp_path):
    command = [sys.executable, "-B", "-X", "utf8", "-c", FILE_WORK]
    real = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8", check=True)
    [ran] = await run(FILE_WORK)
    assert (ran.stderr, ran.stdout) == ("", real.stdout)


@pytest.mark.slow
async def test_removing_a_file_makes_room():
    code = "import os\nfor _ in range(9): open('f', 'wb').write(bytes(700_000)); os.remove('f')"
    [ran] = await run(code, limits=Limits(disk_mb=1))
    assert (ran.exit_code, ran.stderr) == (0, "")


@pytest.mark.slow
async def test_a_granted_folder_is_read_in_full_and_never_changed(tmp_path):
    content = bytes(range(251)) * 4000
    real = tmp_path / "real"
    (real / "state").mkdir(parents=True)
    (real / "big").write_bytes(content)
    (real / "state" / "key").write_text("ours")
    (real / "alias").hardlink_to(real / "state" / "key")
    (real / "near").symlink_to("big")
    (tmp_path / "granted").symlink_to(real)
    code = """
import os, zlib
os.chdir(input_data)
def refused(action, *arguments):
    try:
        action(*arguments)
    except OSError:
        return True
file = open("near", "rb")
file.seek(600_000)
changes = [(os.remove, "big"), (os.mkdir, "new"), (os.rename, "big", "/tmp/b"), (open, "big", "a")]
result = [os.listdir(), zlib.crc32(open("big", "rb").read()), file.read(1)[0]]
result += [refused(*change) for change in changes]
"""
    granted = str(tmp_path / "granted")
    spec = {"inputs": (granted,), "protected": (str(real / "state"),)}
    [ran] = await run(code, kind="transform", data=granted, **spec)
    crc = zlib.crc32(content)
    assert ran.result == [["big", "near"], crc, content[600_000], *[True] * 4], ran.stderr


@pytest.mark.parametrize(
    ("request_", "error"),
    [
        ({"path": "{}/../outside"}, "ENOENT"),
        ({"path": "{}/own"}, "ENOENT"),
        ({"path": "{}/own", "action": "stat"}, "ENOENT"),
        ({"path": "{}/..", "action": "list"}, "ENOENT"),
        ({"path": "{}-beside"}, "ENOENT"),
        ({"path": "data"}, "ENOENT"),
        ({"path": "{}/a\0"}, "EINVAL"),
        ({"path": "{}/data", "action": "write"}, "EINVAL"),
        ({"path": "{}/data", "offset": -1}, "EINVAL"),
        ({"path": "{}/data"}, None),
    ],
)
def test_the_host_decides_whatever_the_instance_asks(tmp_path, request_, error):
    (tmp_path / "in").mkdir()
    for name in ("outside", "in-beside", "in/own", "in/data"):
        (tmp_path / name).write_text("abc")
    grants = GrantedFiles(
        Spec(inputs=(str(tmp_path / "in"),), protected=(str(tmp_path / "in/own"),))
    )
    [inside] = grants.folders
    request_ = {"action": "read", "offset": 0, **request_, "path": request_["path"].format(inside)}
    reply = json.loads(grants.answer(json.dumps(request_).encode()))
    assert reply == ({"error": error} if error else {"value": "YWJj"})


@pytest.mark.slow
async def test_wasi_itself_offers_no_folder():
    [ran] = await run("import posix; posix.listdir('/')")
    assert "FileNotFoundError" in ran.stderr


@pytest.mark.slow
async def test_instances_share_no_randomness_and_have_the_real_time():
    code = """
import random, secrets, tempfile, time, uuid
result = [random.random(), secrets.token_hex(), str(uuid.uuid4()), tempfile.mktemp(), time.time()]
"""
    one, two = await run(code, code, kind="transform")
    assert all(a != b for a, b in zip(one.result, two.result, strict=True))


@pytest.mark.slow
async def test_however_the_code_ends_the_sandbox_is_not_blamed():
    endings = {
        "raise SystemExit(3)": (3, None),
        "import os; os._exit(4)": (4, None),
        "import os; os.abort()": (134, None),
        "import json; json.loads('[' * 10**6)": (134, None),
        "import numpy": (1, None),
        "input()": (1, None),
    }
    assert [(it.exit_code, it.limit) for it in await run(*endings)] == list(endings.values())


@pytest.mark.slow
async def test_an_input_that_does_not_fit_names_the_memory_limit():
    limits = Limits(memory_mb=48, timeout_seconds=60)
    [ran] = await run("result = 1", kind="transform", data="x" * 20_000_000, limits=limits)
    assert ran.limit == "memory", ran.stderr


@pytest.mark.parametrize(
    ("spec", "remedy"),
    [
        (Spec(python=sys.executable), "Remove `python`"),
        (Spec(options={"image": "x"}), "Remove: image"),
        (Spec(inputs=("/no/such/folder",)), "Create it"),
        (Spec(limits=Limits(memory_mb=16)), "at least 48"),
    ],
)
async def test_what_cannot_work_is_refused_with_a_remedy(spec, remedy):
    with pytest.raises(Unavailable, match=remedy):
        await WasmTier(spec).prepare()


@pytest.mark.parametrize("shared", ["cache", "cache/wasm"])
async def test_a_cache_that_others_can_write_is_refused(tmp_path, monkeypatch, shared):
    (tmp_path / "cache/wasm").mkdir(parents=True)
    (tmp_path / shared).chmod(0o777)
    monkeypatch.setenv("MANTLET_CACHE", str(tmp_path / "cache"))
    with pytest.raises(Unavailable, match="another user can change"):
        await WasmTier(Spec()).prepare()


@pytest.mark.slow
async def test_a_first_build_says_so_and_leaves_nothing_if_cancelled(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("MANTLET_CACHE", str(tmp_path))
    building = asyncio.create_task(compiled_python())
    while not (building.done() or list(tmp_path.glob("wasm/work-*/world.wit"))):
        await asyncio.sleep(0.02)
    building.cancel()
    with pytest.raises(asyncio.CancelledError):
        await building
    assert "Building Python" in caplog.text
    assert not list((tmp_path / "wasm").iterdir())


@pytest.mark.slow
async def test_the_host_process_is_never_root():
    async with prepared("wasm", Spec()) as tier:
        worker = await tier.start()
        status = Path(f"/proc/{worker.child.pid}/status").read_text()
        await worker.discard()
    assert status.partition("Uid:")[2].split()[:4] == [str(os.geteuid() or NOBODY)] * 4


ORDINARY = """
import asyncio
from mantlet.sandbox.contract import Job, Spec
from mantlet.sandbox.wasm import WasmTier

async def main():
    tier = WasmTier(Spec())
    await tier.prepare()
    worker = await tier.start()
    print((await worker.run(Job("python", "print(6 * 7)"))).stdout, end="")
    await worker.discard()
    await tier.close()

asyncio.run(main())
"""


@pytest.mark.slow
async def test_it_works_for_an_ordinary_user():
    built, is_root = (await compiled_python()).parent, os.geteuid() == 0
    with tempfile.TemporaryDirectory() as home:
        shutil.copytree(built, f"{home}/wasm", ignore=shutil.ignore_patterns("work-*"))
        for path in (home, *Path(home).rglob("*")) if is_root else ():
            os.chown(path, NOBODY, NOBODY)
        search = path_for_anyone()
        ran = subprocess.run(
            ["/usr/bin/python3" if is_root else sys.executable, "-c", ORDINARY],
            env={"MANTLET_CACHE": home, "PYTHONPATH": search},
            cwd=home,
            capture_output=True,
            text=True,
            **({"user": NOBODY, "group": NOBODY, "extra_groups": []} if is_root else {}),
        )
    assert ran.stdout == "42\n", ran.stderr
