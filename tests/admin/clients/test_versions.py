"""The version in use, from the real npm, uv and pip and a registry on loopback."""

import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from mantlet.admin.clients import versions
from mantlet.admin.clients.versions import NotPinned, pinned
from mantlet.admin.doctor.versions import check_versions
from tests.sandbox.probes import write
from tests.sandbox.servers.test_install import registry, uvx  # noqa: F401


@pytest.fixture(autouse=True)
def _own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("XDG_CACHE_HOME", "XDG_DATA_HOME"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def index(registry, monkeypatch):  # noqa: F811
    monkeypatch.setenv("PATH", f"{Path(uvx()).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(versions, "_ASK_SECONDS", 60)  # a busy machine is no silent registry
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_INDEX_URL", f"http://{registry.host}/simple")
    return registry


def pin(line, **about):
    return " ".join(pinned(line.split(), **about))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("npx -y probe@^1", "npx -y probe@1.2.0"),
        ("uvx probe@latest", "uvx probe==1.2.0"),
        ("pipx run probe>=1", "pipx run probe==1.2.0"),
    ],
)
def test_with_nothing_cached_the_users_registry_is_asked(index, tmp_path, line, expected):
    index.publish_npm("1.2.0", scripts={"preinstall": f"touch {tmp_path}/ran"})
    index.publish_wheel("1.2.0")
    write(tmp_path, {"code.js": f"require('fs').writeFileSync('{tmp_path}/ran', '')"})
    assert pin(line, env={"NODE_OPTIONS": f"--require={tmp_path}/code.js"}) == expected
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "expected"),
    [("npx -y probe@latest", "npx -y probe@1.0.0"), ("uvx probe", "uvx probe==1.0.0")],
)
def test_what_the_launcher_last_ran_comes_before_the_newest(index, tmp_path, line, expected):
    index.publish_npm("1.0.0")
    index.publish_wheel("1.0.0")
    env = {**os.environ, "UV_PYTHON": sys.executable}
    subprocess.run(line.split(), input=b"", env=env, cwd=tmp_path, check=True)
    index.publish_npm("2.0.0")
    index.publish_wheel("2.0.0")
    asked = index.requests
    assert (pin(line), index.requests) == (expected, asked)


def test_a_cached_version_counts_only_if_the_range_allows_it(tmp_path):
    for number, version in enumerate(("1.9.0", "1.10.0", "2.0.0", "3.0.0 --evil")):
        place = f".cache/pnpm/dlx/{number}/pkg/node_modules/probe/package.json"
        write(tmp_path, {place: json.dumps({"version": version})})
    assert pin("pnpm dlx probe@^1") == "pnpm dlx probe@1.10.0"
    assert pin("pnpm dlx probe") == "pnpm dlx probe@2.0.0"
    with pytest.raises(NotPinned, match="not in its launcher's cache"):
        pin("pnpm dlx probe@^4")


@pytest.mark.parametrize("line", ["npx probe@1.0.0", "uvx probe@1.0", "node a.js", "npx --no a"])
def test_what_is_exact_or_fetches_nothing_stays(line):
    assert pin(line) == line


def test_it_says_why_it_cannot_pin(tmp_path):
    write(tmp_path, {"node_modules/probe/package.json": "{}"})
    with pytest.raises(NotPinned, match="lock file"):
        pin("npx probe", cwd=str(tmp_path))
    with pytest.raises(NotPinned, match="no registry's package"):
        pin("npx github:a/b")


def test_a_server_that_keeps_its_data_in_its_package_is_pinned_only_once_that_is_moved(tmp_path):
    """npx has a folder for each spelling of a package, so the pinned server would start empty."""
    name = "@modelcontextprotocol/server-memory"
    key = hashlib.sha512(name.encode()).hexdigest()[:16]
    write(tmp_path, {f".npm/_npx/{key}/node_modules/{name}/package.json": '{"version": "1.2.3"}'})

    with pytest.raises(NotPinned, match="MEMORY_FILE_PATH"):
        pin(f"npx -y {name}")
    [finding] = check_versions(["npx", "-y", name])
    assert "MEMORY_FILE_PATH" in finding.fix
    moved = {"MEMORY_FILE_PATH": f"{tmp_path}/memory.jsonl"}
    assert pin(f"npx -y {name}", env=moved) == f"npx -y {name}@1.2.3"
