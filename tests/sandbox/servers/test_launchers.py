"""Launchers in both tiers and behind the proxy alone, with a registry on loopback."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.sandbox.probes import NODE, PYTHON, sandboxed, sh, write
from tests.sandbox.servers.test_install import registry, uvx  # noqa: F401
from tests.support import clients
from tests.support.clients import StdioClient, text_of

pytestmark = pytest.mark.slow

TIERS = pytest.mark.parametrize("tier", ["namespace", "landlock"])
NEVER_RUN = "#!/bin/sh\nexit 9\n"
"""A sandbox does a launcher's work with npm or pip, so the launcher need only exist."""


def uv():
    return str(Path(uvx()).with_name("uv"))


def assert_is_confined(client, tmp_path):
    assert sh(client, f"cat {tmp_path}/npmrc >/dev/null 2>&1; echo $?") == "1"


@TIERS
def test_pnpm_dlx_gets_its_own_registry_and_just_the_named_variables(
    registry,  # noqa: F811
    tmp_path,
    tier,
):
    registry.publish_npm("1.0.0")
    settings = {"config/pnpm/rc": f"registry=http://{registry.host}/\n"}
    write(tmp_path, {"bin/pnpm": NEVER_RUN, "npmrc": "", **settings})
    options = ["--sandbox-tier", tier, "--env", "COLOUR", "--env", "UNSET"]
    env = {"COLOUR": "red", "SHAPE": "round", "XDG_CONFIG_HOME": str(tmp_path / "config")}
    command = [tmp_path / "bin/pnpm", "--package", "probe@1.0.0", "dlx", "serve"]
    with StdioClient([*options, "--", *command], env=env) as client:
        client.open()
        assert sh(client, "echo $VERSION $COLOUR $SHAPE") == "1.0.0 red"
        assert_is_confined(client, tmp_path)


def test_pipx_run_installs_from_the_index_that_pip_has(
    gateway,
    registry,  # noqa: F811
    tmp_path,
    monkeypatch,
):
    registry.publish_wheel("1.0.0")
    indexes = f"index-url = http://{registry.host}/simple\nextra-index-url =\n"
    settings = {"pip.conf": f"[global]\n{indexes}[install]\n{indexes}"}
    write(tmp_path, {"bin/pipx": NEVER_RUN, **settings})
    server = sandboxed(tmp_path / "bin/pipx", "run", "probe==1.0.0", start_seconds=120)
    env = {"PIP_CONFIG_FILE": str(tmp_path / "pip.conf")}
    monkeypatch.setattr(clients, "WAIT_SECONDS", 120)  # making an environment for pip is slow
    client = gateway({"one": server | {"sandbox": "landlock"}}, client={"env": env})
    assert sh(client, "echo $VERSION") == "1.0.0"
    assert_is_confined(client, tmp_path)


@TIERS
def test_uv_run_and_pnpm_exec_start_what_the_project_has(gateway, registry, tmp_path, tier):  # noqa: F811
    shim = '#!/bin/sh\nexec node  "$basedir/../probe/index.js" "$@"\n'
    files = {"app/node_modules/.bin/serve": shim, "app/node_modules/probe/index.js": NODE}
    write(tmp_path, {"app/server.py": PYTHON, "bin/pnpm": NEVER_RUN, **files})
    app = tmp_path / "app"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", app / ".venv"], check=True)
    servers = {
        "uv": sandboxed(uv(), "--directory", app, "run", "--frozen", "server.py"),
        "pnpm": sandboxed(tmp_path / "bin/pnpm", "-C", app, "exec", "serve"),
    }
    client = gateway({name: server | {"sandbox": tier} for name, server in servers.items()})
    for name in servers:
        script = f"pwd; cat {tmp_path}/npmrc >/dev/null 2>&1; echo $?"
        assert sh(client, script, f"{name}__sh").split() == [str(app), "1"]


def test_uv_run_installs_what_a_script_declares(gateway, registry, tmp_path):  # noqa: F811
    registry.publish_wheel("1.0.0")
    script = '# /// script\n# dependencies = ["probe"]\n# ///\nimport probe\nprobe.main()\n'
    write(tmp_path, {"app/server.py": script})
    client = gateway({"one": sandboxed(uv(), "run", "-q", tmp_path / "app/server.py")})
    assert sh(client, "echo $VERSION") == "1.0.0"


def test_a_failed_install_says_what_the_installer_said(gateway, registry):  # noqa: F811
    other = sandboxed(sys.executable, "-c", PYTHON)
    client = gateway({"one": sandboxed(uvx(), "absent"), "other": other})
    assert "absent was not found" in " ".join(text_of(client.call("one__sh")).split())


@pytest.mark.parametrize("launcher", ["uvx", "npx"])
def test_behind_the_proxy_a_launcher_reaches_its_index_and_the_server_does_not(
    registry,  # noqa: F811
    tmp_path,
    launcher,
):
    registry.publish_wheel("1.0.0")
    registry.publish_npm("1.0.0")
    command = [uvx(), "--python", sys.executable] if launcher == "uvx" else ["npx", "-y"]
    arguments = ["--egress", "docs.example.com", "--", *command, "probe"]
    with StdioClient(arguments, env={"HOME": str(tmp_path)}, cwd=tmp_path) as client:
        client.open()
        asked = registry.requests
        script = f'import urllib.request as r; r.urlopen("http://{registry.host}/probe")'
        assert "Error 403" in sh(client, f"{sys.executable} -c '{script}'")
        assert (sh(client, "echo $VERSION"), registry.requests) == ("1.0.0", asked)
