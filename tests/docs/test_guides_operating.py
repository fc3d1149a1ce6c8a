"""The guides to sandboxes, teams and the audit log: their own configs give the output they show."""

import contextlib
import json
import re
import sqlite3
from pathlib import Path

import pytest

from mantlet.cli import main
from tests.docs.manual import blocks, commands
from tests.gateway.builtin.code_calls import download, images, links, outcome
from tests.support.clients import HttpClient, StdioClient, rule_of, text_of
from tests.support.packages import analysis_cache
from tests.support.processes import serving
from tests.support.programs import require
from tests.support.tokens import Issuer

pytestmark = pytest.mark.slow

ANALYSIS = "docs/guides/analyse-data.md"
SANDBOXES = "docs/reference/sandboxes.md"
TEAM = "docs/guides/deploy-for-a-team.md"
AUDIT = "docs/guides/audit.md"
PROTOCOL = "docs/reference/protocol.md"
FILES = '[servers.files]\nbuiltin = "files"\nroots = ["project"]\n'
VARYING = {
    r"\d{4}-\d\d-\d\dT[\d:]+Z": "TIME",
    r"\b[0-9a-f]{16,}\b": "HEX",
    r"[\d.]+ ms": "DURATION",
    r"\S+(?= \(editor\))": "USER",
}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """The folder that the pages call /home/ana."""
    monkeypatch.chdir(tmp_path)
    for name, text in {
        "notes.txt": "Private.\n",
        "project/README.md": "Hello.\n",
        "data/sales.csv": "item,total\npens,12\n",
    }.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    return tmp_path


def steady(text):
    text = text.replace(str(Path.cwd()), "/home/ana").strip()
    for pattern, name in VARYING.items():
        text = re.sub(pattern, name, text)
    return text


def assert_shows(page, *outputs):
    assert [steady(block.text) for block in blocks("text", page=page)] == list(map(steady, outputs))


def first(language, page):
    return blocks(language, page=page)[0].text


@pytest.fixture
def printed(capsys):
    def run(*words, status=0):
        capsys.readouterr()
        assert main(list(words)) == status
        return capsys.readouterr().out

    return run


def read(client, path="README.md"):
    return client.call("read_project_file", path=path)


@contextlib.contextmanager
def editor():
    Path("mantlet.toml").write_text(FILES)
    with StdioClient(["-c", "mantlet.toml"], name="editor") as client:
        client.open()
        yield client


def test_the_code_server_sees_its_inputs_alone_and_names_its_limit(home):
    require("bwrap")
    Path("mantlet.toml").write_text(first("toml", SANDBOXES))
    with StdioClient(["-c", "mantlet.toml"]) as client:
        client.open()
        files = client.call("run_shell", command=f"cat {home}/data/sales.csv {home}/notes.txt")
        endless = client.call("run_python", code="import time; time.sleep(60)")
    assert_shows(SANDBOXES, text_of(files), text_of(endless))


def test_the_analysis_returns_a_table_a_chart_and_a_workbook():
    require("bwrap")
    sales, table = (block.text for block in blocks("text", page=ANALYSIS))
    loads, plots = (json.loads(block.text) for block in blocks("json", page=ANALYSIS))
    Path("data/sales.csv").write_text(sales)
    Path("mantlet.toml").write_text(first("toml", ANALYSIS) + "workers = 1\n")
    with StdioClient(["-c", "mantlet.toml"], env={"MANTLET_CACHE": analysis_cache()}) as client:
        client.wait_seconds = 120
        client.open()
        value = outcome(client.call("run_python", **loads))["value"]
        assert [line.rstrip() for line in value.splitlines()] == table.splitlines()
        plotted = client.call("run_python", **plots)
        [chart] = images(plotted)
        assert chart.startswith(b"\x89PNG")
        assert download(client, links(plotted)["totals.xlsx"]).startswith(b"PK")


def test_a_team_s_gateway_admits_its_staff_alone(home, printed):
    issuer = Issuer(home)
    config = first("toml", TEAM).replace("[auth]\n", '[auth]\njwks_file = "keys.json"\n')
    Path("mantlet.toml").write_text(config)
    Path("policy.cedar").write_text(first("cedar", TEAM))
    with serving("mantlet.toml") as url:
        status, headers, _ = HttpClient(url).exchange("POST", "{}")
        for user, team in (("ana", "staff"), ("ben", "guests")):
            signed_in = issuer.headers(user, teams=[team])
            with HttpClient(url, headers=signed_in, name="editor") as client:
                client.open()
                assert bool(client.listed()) == (not read(client)["isError"]) == (user == "ana")
    log = printed("audit", "log", "-c", "mantlet.toml")
    assert status == 401
    assert re.findall(r"(\w+) \(editor\)", log) == ["ana", "ben"]
    assert_shows(TEAM, f"WWW-Authenticate: {headers['WWW-Authenticate']}", log)


def test_the_log_is_read_verified_and_found_changed(printed):
    with editor() as client:
        read(client)
        read(client, ".env")
    log = printed("audit", "log")
    [steps] = [block for block in blocks("sh", page=AUDIT) if "verify" in block.text]
    for command in commands(steps):
        intact = printed(*command.words[1:])
        if command.output:
            Path(command.output[0]).write_text(intact)
    lines = Path("audit.jsonl").read_text().splitlines()
    lines[1] = json.dumps(json.loads(lines[1]) | {"event": "other"})
    Path("audit.jsonl").write_text("\n".join(lines))
    assert_shows(AUDIT, log, intact, printed(*command.words[1:], status=1))


def test_a_backup_replaces_a_damaged_state(state_folder, home, printed):
    with editor() as client:
        read(client)
        with contextlib.closing(sqlite3.connect(state_folder / "mantlet.db")) as database:
            database.execute("VACUUM INTO 'backup.db'")
        (state_folder / "mantlet.db").unlink()
        assert rule_of(read(client)).endswith("_unavailable")
    assert (state_folder / "mantlet.damaged").exists()

    state_folder.rename(home / "damaged")
    state_folder.mkdir()
    Path("backup.db").rename(state_folder / "mantlet.db")
    with editor() as client:
        assert text_of(read(client)) == "Hello.\n"
    assert printed("audit", "log", "--outcome", "ok").count("read_project_file") == 2
    assert printed("audit", "verify").startswith("Intact")


def test_the_shape_of_a_refusal():
    with editor() as client:
        refusal = read(client, "../notes.txt")
    refusal["content"][0]["text"] = re.sub(": .+", ": ...", text_of(refusal))
    assert refusal["_meta"]["mantlet/decision"].pop("id")
    refusal["_meta"]["mantlet/decision"]["id"] = "..."
    assert json.loads(first("json", PROTOCOL)) == refusal
