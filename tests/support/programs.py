"""Finding the programs that tests run. `scripts/test.py` installs them under `.tools/`."""

import atexit
import functools
import os
import shutil
import sys
import sysconfig
import tempfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
TOOLS = ROOT / ".tools"

_installed = shutil.which("mantlet", path=sysconfig.get_path("scripts"))
MANTLET = [_installed] if _installed else [sys.executable, "-m", "mantlet"]


def _search_path():
    """Our own programs first. A Python environment's are asked for by name: see `require`."""
    folders = [
        *sorted(TOOLS.glob("conda/*/bin")),
        *sorted(TOOLS.glob("npm/*/node_modules/.bin")),
    ]
    return os.pathsep.join([*map(str, folders), os.environ.get("PATH", os.defpath)])


def require(name, *, environment=None):
    """The path of a program, from `.tools/` or PATH; without it, the test skips and names it.

    `environment` names one of the separate Python environments, to look only there.
    """
    path = str(TOOLS / "python" / environment / "bin") if environment else _search_path()
    found = shutil.which(name, path=path)
    if found is None:
        pytest.skip(f"`{name}` is not installed; `python3 scripts/test.py` installs it")
    return found


def node_env():
    """This process's environment, with a PATH on which npm programs find a recent `node`."""
    return {**os.environ, "PATH": _search_path()}


def _link(source, target):
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


@functools.cache
def path_for_anyone():
    """A PYTHONPATH with Mantlet and its dependencies that a user other than root can read."""
    folders = [ROOT / "src", Path(sysconfig.get_path("purelib"))]
    if not all(parent.stat().st_mode & 0o001 for it in folders for parent in it.parents):
        copy = Path(tempfile.mkdtemp())
        atexit.register(shutil.rmtree, copy, ignore_errors=True)
        copy.chmod(0o755)
        tools = shutil.ignore_patterns("playwright", "kubernetes_validate", "mypy")
        folders = [shutil.copytree(it, copy / it.name, True, tools, _link) for it in folders]
    return os.pathsep.join(map(str, folders))
