import asyncio
import json
import os
import subprocess
import sys

import pytest

from mantlet.cli import main
from mantlet.config import load
from mantlet.sandbox import probing
from mantlet.sandbox.probing import Probe
from tests.support.clients import StdioClient
from tests.support.configs import scripted, write_config
from tests.support.programs import MANTLET, require

SECRET = "q7" + "Zx81" * 5
LEAKS = {"secret.plaintext"}
ARGUMENTS = {"sql": "sql", "shell": "command", "url": "url", "path": "file"}
RISKY = [
    {"name": f'do "{kind}".', "inputSchema": {"properties": {name: {"type": "string"}}}}
    for kind, name in ARGUMENTS.items()
]


@pytest.fixture(autouse=True)
def home(tmp_path_factory, tmp_path, monkeypatch):
    folder = tmp_path_factory.mktemp("home")
    for name in [it for it in os.environ if it.startswith("XDG_")]:
        monkeypatch.delenv(name)
    for name in ("CODEX_HOME", "CLAUDE_CONFIG_DIR", "GEMINI_CLI_HOME"):
        monkeypatch.delenv(name, raising=False)
    for name in ("HOME", "MANTLET_CACHE"):
        monkeypatch.setenv(name, str(folder))
    monkeypatch.chdir(tmp_path)
    return folder


@pytest.fixture
def doctor(monkeypatch, capsys):
    """Runs it in this process. The probes are stand-ins here, and real in the last tests."""

    def run(*words, tiers="starts"):
        async def probe(tier, *_, **__):
            return Probe(tier, tiers, "install it." * (tiers != "starts"))

        monkeypatch.setattr("mantlet.admin.doctor.examination.probe", probe)
        monkeypatch.setattr("mantlet.cli.common.lifecycle.run_until_stopped", asyncio.run)
        monkeypatch.setattr("logging.Logger.setLevel", lambda *_: None)
        capsys.readouterr()
        status = main(["doctor", "--json", *map(str, words)])
        shown = capsys.readouterr().out
        assert SECRET not in shown
        findings = {it["check"]: it for it in json.loads(shown)}
        assert all(it["fix"] for it in findings.values() if it["level"] != "ok")
        assert status == bool(to_fix(findings))
        return findings

    return run


def to_fix(findings):
    return {check for check, it in findings.items() if it["level"] == "fix"}


def client_config(tmp_path, **servers):
    (tmp_path / ".mcp.json").write_text(json.dumps({"mcpServers": servers}))


def wrapped(*words, **keys):
    return {"command": MANTLET[0], "args": [*MANTLET[1:], "run", *map(str, words)], **keys}


def test_nothing_to_examine_is_said(doctor):
    assert doctor()["config.none"]["level"] == "note"


@pytest.mark.parametrize(
    ("entry", "checks"),
    [
        ({"command": "server"}, {"server.bypass"}),
        ({"url": "https://example.com/mcp"}, {"server.bypass"}),
        ({"command": "server", "disabled": True}, set()),
        ({"command": "server", "args": 1}, {"config.invalid"}),
        (wrapped("--", "npx", "server@1.0.0"), set()),
        (wrapped("--", "npx", "server"), {"package.unpinned"}),
        (wrapped("--", "server", "--token", SECRET), LEAKS),
        (wrapped("--", "server", env={"TOKEN": "${TOKEN}"}), set()),
        (wrapped("--root", "${workspaceFolder}/gone", "--", "server"), set()),
        (wrapped("--url", "https://example.com/mcp", "--header", "X-Key: env:KEY"), set()),
        (wrapped("--url", "env:URL", env={"URL": "${URL}"}), set()),
        (wrapped("--url", "env:URL", env={"URL": f"https://example.com/?key={SECRET}"}), LEAKS),
        (wrapped("-c", "gone.toml"), {"config.invalid"}),
        ({"command": "/gone/mantlet", "args": ["run", "--", "server"]}, {"server.no_mantlet"}),
    ],
)
def test_client_entries(entry, checks, doctor, tmp_path):
    client_config(tmp_path, one=entry)
    findings = doctor()
    assert to_fix(findings) == checks
    assert "config.none" not in findings


