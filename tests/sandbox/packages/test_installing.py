"""The real pip and uv, installing wheels that are made here from an index on loopback."""

import asyncio
import base64
import io
import logging
import os
import tarfile
import threading
import uuid

import pytest

from mantlet.model import Refused
from mantlet.sandbox import Sandbox, pool
from mantlet.sandbox.contract import Job, Spec, Unavailable
from mantlet.sandbox.packages import fetching
from tests.sandbox.container.test_tier import image_of_system_python
from tests.sandbox.servers.test_install import Registry, installs
from tests.sandbox.tiers import descendants, is_running
from tests.support.clients import eventually, rule_of, text_of
from tests.support.configs import scripted
from tests.support.packages import make_wheel
from tests.support.programs import TOOLS, require

pytestmark = pytest.mark.slow

ONE = pool.Capacity(workers=1, running=1, queue=1)
# Whether Python takes the bytecode that was made for it, and so never reads the source.
FROM_BYTECODE = """
import importlib.machinery
importlib.machinery.SourceFileLoader.source_to_code = None
import probe
print(probe.ANSWER)
"""


class Index(Registry):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder

    def offer(self, name, file):
        self.pages[f"/{file.name}"] = file.read_bytes()
        link = f'<a href="/{file.name}">{file.name}</a>'.encode()
        self.pages[f"/simple/{name}/"] = self.pages.get(f"/simple/{name}/", b"") + link

    def publish(self, name, files=None, **about):
        files = files or {f"{name}.py": "ANSWER = 42"}
        self.offer(name, make_wheel(self.folder, name, files, **about))


@pytest.fixture
def index(tmp_path, monkeypatch):
    """The only index that any setting names."""
    require("bwrap")
    with Index(tmp_path / "wheels") as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        for name in [name for name in os.environ if name.startswith(("UV_", "PIP_"))]:
            monkeypatch.delenv(name)
        (tmp_path / "uv.toml").touch()
        monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "uv.toml"))
        monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
        monkeypatch.setenv("PIP_INDEX_URL", f"http://{server.host}/simple")
        monkeypatch.setenv("MANTLET_CACHE", str(tmp_path / "cache"))
        yield server
        server.open.set()
        server.shutdown()


def with_uv(monkeypatch):
    """It is the quicker of the two, and is chosen when only its settings name an index."""
    monkeypatch.setenv("UV_DEFAULT_INDEX", os.environ["PIP_INDEX_URL"])
    monkeypatch.delenv("PIP_INDEX_URL")


def touching(canary):
    return f"import os; os.path.isdir({str(canary.parent)!r}) and open({str(canary)!r}, 'w')\n"


async def ran(code, tier="namespace", packages=("probe",), **keys):
    async with Sandbox(tier, packages=packages, workers=1, **keys) as box:
        run = await box.run_python(code)
    return run.stdout + run.stderr


async def test_one_install_serves_every_tier_read_only_and_offline(index, tmp_path, caplog):
    caplog.set_level(logging.INFO, "mantlet")
    (canaries := tmp_path / "canaries").mkdir()
    files = {
        "probe.py": "ANSWER = 42\ndef main(): import added; print(added.ANSWER)",
        "probe.pth": f"more\n{touching(canaries / 'pth')}",
        "more/added.py": "ANSWER = 43",
        "python2.py": "print 'not valid'",
        "matplotlib/font_manager.py": touching(canaries / "fonts")
        + "open(os.environ['MPLCONFIGDIR'] + '/fontlist-v1.json', 'w').write('listed')",
    }
    index.publish("probe", files, scripts="probe = probe:main")
    mask = os.umask(0o077)
    try:  # two at once, of which one installs
        assert await asyncio.gather(ran(FROM_BYTECODE), ran(FROM_BYTECODE)) == ["42\n"] * 2
    finally:
        os.umask(mask)
    assert caplog.text.count("installing probe: fetching probe") == 1
    assert "installing probe: compiling, part 1 of 1" in caplog.text
    assert len(installs(tmp_path)) == 1

    index.pages.clear()
    asked = index.requests
    shell = """probe; cat $MPLCONFIGDIR/fontlist-v1.json
    python3 -c 'import probe; open(probe.__file__, "a")' 2>/dev/null || echo ', read-only'"""
    for tier in ("namespace", "gvisor", "container", "landlock"):
        # The cache is hidden inside an input, as a gateway hides it.
        shown = {"inputs": [tmp_path], "protected": [tmp_path / "cache"]}
        if tier == "container":
            tmp_path.chmod(0o755)
        async with Sandbox(tier, packages=["probe"], workers=1, **shown) as box:
            assert (await box.run_python(FROM_BYTECODE, session="s")).stdout == "42\n", tier
            assert (await box.run_shell(shell, session="s")).stdout == "43\nlisted, read-only\n", (
                tier
            )
    assert index.requests == asked
    assert not list(canaries.iterdir())


