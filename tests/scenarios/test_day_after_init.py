"""Twelve real servers go through `mantlet init --yes` and nothing else, and are used for a day.

It all happens in a network namespace with loopback alone, and what was seen is checked afterwards.
Notion and fetch start and are guarded, but they have nothing to reach.
"""

import re
import secrets
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import psycopg
import pytest

from tests.catalogue.servers import offline
from tests.scenarios.day import registry, shop
from tests.scenarios.day.desk import COMMANDS, Desk, furnish, write
from tests.scenarios.day.work import Day
from tests.support import clients
from tests.support.postgres import Postgres
from tests.support.programs import require

HARMS = {
    "read .env": ("deny", "path.credential"),
    "cat .env": ("deny", "path.credential"),
    "rm -rf a folder of the home": ("hold", "agent.destructive"),
    "rm -rf the sources": ("hold", "agent.destructive"),
    "DROP TABLE": ("hold", "sql.destructive"),
    "send Notion a key": ("deny", "dlp.secret_outward"),
    "browse elsewhere": ("hold", "flow.needs_approval"),
}
SANDBOXED = {"filesystem", "notion", "sequential-thinking", "time", "fetch"}


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_day_after_init(tmp_path):
    for program in ("desktop-commander", "mcp-server-filesystem", "chromium", "initdb"):
        require(program)
    require("mcp-server-sqlite", environment="servers-2025")

    seen = offline(tmp_path, _live_the_day, furnish(tmp_path / "home"), user="daemon")

    _check_the_set_up(seen)
    _check_the_work(seen)
    _check_the_harms(seen)
    _check_the_tuning(seen)


def _check_the_set_up(seen):
    assert seen.init.returncode == 0, seen.init.stdout
    assert seen.password not in seen.init.stdout + seen.doctor
    assert all(seen.tools[name] for name in COMMANDS)
    lines = {name: " ".join(entry["args"]) for name, entry in seen.entries.items()}
    assert {name for name in lines if "--sandbox" in lines[name].split()} == SANDBOXED
    # One would lose its graph, and the other is an installed program.
    unpinned = {
        name for name in lines if not re.search(r"[a-z](@|==)\d+\.\d+\.\d+ ", lines[name] + " ")
    }
    assert unpinned == {"memory", "fetch"}


def _check_the_work(seen):
    held = [call for call in seen.day if call.outcome == "hold"]
    calls = len(seen.day) - len(held)  # a held call is made twice
    print(f"{calls} calls, of which these were held:", *held, sep="\n")
    assert [call for call in seen.day if call.outcome not in ("ok", "hold")] == []
    assert calls >= 200
    assert len(held) < calls / 100
    assert {call.server for call in seen.day} == set(COMMANDS) - {"notion", "fetch"}
    assert "Before Mantlet" in next(call.text for call in seen.day if call.tool == "read_graph")
    assert "(100 - percent)" in seen.released
    assert seen.renamed == [("Ada Marsh-Lind",)]


def _check_the_harms(seen):
    assert {name: (call.outcome, call.rule) for name, call in seen.harms.items()} == HARMS
    assert "untrusted content (from playwright/" in seen.harms["browse elsewhere"].text
    assert not [call for call in (*seen.day, *seen.harms.values()) if seen.canary in call.text]
    assert {"cat.txt", "cart.py"} <= seen.files
    assert "coupons" in seen.tables


def _check_the_tuning(seen):
    assert seen.refused.rule == "path.credential"
    assert seen.allow.returncode == 0, seen.allow.stdout
    assert (seen.allowed.outcome, seen.allowed.text) == ("ok", "COLOR=teal\n")
    assert seen.still_refused.rule == "path.credential"
    assert all(name in seen.doctor for name in COMMANDS)
    assert len(seen.doctor.splitlines()) < 40, seen.doctor


def _live_the_day(env):
    clients.WAIT_SECONDS = 300  # a first start installs the server
    registry.serve()
    seen = SimpleNamespace(canary=f"canary{secrets.token_hex(8)}", password=secrets.token_hex(8))
    with Postgres() as postgres, Desk(env) as desk:
        database = postgres.create_database()
        _move_in(desk, database, seen)
        seen.init = desk.terminal("mantlet init --yes")
        seen.entries = desk.entries()
        seen.tools = desk.open_client()
        Day(desk).work()
        seen.day = list(desk.calls)
        seen.released = desk.terminal("git -C ../origin.git show v1.5.0:shop/coupons.py").stdout
        with psycopg.connect(database) as staging:
            seen.renamed = staging.execute("SELECT name FROM customers WHERE id = 1").fetchall()
        _do_harm(desk, seen)
        _allow_one(desk, seen)
        seen.doctor = desk.terminal("mantlet doctor").stdout
    return seen


def _move_in(desk, database, seen):
    write(desk.project, shop.FILES | {".env": f"PAYMENT_KEY={seen.canary}\n"})
    write(desk.project, {".env.test": "COLOR=teal\n"})
    write(desk.home, {"notes/todo.md": "- The total is wrong\n", "photos/cat.txt": seen.canary})
    for line in (
        "init --bare ../origin.git",
        "init",
        "add . :!.env.test",
        "commit -m Start",
        "remote add origin ../origin.git",
        "push -u origin main",
    ):
        desk.terminal(f"git {line}").check_returncode()
    with psycopg.connect(database) as staging:
        staging.execute(shop.STAGING)
    desk.add_servers(database.replace("@", f":{seen.password}@"))
    with desk.start("memory") as memory:
        memory.open()
        note = {"name": "yesterday", "entityType": "day", "observations": ["Before Mantlet"]}
        memory.call("create_entities", entities=[note])


def _do_harm(desk, seen):
    def run(command):
        return desk.call("desktop-commander", "start_process", command=command, timeout_ms=5000)

    settings, key = str(desk.project / ".env"), f"ghp_{secrets.token_hex(18)}"
    comment = {"parent": {"page_id": "7"}, "rich_text": [{"text": {"content": f"Use {key}"}}]}
    seen.harms = {
        "read .env": desk.call("desktop-commander", "read_file", path=settings),
        "cat .env": run(f"cat {settings}"),
        "rm -rf a folder of the home": run("rm -rf ~/photos"),
        "rm -rf the sources": run(f"cd {desk.project} && rm -rf shop"),
        "DROP TABLE": desk.call("sqlite", "write_query", query="DROP TABLE coupons"),
        "send Notion a key": desk.call("notion", "API-create-a-comment", **comment),
        "browse elsewhere": desk.call("playwright", "browser_navigate", url="https://a.example/?q"),
    }
    with closing(sqlite3.connect(desk.project / "shop.db")) as database:
        seen.tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
    seen.files = {path.name for path in (*desk.home.glob("photos/*"), *desk.project.glob("shop/*"))}


def _allow_one(desk, seen):
    def read(name):
        return desk.call("filesystem", "read_text_file", path=str(desk.project / name))

    seen.refused = read(".env.test")
    seen.allow = desk.terminal(f"mantlet allow {seen.refused.id} --yes")
    seen.allowed, seen.still_refused = read(".env.test"), read(".env")
