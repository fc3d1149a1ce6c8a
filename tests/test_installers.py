"""The scripts say what to do when Python cannot make environments, and use Debian's only once."""

import importlib
import os
import shutil
import subprocess
import sys

import pytest

from tests.support.programs import ROOT


@pytest.fixture
def installers(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    module = importlib.import_module("installers")
    monkeypatch.setattr(module, "ROOT", tmp_path)
    return module


@pytest.fixture
def without_ensurepip(monkeypatch, tmp_path):
    """Stands in for a Debian without python3-venv, since a test cannot remove a package."""
    (tmp_path / "ensurepip.py").write_text("raise ImportError")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))


def test_a_python_that_cannot_make_environments_gets_the_remedy(without_ensurepip, tmp_path):
    checkout = tmp_path / "checkout"
    for name in ("scripts", "requirements"):
        shutil.copytree(ROOT / name, checkout / name)
    shutil.copy(ROOT / "pyproject.toml", checkout)
    script = [sys.executable, checkout / "scripts" / "serve.py"]
    done = subprocess.run(script, capture_output=True, text=True)

    assert done.returncode == 1
    assert "apt-get install python3-venv" in done.stderr
    assert not (checkout / ".tools").exists()


def test_python3_venv_is_wanted_only_for_debians_python(installers, without_ensurepip, monkeypatch):
    monkeypatch.setattr(installers, "DEBIAN_PYTHON", sys.executable)
    assert not installers.DebianVenv().is_installed()
    monkeypatch.setattr(installers, "DEBIAN_PYTHON", "/another/python3")
    assert installers.DebianVenv().is_installed()


def test_python3_venv_is_not_installed_twice(installers, monkeypatch):
    monkeypatch.setattr(installers, "DEBIAN_PYTHON", sys.executable)
    assert installers.DebianVenv().is_installed()


@pytest.mark.parametrize(
    ("in_use", "has_apt", "wanted"),
    [(sys.executable, True, False), ("/another/python3", True, True), ("/another", False, False)],
    ids=["the same Python", "another Python", "not Debian"],
)
def test_the_second_run_is_only_for_a_second_python(
    installers, monkeypatch, tmp_path, in_use, has_apt, wanted
):
    development = installers.Development("dev")
    development.program("python").parent.mkdir(parents=True)
    os.symlink(in_use, development.program("python"))
    if has_apt:
        (tmp_path / "apt-get").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(installers.OnDebianPython, "interpreter", sys.executable)

    assert installers.OnDebianPython("debian", development).is_wanted() is wanted