async def test_an_image_gets_them_for_its_own_python(index, tmp_path, monkeypatch):
    require("podman")
    with_uv(monkeypatch)
    index.publish("probe")
    with image_of_system_python(tmp_path) as image:
        options = {"engine": "podman", "image": image}
        assert await ran(FROM_BYTECODE, "container", options=options) == "42\n"


@pytest.mark.parametrize("tool", ["pip", "uv"])
async def test_wheels_are_chosen_and_compiled_for_another_release(index, monkeypatch, tool):
    python = TOOLS / "conda/spacy/bin/python"
    if not python.exists():
        pytest.skip("there is no second Python; `python3 scripts/test.py` installs one")
    if tool == "uv":
        with_uv(monkeypatch)
    for minor in range(11, 20):
        tag = f"cp3{minor}-cp3{minor}-manylinux_2_17_{os.uname().machine}"
        needs = [f'needed; python_version == "3.{minor}"', f'absent; python_version != "3.{minor}"']
        index.publish("probe", {"probe.py": f"ANSWER = {minor}"}, tag=tag, needs=needs)
    index.publish("needed")
    code = f"{FROM_BYTECODE}import needed, sys; print(sys.version_info.minor)"
    said = await ran(code, python=python)
    installed_for, running = said.split()
    assert installed_for == running


@pytest.mark.parametrize(("tool", "name"), [("pip", "probe"), ("uv", "probe"), ("uv", "source")])
async def test_no_build_runs(index, tmp_path, monkeypatch, tool, name):
    """`source` has no wheel, and `probe` names it by its URL."""
    if tool == "uv":
        with_uv(monkeypatch)
    canary, archive = tmp_path / "built", tmp_path / "source-1.0.tar.gz"
    files = {
        "pyproject.toml": '[build-system]\nrequires=[]\nbuild-backend="own"\nbackend-path=["."]',
        "own.py": touching(canary),
    }
    with tarfile.open(archive, "w:gz") as tar:
        for file, text in files.items():
            entry = tarfile.TarInfo(f"source-1.0/{file}")
            entry.size = len(text)
            tar.addfile(entry, io.BytesIO(text.encode()))
    index.offer("source", archive)
    index.publish("probe", needs=[f"source @ http://{index.host}/{archive.name}"])
    with pytest.raises(
        Unavailable, match=f"that it has wheels .* {tool} said: .*(?:no build|source)"
    ):
        await ran("", packages=[name])
    assert not canary.exists()
    assert not installs(tmp_path)


async def test_pip_writes_nowhere_but_in_the_install(index, tmp_path, monkeypatch):
    (canary := tmp_path / "canary").write_text("whole")
    monkeypatch.setenv("PIP_REPORT", str(canary))
    index.publish("probe")
    with pytest.raises(Unavailable, match=r"lets pip write only in its own folder, not .*canary"):
        await ran("")
    assert canary.read_text() == "whole"


