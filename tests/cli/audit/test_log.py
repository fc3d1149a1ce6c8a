import asyncio
import json
import signal
import subprocess
from contextlib import closing

import pytest

from mantlet.audit import AuditLog, reader
from mantlet.audit.reader import Selection
from mantlet.cli import main
from mantlet.store import open_store
from tests.support.configs import scripted
from tests.support.programs import MANTLET

SALES = {"subject": "sales-user", "client": "editor"}
SUPPORT = {"subject": "support-user", "client": "chat"}
READ = {"caller": SALES, "server": "files", "tool": "read"}


@pytest.fixture
def store(state_folder):
    with closing(open_store(str(state_folder))) as store:
        yield store


async def add(store, chain, event, **fields):
    store.replica = chain
    await (await AuditLog.open(store)).append(event, fields)


@pytest.fixture
def calls(store, monkeypatch):
    """Four calls, an hour apart, on two replicas."""

    async def fill():
        for hour, (chain, event, fields) in enumerate(
            [
                ("two", "decision", {"id": "a", "outcome": "allow"}),
                ("one", "decision", {"id": "b", "outcome": "deny", "caller": SUPPORT}),
                ("two", "decision", {"id": "c", "outcome": "hold", "tool": "write"}),
                ("one", "decision", {"id": "d", "outcome": "allow", "server": "mail"}),
                ("two", "result", {"id": "a", "status": "error"}),
                ("two", "checkpoint", {}),
            ]
        ):
            now = f"2020-01-01T{hour:02}:00:00.000000Z"
            monkeypatch.setattr("mantlet.audit.log._now", lambda now=now: now)
            await add(store, chain, event, **READ | fields)

    asyncio.run(fill())


@pytest.mark.parametrize(
    ("options", "ids"),
    [
        ("", "abcd"),
        ("-n 1", "d"),
        ("--caller support-user", "b"),
        ("--caller editor", "acd"),
        ("--caller sales", ""),
        ("--tool read", "abd"),
        ("--tool files/read", "ab"),
        ("--tool files", ""),
        ("--outcome allow", "ad"),
        ("--outcome hold", "c"),
        ("--outcome error", "a"),
        ("--outcome unknown", "d"),
        ("--outcome deny -n 1", "b"),
        ("--since 2020-01-01T01:00 --until 2020-01-01T02:00:00Z", "bc"),
        ("--since 2020-01-01T04:00+02:00", "cd"),
        ("--since 2020-01-01 --until 2020-01-01", "abcd"),
        ("--since 2020-01-01 --until 01:00", "ab"),
        ("--search SUPPORT", "b"),
        ("--search error --server files", "a"),
        ("--search subject", ""),
        ("--tool mcp__files__write --outcome Held", "c"),
        ("--since 15m", ""),
        ("--until 2h", "abcd"),
        ("--since 36500d --caller sales-user --tool read --outcome allow", "ad"),
    ],
)
def test_filters_choose_among_the_merged_chains(calls, capsys, options, ids):
    assert main(["audit", "log", "--json", *options.split()]) == 0
    out, err = capsys.readouterr()
    assert [json.loads(line)["id"] for line in out.splitlines()] == list(ids)
    assert ("no calls that match" in err) == (not ids)


@pytest.mark.parametrize("time", ["yesterday", "15", "2w", "2020-13-01", "9" * 30 + "d", ""])
def test_a_bad_time_is_explained(capsys, time):
    with pytest.raises(SystemExit, match="2"):
        main(["audit", "log", "--since", time])
    assert "how long ago" in capsys.readouterr().err


def test_times_the_wrong_way_round_are_explained(capsys):
    assert main(["audit", "log", "--since", "1h", "--until", "2h"]) == 2
    assert "Swap them" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("event", "fields", "line"),
    [
        (
            "approval",
            {**READ, "id": "7", "status": "approved", "by": "admin", "rules": ["x", "y"]},
            "7  approved  sales-user (editor)  files/read  by: admin  rules: x, y",
        ),
        (
            "pin",
            {"status": "changed", "kind": "tool", "server": "s", "name": "\x1b[2J", "rules": []},
            r"changed  tool  s/\u001b[2J",
        ),
        ("policy", {"status": "loaded", "policy": "b", "previous": "a"}, "loaded  b  previous: a"),
        ("alert", {"id": "7", "caller": SALES, "count": 0}, "7  sales-user (editor)  count: 0"),
    ],
)
def test_other_events_read_as_words(store, capsys, event, fields, line):
    asyncio.run(add(store, "local", event, **fields))
    main(["audit", "log"])
    assert capsys.readouterr().out.split("  ", 1)[1] == f"{event}  {line}\n"


async def test_following_gives_each_call_once(store, monkeypatch):
    async def news():
        return [(entry["id"], entry["status"]) for entry in await anext(batches)]

    monkeypatch.setattr(reader, "_POLL_SECONDS", 0)
    await add(store, "one", "decision", id="old", outcome="deny")
    batches = reader.follow(store, 5, Selection())
    assert await news() == [("old", None)]
    await add(store, "one", "decision", id="a", outcome="allow")
    await add(store, "one", "checkpoint")
    assert await news() == []
    await add(store, "one", "result", id="a", status="ok")
    await add(store, "new", "decision", id="b", outcome="deny")
    assert await news() == [("a", "ok"), ("b", None)]

    monkeypatch.setattr(reader, "_RESULT_SECONDS", 0)
    await add(store, "one", "decision", id="slow", outcome="allow")
    assert await news() == [("slow", "unknown")]
    await add(store, "one", "result", id="slow", status="ok")
    await store.write(lambda tx: tx.execute("DELETE FROM audit WHERE seq < 3"))  # as pruning does
    assert await news() == []

    for number in range(300):
        await add(store, "one", "decision", id=number, outcome="deny")
    assert await news() + await news() == [(number, None) for number in range(300)]


@pytest.mark.slow
def test_follow_shows_a_running_gateway_until_it_is_interrupted(gateway, tmp_path):
    client = gateway({"s": scripted("handshake")})
    client.call("echo", n=1)
    command = [*MANTLET, "audit", "log", "-f", "--json", "--tool", "s/echo", "--outcome", "ok"]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        # A suite that a shell runs in the background hands down an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as follower:
        try:
            assert json.loads(follower.stdout.readline())["arguments"] == {"n": 1}
            client.call("inspect")
            client.call("echo", n=2)
            assert json.loads(follower.stdout.readline())["arguments"] == {"n": 2}
            follower.send_signal(signal.SIGINT)
            assert follower.communicate(timeout=30) == (b"", b"")
        finally:
            follower.kill()
    assert follower.returncode == 130
