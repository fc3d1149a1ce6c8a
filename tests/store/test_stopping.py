"""A process that the terminal stops holds no lock, and one that does hold a lock is named."""

import os
import signal
import subprocess
import sys
from contextlib import closing, contextmanager

import pytest

from mantlet.store import StoreError, open_store
from mantlet.store.sqlite import store as sqlite

pytestmark = pytest.mark.slow

HOST = """
import asyncio, os, signal, sys, time
from mantlet.store import open_store

state, name, how = sys.argv[1:]
number = getattr(signal, name)
if number != signal.SIGSTOP:  # whatever started the tests may ignore or block any other
    signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
if how == "own handler":
    signal.signal(number, lambda *_: print("handled", flush=True))

def change(tx):
    tx.execute("INSERT INTO secrets VALUES ('host', '')")
    os.kill(os.getpid(), number)
    time.sleep(0.1)

store = open_store(state, fsync=how == "thread")
asyncio.run(store.write(change))
store.close()
"""


@contextmanager
def host(state, name, how="loop"):
    # In a group of its own, since the system does not stop an orphaned one.
    argv = [sys.executable, "-c", HOST, str(state), name, how]
    with subprocess.Popen(argv, process_group=0) as process:
        try:
            assert os.WSTOPSIG(os.waitpid(process.pid, os.WUNTRACED)[1]) == getattr(signal, name)
            yield process
        finally:
            process.send_signal(signal.SIGCONT)


def contend(tx):
    return tx.execute(
        "INSERT INTO secrets VALUES ('host', '') ON CONFLICT (name) DO NOTHING RETURNING name"
    )


@pytest.mark.parametrize(
    ("name", "how"),
    [("SIGTSTP", "loop"), ("SIGTTIN", "loop"), ("SIGTTOU", "thread"), ("SIGTSTP", "postgresql")],
)
async def test_a_stop_waits_for_the_commit(state_folder, request, name, how):
    state = str(state_folder)
    if how == "postgresql":
        state = request.getfixturevalue("postgres").create_database()
    with host(state, name, how) as process, closing(open_store(state)) as store:
        assert await store.write(contend) == []
    assert process.returncode == 0


def test_a_host_keeps_its_own_handler(state_folder):
    argv = [sys.executable, "-c", HOST, state_folder, "SIGTSTP", "own handler"]
    assert subprocess.check_output(argv, process_group=0, timeout=60) == b"handled\n"


async def test_whoever_holds_sqlite_is_named(state_folder, monkeypatch):
    monkeypatch.setattr(sqlite, "PATIENCE_SECONDS", 0.02)
    with closing(open_store(str(state_folder))) as store:
        with (
            host(state_folder, "SIGSTOP") as process,
            pytest.raises(StoreError, match=rf"by process {process.pid} .*stopped.*kill -CONT"),
        ):
            await store.write(contend)
        assert await store.write(contend) == []


async def test_whoever_holds_postgresql_is_named(postgres):
    import psycopg

    url = postgres.create_database()
    with closing(open_store(url)) as store, psycopg.connect(url, application_name="upkeep") as db:
        [(name,)] = await store.look_up("SHOW application_name")
        assert name.startswith(f"mantlet {os.getpid()}@")
        db.execute("LOCK TABLE secrets")
        with pytest.raises(StoreError, match=rf"process {db.info.backend_pid} .* upkeep at 127"):
            await store.write(contend)
