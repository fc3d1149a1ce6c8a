"""The two promises: what was written for the release, and what it stored, keep working.

The release's source comes from git and runs on this environment. It is the measure of what these
tests must cover. Of today's code they use only the public names and the `mantlet` command.
"""

import io
import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from tests.promises.versions import RELEASE, Version
from tests.support.programs import MANTLET, ROOT, require


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    archive = subprocess.run(
        [require("git"), "archive", RELEASE, "src"], cwd=ROOT, capture_output=True
    )
    if archive.returncode:
        pytest.skip(f"this clone lacks the release, {RELEASE}; run `git fetch --unshallow`")
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extraction_filter = getattr(tarfile, "data_filter", None)  # new in Python 3.11.4
        files.extractall(folder)
    env = {"PYTHONPATH": str(folder / "src"), "PYTHONDONTWRITEBYTECODE": ""}
    version = Version([sys.executable, "-m", "mantlet"], env)
    assert version.python("-c", "import mantlet; print(mantlet.__file__)").startswith(str(folder))
    return version


@pytest.fixture(scope="session")
def today(request):
    """With PROMISES_ON_RELEASE=1 it is the release, to show that a test asks only what it gave."""
    if os.environ.get("PROMISES_ON_RELEASE"):
        return request.getfixturevalue("release")
    return Version(MANTLET, {})


@pytest.fixture(scope="session")
def released(release):
    """The release's own account of its names, commands, keys and routes."""
    return json.loads(release.python(Path(__file__).with_name("surface.py"), "everything"))


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A working folder that is also HOME, with no program on PATH, so no container engine."""
    for name in list(os.environ):
        if name.startswith(("XDG_", "CLAUDE_", "CODEX_", "GEMINI_", "DOCKER_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path / "no-programs"))
    monkeypatch.chdir(tmp_path)
    return tmp_path