@pytest.mark.parametrize("left", ["the wheel that comes with Python", "uv"])
async def test_it_needs_no_pip_in_our_environment(index, monkeypatch, left):
    """pip is hidden from the search here, where `uv tool` would have left it out."""
    monkeypatch.setattr(fetching, "find_spec", lambda _name: None)
    if left == "uv":  # and the index is one that only pip's settings name
        monkeypatch.setattr(fetching, "_find_pip", lambda: None)
    else:
        assert fetching._find_pip().endswith(".whl")
    index.publish("probe")
    assert await ran(FROM_BYTECODE) == "42\n"


async def test_a_folder_that_lacks_a_companion_still_gives_pandas(index, monkeypatch, caplog):
    make_wheel(index.folder, "pandas", {"probe.py": "ANSWER = 42"})
    monkeypatch.setenv("PIP_FIND_LINKS", str(index.folder))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setattr(fetching, "_find_pip", lambda: None)
    assert await ran(FROM_BYTECODE, packages=["pandas"]) == "42\n"
    assert "openpyxl is left out" in caplog.text
    assert not index.requests


async def test_a_call_that_waits_is_told_what_is_being_installed(index, monkeypatch):
    with_uv(monkeypatch)
    index.publish("probe")
    index.open.clear()
    workers = pool.Pool("namespace", Spec(packages=("probe",)), ONE, False)
    try:
        await workers.begin()
        await asyncio.to_thread(eventually, lambda: index.requests)
        with pytest.raises(Refused, match="still installing probe: fetching") as refused:
            await workers.run(Job("python", FROM_BYTECODE), 0)
        assert refused.value.rule == "sandbox.preparing"
    finally:
        await workers.aclose()


async def test_a_fetch_that_never_ends_is_given_up(index, tmp_path, monkeypatch):
    index.open.clear()
    monkeypatch.setattr(fetching, "FETCH_SECONDS", 0.1)
    with pytest.raises(Unavailable, match="pip had not finished"):
        await ran("")
    assert not installs(tmp_path)


def test_a_first_install_holds_up_nothing_and_survives_a_kill(
    gateway, index, tmp_path, monkeypatch
):
    with_uv(monkeypatch)
    index.publish("probe")
    index.open.clear()
    servers = {"code": {"builtin": "code", "packages": ["probe"]}}
    first = gateway(servers)
    before = first.listed()
    assert "what they depend on: probe." in before[0]["description"]
    eventually(lambda: index.requests)
    started = descendants(first.process.pid)
    first.process.kill()
    eventually(lambda: not any(map(is_running, started)))
    [unfinished] = installs(tmp_path)

    index.open.set()
    second = gateway(servers)
    assert text_of(second.call("run_python", code=FROM_BYTECODE)) == "42\n"
    assert second.listed() == before
    assert "installing probe: done" in second.stderr
    [finished] = installs(tmp_path)
    assert finished != unfinished


def test_a_wrong_name_costs_only_its_server(gateway, index, monkeypatch):
    password = uuid.uuid4().hex
    index.login = f"Basic {base64.b64encode(f'me:{password}'.encode()).decode()}"
    monkeypatch.setenv("PIP_INDEX_URL", f"http://me:{password}@{index.host}/simple")
    index.publish("probe")
    servers = {
        "good": {"builtin": "code", "packages": ["probe"]},
        "bad": {"builtin": "code", "packages": ["porbe"]},
        "other": scripted("handshake"),
    }
    client = gateway(servers)
    refusal = client.call("bad__run_python", code="print(1)")
    assert rule_of(refusal) == "sandbox.unavailable"
    assert "Its packages could not be installed: porbe." in text_of(refusal)
    assert "No matching distribution found for porbe" in client.stderr
    seen = text_of(
        client.call("good__run_shell", command="env; python3 -c 'import probe' && echo ok")
    )
    assert seen.endswith("ok\n")
    assert any(tool["name"].startswith("other__") for tool in client.listed())
    assert password not in client.stderr + seen
