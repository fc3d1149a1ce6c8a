"""Which entries get a sandbox, and with which variables. No launcher is run."""

import pytest

from mantlet.admin import clients
from mantlet.admin.clients import sandboxing
from mantlet.config import profiles
from tests.sandbox.probes import write
from tests.support.client_configs import save_servers

SEARCH = profiles.Profile(sandbox_would_lack="", hosts=("api.example.com",))


@pytest.fixture(autouse=True)
def _host(tmp_path, monkeypatch):
    write(tmp_path, {f"bin/{name}": "#!/bin/sh\n" for name in ("npx", "npm", "pnpm", "pipx", "uv")})
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    for name in sandboxing._PROXIES:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(sandboxing, "_tier", lambda: ("--sandbox",))
    monkeypatch.setattr(profiles, "named", lambda *_, **__: SEARCH)


def chosen(line, **written):
    command, *args = line.split()
    file = save_servers(".cursor/mcp.json", one={"command": command, "args": args, **written})
    [entry] = clients.read(file).entries
    return sandboxing.choose(entry, "finder", ())


@pytest.mark.parametrize("line", ["npx -y finder", "pnpm dlx finder", "pipx run finder"])
def test_a_server_that_needs_only_its_hosts_gets_just_its_variables(line, monkeypatch):
    monkeypatch.setenv("FINDER_KEY", "from the shell")
    env = {"COLOUR": "red", "API_URL": "https://api.example.com/v2"}
    options, obstacle = chosen(line, env=env)
    assert (" ".join(options), obstacle) == (
        "--sandbox --env FINDER_KEY --env COLOUR --env API_URL",
        None,
    )


def test_uv_run_needs_the_projects_environment(tmp_path):
    line = f"uv --directory {tmp_path}/app run finder"
    write(tmp_path, {"app/pyproject.toml": ""})
    assert "uv sync" in chosen(line)[1]
    write(tmp_path, {"app/.venv/bin/finder": "#!/bin/sh\n"})
    assert chosen(line) == (("--sandbox",), None)
    write(tmp_path, {"app/.env": ""})
    assert ".env" in chosen(line)[1]


@pytest.mark.parametrize(
    ("line", "written", "reason"),
    [
        ("npx finder", {"env": {"API_URL": "https://own.example.net"}}, "API_URL"),
        ("npx finder", {"env": {"API_HOST": "${env:HOST}"}}, "API_HOST"),
        ("npx finder", {"env": {"STORE": "~/notes.json"}}, "STORE"),
        ("npx finder", {"env": {"HTTPS_PROXY": "proxy:3128"}}, "proxy"),
        ("npx finder", {"envFile": ".env"}, "only the client knows"),
        ("npx finder --db-path notes.db", {}, "an argument"),
    ],
)
def test_in_doubt_it_gets_none(line, written, reason):
    options, obstacle = chosen(line, **written)
    assert (options, reason in obstacle) == ((), True)