def test_a_broken_file_is_a_finding_if_found_and_a_mistake_if_named(doctor, tmp_path, capsys):
    (tmp_path / ".mcp.json").write_text("{")
    assert to_fix(doctor()) == {"config.invalid"}
    for option in ("--client-config", "-c"):
        for name in (".mcp.json", "gone"):
            assert main(["doctor", option, name]) == 2
            assert name in capsys.readouterr().err


def test_what_was_only_found_is_never_started(doctor, tmp_path, state_folder):
    canary = [sys.executable, "-c", f"open({str(tmp_path / 'started')!r}, 'w')"]
    config = write_config(tmp_path, {"one": {"command": canary}})
    bare = {"command": canary[0], "args": canary[1:]}
    client_config(tmp_path, a=bare, b=wrapped("--", *canary), c=wrapped("-c", config))
    for words in ((), ("--client-config", ".mcp.json")):
        assert doctor(*words)["tools.unexamined"]["lines"] == [f"mantlet doctor -c {config}"]
        assert not (tmp_path / "started").exists()
    (tmp_path / ".mcp.json").unlink()
    assert to_fix(doctor("-c", config)) == {"tools.unexamined"}  # it exits without a word
    assert (tmp_path / "started").exists()
    assert list(state_folder.iterdir()) == []


def test_a_found_configs_database_is_not_opened(doctor, tmp_path, monkeypatch):
    opened = []
    monkeypatch.setattr(
        "mantlet.admin.doctor.guarded.open_store", lambda it, **_: opened.append(it)
    )
    config = write_config(
        tmp_path, {"one": {"command": ["server"]}}, state="postgresql://x.invalid"
    )
    client_config(tmp_path, one=wrapped("-c", config))
    assert "tools.unexamined" in doctor()
    assert opened == []


@pytest.mark.slow
def test_the_printed_lines_mend_what_was_found(doctor, tmp_path, state_folder):
    command = scripted("handshake", "--tools", json.dumps(RISKY))["command"]
    config = tmp_path / "mantlet.toml"
    config.write_text(f"[servers.one]\ncommand = {json.dumps(command)}\n")
    findings = doctor("-c", config)
    assert to_fix(findings) == {"tools.unlabelled", *(f"unguarded.{it}" for it in ARGUMENTS)}
    lines = [line for check in to_fix(findings) for line in findings[check]["lines"]]
    config.write_text(config.read_text() + "\n".join(lines))
    assert load(config).settings.servers["one"].tools['do "sql".'].args["sql"].optional
    findings = doctor("-c", config)
    assert to_fix(findings) == set()
    assert {"tools.guarded", "tools.labelled", "mode.enforce"} <= findings.keys()
    assert list(state_folder.iterdir()) == []


@pytest.mark.slow
def test_pins_stand_in_for_a_wrapped_server(doctor, tmp_path):
    journal = tmp_path / "journal"
    words = ["--root", tmp_path, "--", *scripted("handshake")["command"]]
    words += ["--journal", journal, "--tools", json.dumps(RISKY), "--name", SECRET]
    client_config(tmp_path, one=wrapped(*words, env={"ANY": SECRET}))
    assert "tools.unexamined" in doctor()
    with StdioClient(words, "handshake") as client:
        client.open()
        client.request("tools/list")
    journal.write_text("")
    findings = doctor()
    assert "tools.unexamined" not in findings
    assert "unguarded.sql" in findings
    assert "unguarded.path" not in findings  # --root guards the usual names
    assert "--user-config" in findings["unguarded.sql"]["fix"]
    assert 'guard = "statement"' in findings["unguarded.sql"]["lines"][0]
    assert journal.read_text() == ""


def test_secrets_and_versions_in_mantlets_own_config(doctor, tmp_path):
    def examined(token, package):
        server = {"command": ["npx", package], "env": {"TOKEN": token}}
        client_config(tmp_path, one=wrapped("-c", write_config(tmp_path, {"one": server})))
        return to_fix(doctor())

    assert examined(SECRET, "server") == {"secret.plaintext", "package.unpinned"}
    assert examined("${NOT_SET_HERE}", "server@1.0.0") == set()


