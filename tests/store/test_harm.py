"""The state's files are deleted, replaced, cut short or written over while they are in use."""

import asyncio
import fcntl
import json
import os
import subprocess
import sys
from contextlib import closing

import pytest

from mantlet.audit import AuditLog
from mantlet.model import SetupError
from mantlet.store import StoreError, open_store
from mantlet.store.sqlite import watch
from tests.soak.evidence import Evidence
from tests.support.clients import StdioClient, rule_of
from tests.support.programs import MANTLET, require

DB, WAL, SHM = "mantlet.db", "mantlet.db-wal", "mantlet.db-shm"


def outside(code, *args):
    """In another process, since closing a file in this one would drop SQLite's locks."""
    subprocess.run([sys.executable, "-Sc", f"import sys\n{code}", *args], check=True)


def sql(state, script):
    outside(
        "import sqlite3; sqlite3.connect(sys.argv[1]).executescript(sys.argv[2])",
        state / DB,
        script,
    )


def shell(state, script):
    subprocess.run(["sh", "-ec", script], cwd=state, check=True)


def halve(path):
    os.truncate(path, path.stat().st_size // 2)


def restore_in_sqlite(state):
    code = "from sqlite3 import connect; connect(sys.argv[1]).backup(connect(sys.argv[2]))"
    outside(code, state.parent / "backup" / DB, state / DB)


HARMLESS = {
    "shm deleted": lambda state: shell(state, f"rm {SHM}"),
    "shm replaced": lambda state: shell(state, f"cp {SHM} new; mv new {SHM}"),
    "shm emptied": lambda state: os.truncate(state / SHM, 0),
    "wal deleted": lambda state: shell(state, f"rm {WAL}"),
    "wal replaced": lambda state: shell(state, f"cp ../backup/{WAL} new; mv new {WAL}"),
    "both deleted": lambda state: shell(state, f"rm {WAL} {SHM}"),
}
LOSSY = {
    "db deleted": lambda state: shell(state, f"rm {DB}"),
    "db replaced": lambda state: shell(state, f"mv ../backup/{DB} ."),
    "db emptied": lambda state: os.truncate(state / DB, 0),
    "db halved": lambda state: halve(state / DB),
    "db copied over": lambda state: shell(state, f"cp ../backup/{DB} ."),
    "wal emptied": lambda state: os.truncate(state / WAL, 0),
    "wal halved": lambda state: halve(state / WAL),
    "wal copied over": lambda state: shell(state, f"cp ../backup/{WAL} ."),
}
ROLLED_BACK = {
    "all copied over": lambda state: shell(state, "cp ../backup/* ."),
    "restored by sqlite": restore_in_sqlite,
}


async def append(store, count=1):
    for _ in range(count):
        await AuditLog(store, b"key").append("alert", {"text": "x" * 500})


async def count_in(state):
    with closing(open_store(str(state), create=False)) as store:
        return (await store.look_up("SELECT count(*) FROM audit"))[0][0]


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


@pytest.fixture
async def store(state):
    """With 10 records in a backup, 20 in the database, and 10 more in the write-ahead log."""
    with closing(open_store(str(state))) as store:
        await AuditLog.open(store)
        await store.secret("audit.checkpoint")
        for step in ("cp -r . ../backup", None):
            await append(store, 10)
            await store.scrub()
            if step:
                shell(state, step)
        await asyncio.sleep(0.03)  # from here on the folder's time is trusted, as in a long run
        await append(store, 10)
        yield store


@pytest.mark.parametrize("harm", HARMLESS)
async def test_a_lost_side_file_is_refused_and_a_restart_has_every_record(store, state, harm):
    HARMLESS[harm](state)
    with pytest.raises(SetupError, match=r"still running. Stop every"):
        open_store(str(state))
    with pytest.raises(StoreError, match=r"while in use. Stop every"):
        await append(store)
    store.close()
    with closing(open_store(str(state))) as again:
        await append(again)
        await again.examine()
    assert await count_in(state) == 31


async def test_a_renamed_folder_is_refused_at_once(store, state, monkeypatch):
    monkeypatch.setattr(watch, "_TRUST_NS", 10**12)
    state.rename(state.with_name("aside"))
    with pytest.raises(StoreError, match="deleted or replaced"):
        await append(store)


async def test_a_renamed_folder_above_is_refused_once_the_names_are_compared(tmp_path, monkeypatch):
    with closing(open_store(str(tmp_path / "above/state"))) as store:
        await asyncio.sleep(0.03)
        await append(store)
        (tmp_path / "above").rename(tmp_path / "aside")
        monkeypatch.setattr(watch, "_TRUST_NS", 0)
        with pytest.raises(StoreError, match="deleted or replaced"):
            await append(store)


async def test_the_quick_reads_before_a_call_survive_an_emptied_index(store, state):
    await store.record(lambda tx: tx.memory.update(row="kept"), in_a_crowd=False)
    HARMLESS["shm emptied"](state)
    assert store.recall("row") is None
    with pytest.raises(StoreError, match="-shm was cut short"):
        await store.look_up("SELECT count(*) FROM audit")


@pytest.mark.parametrize("harm", LOSSY | ROLLED_BACK)
async def test_lost_records_are_refused_until_a_person_has_seen_to_it(store, state, harm):
    (LOSSY | ROLLED_BACK)[harm](state)
    if harm in LOSSY:
        with pytest.raises(SetupError, match="Stop every"):
            open_store(str(state))
    for _ in range(2):
        with pytest.raises(StoreError, match=r"may be lost.*backup"):
            await append(store)
    store.close()
    with pytest.raises(SetupError, match=r"may be lost.*mantlet\.damaged"):
        open_store(str(state))


async def test_an_idle_gateway_notes_the_loss_as_it_stops_and_the_rest_can_be_used(store, state):
    LOSSY["wal emptied"](state)
    store.close()
    assert await count_in(state) == 20
    with closing(open_store(str(state), create=False)) as reader:
        for refused in (reader.examine(), append(reader)):
            with pytest.raises(StoreError, match="-wal was cut short"):
                await refused
    (state / "mantlet.damaged").unlink()
    with closing(open_store(str(state))) as again:
        await append(again)
    assert await count_in(state) == 21


@pytest.mark.parametrize(
    "work",
    [
        "PRAGMA wal_checkpoint(PASSIVE)",
        "PRAGMA wal_checkpoint(TRUNCATE)",
        "DELETE FROM audit WHERE seq < 29; VACUUM; PRAGMA wal_checkpoint(TRUNCATE)",
        "VACUUM INTO '{state}/../copy.db'",
    ],
)
async def test_ordinary_upkeep_by_another_program_is_no_harm(store, state, work):
    for _ in range(2):
        shell(state, f"rm -f ../copy.db; touch {DB} {WAL} {SHM}")
        await append(store)
        sql(state, work.format(state=state))
        with closing(open_store(str(state))) as second:
            await append(second)
    await store.probe()
    await store.examine()


async def test_another_programs_lock_on_the_folder_is_no_gateway(store, state):
    shell(state, "flock --nonblock . true")
    store.close()
    folder = os.open(state, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_SH)
        with closing(open_store(str(state))) as again:
            await append(again)
    finally:
        os.close(folder)
    assert await count_in(state) == 31


async def test_a_backup_may_be_restored_while_nothing_runs(store, state):
    store.close()
    shell(state, f"cp ../backup/{DB} .")
    with closing(open_store(str(state))) as again:
        await append(again)
    assert await count_in(state) == 11


def mantlet(*args, before=(), **env):
    argv = [*before, *MANTLET, *args]
    return subprocess.run(argv, capture_output=True, text=True, env=os.environ | env)


@pytest.mark.slow
@pytest.mark.parametrize("harm", [None, "db emptied", "db halved", "page zeroed", "end cut"])
async def test_doctor_reports_a_damaged_state(store, state, tmp_path, harm):
    store.close()
    if harm == "page zeroed":
        with (state / DB).open("r+b") as file:
            file.seek(-4096, os.SEEK_END)
            file.write(bytes(4096))
    elif harm == "end cut":
        os.truncate(state / DB, (state / DB).stat().st_size - 100)
    elif harm:
        LOSSY[harm](state)
    (client := tmp_path / "mcp.json").write_text('{"mcpServers": {}}')
    env = {"HOME": str(tmp_path), "PATH": str(tmp_path), "MANTLET_STATE": str(state)}
    done = mantlet("doctor", "--json", "--client-config", client, **env)
    found = [row["fix"] for row in json.loads(done.stdout) if row["check"] == "state.damaged"]
    assert (done.returncode, len(found)) == ((1, 1) if harm else (0, 0))
    assert all("backup" in fix for fix in found)
    if harm in (*LOSSY, "end cut"):
        with pytest.raises(SetupError, match="cut short"):
            open_store(str(state))


@pytest.mark.slow
@pytest.mark.parametrize("files", [[DB], [DB, WAL], [DB, WAL, SHM]])
async def test_a_read_only_copy_is_read_with_its_write_ahead_log(store, state, tmp_path, files):
    (copy := tmp_path / "copy").mkdir()
    shell(state, f"cp {' '.join(files)} ../copy")
    mount = 'mount --bind -o ro "$0" "$0" && exec "$@"'
    before = [require("unshare"), "--map-root-user", "--mount", "sh", "-c", mount, copy]

    def run(*args):
        return mantlet(*args, before=before, MANTLET_STATE=str(copy))

    assert f"records 1 to {30 if WAL in files else 20}," in run("audit", "verify").stdout
    if files == [DB, WAL]:
        assert len(run("audit", "export").stdout.splitlines()) == 30
        for command in ("audit log", "audit key", "pins list", "approvals list", "callers list"):
            assert (done := run(*command.split())).returncode == 0, done.stderr
        assert "is read-only" in run("audit", "checkpoint").stderr


@pytest.mark.slow
def test_no_call_is_forwarded_without_its_record_once_the_index_is_deleted(tmp_path, state):
    evidence = Evidence(tmp_path, state)
    with StdioClient(["-c", evidence.config]) as client:
        client.open()
        assert not client.call("echo", marker="before").get("isError")
        (state / SHM).unlink()
        second = subprocess.run(
            [*MANTLET, "run", "-c", evidence.config], input="", capture_output=True, text=True
        )
        assert rule_of(client.call("echo", marker="after")).endswith("_unavailable")
        assert "-shm was deleted" in second.stderr
    evidence.check()
    assert evidence.received() == ["before"]


@pytest.mark.slow
async def test_postgresql_put_back_in_time_is_refused_until_a_restart(postgres):
    import psycopg

    url = postgres.create_database()
    name = url.rpartition("/")[2]

    def copy(source, target):
        with psycopg.connect(postgres.url(), autocommit=True) as admin:
            ours = "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = %s"
            admin.execute(ours, (name,))
            admin.execute(f"DROP DATABASE IF EXISTS {target} WITH (FORCE)")
            admin.execute(f"CREATE DATABASE {target} TEMPLATE {source}")

    with closing(open_store(url)) as store:
        await append(store)
        copy(name, f"{name}_backup")
        await append(store)
        await store.probe()
        copy(f"{name}_backup", name)
        for refused in (append(store), store.probe(), append(store)):
            with pytest.raises(StoreError, match=r"restoring a backup.*restart"):
                await refused
    with closing(open_store(url)) as store:
        await append(store)
        assert await store.look_up("SELECT count(*) FROM audit") == [(2,)]


@pytest.mark.slow
async def test_the_probe_fails_while_postgresql_cannot_store_a_record(postgres):
    """A trigger stands in for the full disk, and raises the same error."""
    with closing(open_store(postgres.create_database())) as store:
        await store.look_up(
            "CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS "
            "'BEGIN RAISE disk_full; END'; "
            "CREATE TRIGGER no_room BEFORE INSERT ON audit EXECUTE FUNCTION no_room()"
        )
        with pytest.raises(StoreError, match="disk_full"):
            await store.probe()
        await store.look_up("DROP TRIGGER no_room ON audit")
        await store.probe()
        assert await store.look_up("SELECT count(*) FROM audit") == [(0,)]
