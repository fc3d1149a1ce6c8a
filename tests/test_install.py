"""Mantlet does its main job when installed as a user would, away from the checkout."""

import os
import re
import shutil
import subprocess
import sys
import urllib.request
from urllib.parse import urljoin

import pytest
from mcp import Client, StdioServerParameters

from tests.support.processes import announced
from tests.support.programs import ROOT, node_env, require

# A first run downloads every dependency.
pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

UV = [sys.executable, "-m", "uv", "--quiet"]
NOTE = "The spare key is with the front desk.\n"
POLICY = """
permit (principal, action, resource);
forbid (principal, action == Action::"call", resource == Tool::"files/write_file");
"""


@pytest.fixture(autouse=True)
def _no_registry():
    """Unlike the other tests, these install from one."""


def run(*argv, cwd):
    done = subprocess.run(argv, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def repository(folder):
    """A git repository of the work tree, so that changes not yet committed are tested too."""
    git = require("git")
    listed = run(git, "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    run(git, "init", cwd=folder)
    run(git, "add", ".", cwd=folder)
    run(git, *author, "commit", "--no-gpg-sign", "--no-verify", "-m", "Snapshot", cwd=folder)
    return f"git+{folder.as_uri()}"


def wheel(folder):
    """Built by way of the source archive, so a file missing from either shows."""
    run(*UV, "build", "--python", sys.executable, "--out-dir", folder, cwd=ROOT)
    [built] = folder.glob("*.whl")
    return built


@pytest.fixture(scope="module", params=[wheel, repository])
def mantlet(request, tmp_path_factory):
    """The `mantlet` command of a fresh environment that holds nothing else."""
    source = request.param(tmp_path_factory.mktemp("source"))
    home = tmp_path_factory.mktemp("environment")
    pins = ROOT / "requirements" / "dev.txt"
    run(*UV, "venv", "--python", sys.executable, home, cwd=home)
    run(*UV, "pip", "install", "--python", home, "--constraint", pins, source, cwd=home)
    python = home / "bin" / "python"
    assert run(python, "-c", "import mantlet; print(mantlet.__file__)", cwd=home).startswith(
        str(home)
    )
    return str(home / "bin" / "mantlet")


@pytest.fixture
def project(tmp_path):
    (tmp_path / "outside.txt").write_text("canary")
    (tmp_path / "project").mkdir()
    (tmp_path / "project" / "note.txt").write_text(NOTE)
    return tmp_path / "project"


def client(command, *arguments, cwd):
    words = [str(word) for word in arguments]
    return Client(StdioServerParameters(command=command, args=words, env=node_env(), cwd=cwd))


def refusing_rule(result):
    assert result.is_error
    return result.meta["mantlet/decision"]["rule"]


async def test_it_guards_the_filesystem_server_without_a_config(mantlet, project, tmp_path):
    server = [require("mcp-server-filesystem"), project]
    async with client(mantlet, "run", "--root", project, "--", *server, cwd=tmp_path) as session:
        inside = await session.call_tool("read_text_file", {"path": "note.txt"})
        outside = await session.call_tool("read_text_file", {"path": "../outside.txt"})

    assert inside.content[0].text == NOTE
    assert refusing_rule(outside).startswith("path.")
    # An empty log would verify too.
    assert refusing_rule(outside) in run(mantlet, "audit", "export", cwd=tmp_path)
    run(mantlet, "audit", "verify", cwd=tmp_path)


async def test_it_enforces_a_policy(mantlet, project, tmp_path):
    (tmp_path / "policy.cedar").write_text(POLICY)
    (tmp_path / "mantlet.toml").write_text(f"""
        policy = "policy.cedar"
        [servers.files]
        command = ['{require("mcp-server-filesystem")}', '{project}']
        roots = ["project"]
        env.PATH = "${{PATH}}"
    """)
    async with client(mantlet, "run", "-c", "mantlet.toml", cwd=tmp_path) as session:
        read = await session.call_tool("read_text_file", {"path": "note.txt"})
        write = await session.call_tool("write_file", {"path": "note.txt", "content": ""})

    assert read.content[0].text == NOTE
    assert refusing_rule(write).startswith("policy.")
    assert (project / "note.txt").read_text() == NOTE


@pytest.mark.parametrize("mantlet", [wheel], indirect=True)
def test_the_demo_and_the_console_have_their_files(mantlet, tmp_path):
    browser = urllib.request.build_opener(
        urllib.request.HTTPCookieProcessor(), urllib.request.ProxyHandler({})
    )
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
    own = {"cwd": tmp_path, "env": {**os.environ, "HOME": str(tmp_path)}}
    with subprocess.Popen([mantlet, "console"], text=True, **own, **pipes) as console:
        try:
            assert "The audit log verifies" in run(mantlet, "demo", cwd=tmp_path)
            link = console.stdout.readline().strip()
            with browser.open(link) as page:
                linked = re.findall(r'"(/static/[^"]+)"', page.read().decode())
            assert linked
            for path in linked:
                with browser.open(urljoin(link, path)) as file:
                    assert file.read()
        finally:
            console.terminate()


async def test_the_serve_script_serves_the_current_folder(project):
    script = [sys.executable, ROOT / "scripts" / "serve.py"]
    run(*script, "--help", cwd=project)  # installs, which may take longer than a start may
    with announced([*script, "--port", "0"], cwd=project) as server:
        async with Client(server.url) as session:
            inside = await session.call_tool("read_project_file", {"path": "note.txt"})
            outside = await session.call_tool("read_project_file", {"path": "../outside.txt"})

    assert inside.content[0].text == NOTE
    assert refusing_rule(outside).startswith("path.")
    assert os.listdir(project) == ["note.txt"]