@pytest.mark.parametrize(
    ("keys", "top", "tiers", "present", "absent"),
    [
        ({}, {}, "starts", {"sandbox.none", "mode.enforce"}, {"mode.report", "pins.off"}),
        ({}, {"mode": "report"}, "starts", {"mode.report"}, {"mode.enforce"}),
        ({"mode": "enforce"}, {"mode": "report"}, "starts", {"mode.enforce"}, {"mode.report"}),
        ({"roots": [".", "gone"]}, {}, "starts", {"server.missing_root"}, set()),
        ({"roots": ["."]}, {}, "starts", set(), {"server.missing_root"}),
        ({"pin": False}, {}, "starts", {"pins.off"}, set()),
        (
            {"sandbox": "namespace"},
            {},
            "starts",
            {"sandbox.on"},
            {"sandbox.none", "sandbox.broken"},
        ),
        ({"sandbox": "namespace"}, {}, "unavailable", {"sandbox.broken"}, {"sandbox.on"}),
    ],
)
def test_modes_and_sandboxes(keys, top, tiers, present, absent, doctor, tmp_path):
    config = write_config(tmp_path, {"one": {"command": ["server"], **keys}}, **top)
    client_config(tmp_path, one=wrapped("-c", config, "--server", "one"))
    checks = doctor(tiers=tiers).keys()
    assert present <= checks
    assert not absent & checks


@pytest.mark.parametrize(("problem", "check"), [(None, "sandbox.on"), ("no.", "sandbox.broken")])
def test_a_landlock_server_does_not_need_the_tier_for_code(
    problem, check, doctor, tmp_path, monkeypatch
):
    """As on macOS, which cannot run here."""
    monkeypatch.setattr("mantlet.sandbox.servers.confiners.obstacle", lambda _: problem)
    client_config(tmp_path, one=wrapped("--sandbox-tier", "landlock", "--", "server"))
    assert {"sandbox.on", "sandbox.broken"} & doctor(tiers="unavailable").keys() == {check}


@pytest.mark.parametrize(("name", "is_unused"), [("notes", False), ('"*"', False), ("note", True)])
def test_a_table_that_no_entry_follows_is_named(name, is_unused, doctor, tmp_path, home):
    (folder := home / ".config/mantlet").mkdir(parents=True)
    (folder / "mantlet.toml").write_text(f"[servers.{name}]\ntools.wipe.destructive = true\n")
    client_config(tmp_path, one=wrapped("--name", "notes", "--user-config", "--", "server"))
    assert ("config.unused" in doctor()) == is_unused


def test_a_root_that_only_the_client_knows_is_no_mistake(doctor, tmp_path):
    client_config(tmp_path, one=wrapped("--root", "${env:WORK}", "--", "server"))
    assert not {"config.invalid", "server.missing_root"} & doctor().keys()


@pytest.mark.slow
def test_real_probes_build_nothing(home, tmp_path, state_folder):
    require("bwrap")
    client_config(tmp_path, **{"red\x1b[31m\u00e9": {"command": "server", "env": {"PAT": SECRET}}})
    env = {**os.environ, "PYTHONIOENCODING": "ascii", "MANTLET_CACHE": str(home / "cache")}
    done = subprocess.run(
        [*MANTLET, "doctor", "--details"], env=env, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (1, "")
    assert "ok    namespace starts" in done.stdout
    assert "wasm was not tried" in done.stdout
    assert "mantlet init --client-config" in done.stdout
    assert "\x1b" not in done.stdout
    assert SECRET not in done.stdout
    assert not (home / "cache").exists()
    assert list(state_folder.iterdir()) == []


async def test_a_missing_tier_is_named_with_its_remedy(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    found = await probing.probe("gvisor", 5)
    assert found.status == "unavailable"
    assert "runsc" in found.detail


async def test_a_probe_that_hangs_is_given_up(monkeypatch):
    monkeypatch.setattr(probing, "_run_in", lambda _: asyncio.Event().wait())
    assert (await probing.probe("namespace", 0.01)).status == "not tried"


async def test_asking_about_the_wasm_tier_creates_no_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MANTLET_CACHE", str(tmp_path / "cache"))
    assert (await probing.probe("wasm", 5)).status != "starts"
    assert not (tmp_path / "cache").exists()
