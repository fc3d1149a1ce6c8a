"""What a page or a client shows must work as a filter."""

from datetime import UTC, datetime

import pytest

from mantlet.audit import times
from mantlet.audit.format import call_in, describe, touches
from mantlet.audit.selection import Selection
from mantlet.gateway.upstream.catalog import qualified

CALL = {
    "event": "decision",
    "id": "7",
    "time": "2026-03-04T11:20:05.400000Z",
    "caller": {"subject": "ann", "client": "editor"},
    "server": "office",
    "method": "tools/call",
    "tool": "delete_all",
    "outcome": "deny",
    "status": None,
    "result": None,
    "rule": "policy.forbidden",
    "detail": "forbidden by no-deleting, policy.cedar:9",
}


@pytest.mark.parametrize(
    ("name", "right", "wrong"),
    [
        ("tool", "office__delete_all", "mail__delete_all"),
        ("tool", "mcp__office__delete_all", "mcp__office__delete"),
        ("tool", "mcp_office_delete_all", "mcp_mail_delete_all"),
        ("tool", "mcp__mantlet__office__delete_all", "mcp__backoffice__delete_all"),
        ("tool", "mcp__mantlet__delete_all", "all"),
        ("tool", "MCP:delete_all", "office_delete/all"),
        ("rule", "no-deleting", "deleting"),
        ("rule", "no-deleting (/a, b/policy.cedar:3), policy.cedar:9", "no-deleting, other"),
        ("rule", "policy.forbidden:", "policy.forbid"),
        ("caller", "ann (editor)", "ann (chat)"),
        ("caller", "ann editor", "an"),
        ("outcome", "Denied", "Allowed"),
    ],
)
def test_names_as_they_are_shown(name, right, wrong):
    assert Selection(**{name: right})(CALL)
    assert not Selection(**{name: wrong})(CALL)


def test_a_servers_name_may_start_as_a_clients_names_do():
    call = CALL | {"server": "mcp-office"}
    for name in ("mcp-office__delete_all", "mcp__mcp-office__delete_all"):
        assert Selection(tool=name)(call)
        assert not Selection(tool=name)(call | {"server": "mcp-mail"})


def set_clock(monkeypatch, now):
    class Fixed(datetime):
        @classmethod
        def now(cls, zone):
            return datetime.fromisoformat(f"2026-03-{now}").replace(tzinfo=UTC)

    monkeypatch.setattr(times, "datetime", Fixed)


def test_times_of_day_may_span_midnight(monkeypatch):
    set_clock(monkeypatch, "05T01")
    first, last = times.stretch("23:50", "00:10")
    assert (f"{first:%d %H:%M}", f"{last:%d %H:%M}") == ("04 23:50", "05 00:10")


def test_a_permit_and_a_name_that_the_gateway_has_shortened():
    allowed = CALL | {"tool": "files.read", "permits": ["reading"]}
    assert Selection(tool=qualified("office", "files.read"), rule="reading")(allowed)
    assert not Selection(tool=qualified("office", "files.write"))(allowed)
    assert not Selection(tool=qualified("mail", "files.read"))(allowed)


@pytest.mark.parametrize(
    ("now", "since", "until", "is_found"),
    [
        ("04T12", "2026-03-04", "2026-03-04", True),
        ("04T12", None, "2026-03-03", False),
        ("04T12", "11:20:05", "11:20:05", True),
        ("04T12", "11:20:06", None, False),
        ("04T12", None, "11:20:04", False),
        ("04T12", "11:20", "11:20", True),
        ("04T12", "9:05", "now", True),
        ("04T12", "13:00", None, False),
        ("04T12", "7d", "11:20", True),
        ("09T12", "11:20", None, False),
        ("09T12", "11:20", "2026-03-04", True),
        ("09T12", "2026-03-04", "11:19", False),
        ("09T12", "11:20:05 2026-03-04", "11:20:05\n2026-03-04", True),
        ("09T12", "2026-03-04 11:20:05 UTC", "2026-03-04T11:20:05Z", True),
        ("09T12", None, "2026-03-04T13:20+02:00", True),
        ("09T12", None, "2026-03-04T11:20:05.3", False),
    ],
)
def test_a_time_lasts_as_long_as_it_says(monkeypatch, now, since, until, is_found):
    set_clock(monkeypatch, now)
    first, last = times.stretch(since, until)
    assert Selection(since=first, until=last)(CALL) == is_found


@pytest.mark.parametrize(
    ("arguments", "resources", "shown"),
    [
        ({"path": "../q3.xlsx", "content": "long"}, [], ["../q3.xlsx"]),
        ({"filePaths": ["a.md"]}, [("file", "/srv/a.md")], ["a.md"]),
        ({"page": "https://x.test/a?b"}, [("host", "x.test")], ["https://x.test/a?b"]),
        ({"command": ["git", "log"], "path": "."}, [("program", "git")], ["git log"]),
        ({"query": "SELECT * FROM t"}, [("column", "t.a")], ["query: SELECT * FROM t"]),
        ({"q": "x"}, [("table", "public.orders")], ["read public.orders"]),
        ({"to": ["a", "b", "c", "d"]}, [], ["to: a", "to: b", "to: c", "and 1 more"]),
        ({"n": 5}, [], ["n: 5"]),
        (None, [], []),
    ],
)
def test_a_row_shows_what_the_call_touched(arguments, resources, shown):
    used = [{"kind": kind, "name": name, "action": "read"} for kind, name in resources]
    entry = CALL | {"arguments": arguments, "resources": used}
    assert touches(call_in(entry)) == shown
    assert all(text in describe(entry) for text in shown)
