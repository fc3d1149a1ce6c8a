"""`audit export --after`, on one chain and on the chains of several replicas."""

import asyncio
import contextlib
import json
import subprocess
import threading
from datetime import UTC, datetime

import pytest

from mantlet.audit import AuditLog, checkpoints, retention
from mantlet.audit.signing import Signer
from mantlet.cli import main
from mantlet.store import open_store
from tests.support.clients import eventually
from tests.support.programs import MANTLET


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def writers(request, state_folder, monkeypatch):
    """Two processes' stores, on one state."""
    state = str(state_folder)
    if request.param == "postgres":
        state = request.getfixturevalue("postgres").create_database()
        monkeypatch.setenv("MANTLET_STATE", state)
    with contextlib.closing(open_store(state)) as one, contextlib.closing(open_store(state)) as two:
        yield one, two


on_postgres = pytest.mark.parametrize(
    "writers", [pytest.param("postgres", marks=pytest.mark.slow)], indirect=True
)


def write(store, *names, before_commit=lambda: None):
    def change(tx):
        for name in names:
            AuditLog(store, b"key").append_in(tx, "test", {"name": name})
        before_commit()

    asyncio.run(store.write(change))


def prune(*stores):
    async def work():
        signer = await Signer.open(None, stores[0])
        for store in stores:
            await store.write(lambda tx, own=store.replica: checkpoints.write(tx, own, signer))
        assert await retention.prune(stores[0], signer, datetime.now(UTC), is_uploading=False)

    asyncio.run(work())


@pytest.fixture
def exported(capsys):
    def run(*words, status=0):
        assert main(["audit", "export", *map(str, words)]) == status
        out, run.said = capsys.readouterr()
        return [json.loads(line) for line in out.splitlines()]

    return run


def names(records):
    return [record["name"] for record in records if "name" in record]


def test_counting_the_lines_says_where_to_go_on(writers, exported, tmp_path):
    one, two = writers
    assert exported("--after", 0) == []
    seen = []
    for turn in range(3):
        write(one, *(f"a{turn}.{n}" for n in range(300)))
        write(two, f"b{turn}")
        seen += exported("--after", len(seen))
    assert len(set(names(seen))) == len(seen) == 903
    assert exported("--after", 903) == []
    for after in (0, 1, 256, 300, 301, 902):
        assert exported("--after", after) == seen[after:]
    assert exported("--after", 901, "--numbered") == [
        {"number": 902, "record": seen[901]},
        {"number": 903, "record": seen[902]},
    ]
    (tmp_path / "fed").write_text("".join(json.dumps(record) + "\n" for record in seen))
    assert main(["audit", "verify", "--file", str(tmp_path / "fed")]) == 0


@on_postgres
def test_a_commit_that_lands_late_comes_after_what_was_exported(writers, exported):
    one, two = writers
    begun, may_commit = threading.Event(), threading.Event()
    wait = {"before_commit": lambda: (begun.set(), may_commit.wait(30))}
    slow = threading.Thread(target=write, args=(one, "early"), kwargs=wait)
    slow.start()
    assert begun.wait(30)
    write(two, "late")
    [late] = exported("--after", 0)
    may_commit.set()
    slow.join()
    [early] = exported("--after", 1)
    assert names([late, early]) == ["late", "early"]
    assert early["time"] < late["time"]


@pytest.mark.parametrize("was_numbered", [True, False])
def test_what_was_pruned_is_an_error_and_never_passed_over(writers, exported, was_numbered):
    # Chains are first numbered in the order of their names, which are random.
    one, two = sorted(writers, key=lambda store: store.replica)
    write(one, "a", "b")
    write(two, "c")
    if was_numbered:
        assert len(exported("--after", 0)) == 3
    prune(one, two)
    write(two, "kept")
    assert exported("--after", 1, status=2) == []
    assert "records 2 to " in exported.said
    assert "pruned" in exported.said
    rest = exported("--after", 1, "--skip-pruned")
    assert "warning: records " in exported.said
    assert names(rest) == ["kept"]
    assert len(rest) == len(exported())


def test_pruning_behind_the_reader_does_not_disturb_it(writers, exported):
    one, two = writers
    write(one, "a", "b")
    write(two, "c")
    assert len(exported("--after", 0)) == 3
    signer = asyncio.run(Signer.open(None, one))
    asyncio.run(one.write(lambda tx: checkpoints.write(tx, one.replica, signer)))
    assert len(exported("--after", 3)) == 1
    asyncio.run(retention.prune(one, signer, datetime.now(UTC), is_uploading=False))
    write(two, "d")
    assert names(exported("--after", 4)) == ["d"]
    assert exported.said == ""


def test_a_number_past_the_end_is_an_error(writers, exported):
    write(writers[0], "a")
    assert exported("--after", 2, status=2) == []
    assert "ends at number 1" in exported.said


@pytest.mark.slow
def test_followers_that_are_killed_and_restarted_miss_and_repeat_nothing(writers, tmp_path):
    files, written = [tmp_path / "one", tmp_path / "two"], []

    def lines(file):
        return file.read_text().splitlines()

    for turn in range(2):
        with contextlib.ExitStack() as stack:
            for file in files:
                output = stack.enter_context(file.open("a"))
                words = ["audit", "export", "--after", str(len(lines(file))), "--follow"]
                follower = stack.enter_context(subprocess.Popen([*MANTLET, *words], stdout=output))
                stack.callback(follower.kill)
            for part in range(2):
                for n in range(20):
                    written.append(f"{turn}.{part}.{n}")
                    write(writers[n % 2], written[-1])
                eventually(lambda: all(len(lines(file)) >= len(written) for file in files))
        if turn == 0:
            written.append("meanwhile")
            write(writers[0], "meanwhile")
    assert lines(files[0]) == lines(files[1])
    assert sorted(names(map(json.loads, lines(files[0])))) == sorted(written)
