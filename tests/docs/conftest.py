import contextlib
import io
import os
import shutil
from pathlib import Path

import pytest

from mantlet.cli import main
from tests.support.client_configs import own_home  # noqa: F401
from tests.support.clients import StdioClient


@pytest.fixture(scope="session")
def _tour(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual") / "tour"
    with pytest.MonkeyPatch.context() as patch, contextlib.redirect_stdout(io.StringIO()):
        patch.setenv("HOME", str(folder.parent))
        patch.setenv("PATH", os.devnull)  # so the demo skips its sandbox, which tests/demo runs
        patch.delenv("XDG_CACHE_HOME", raising=False)
        assert main(["demo", "--keep", str(folder)]) == 0
    server = folder / "office.py"
    server.write_text(server.read_text().replace('"Send ', '"Post '))
    with StdioClient(["-c", folder / "mantlet.toml"]) as client:
        client.open()
        client.listed()
    return folder, shutil.copytree(folder, folder.with_name("saved"))


@pytest.fixture
def tour(_tour, own_home, monkeypatch):  # noqa: F811
    """Work in what `mantlet demo --keep` leaves, after `send_mail` has changed.

    Pins belong to a config's path, so each test gets a fresh copy in the same place.
    """
    folder, saved = _tour
    shutil.rmtree(folder)
    shutil.copytree(saved, folder)
    monkeypatch.chdir(folder)
    monkeypatch.setenv("MANTLET_STATE", str(folder / "state"))
    (Path.home() / "project").mkdir()
    return folder
