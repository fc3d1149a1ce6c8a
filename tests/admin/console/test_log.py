"""The log's rows, search and conversations."""

import html
import re

from mantlet.admin.console.person import Person, Role
from mantlet.audit import paging
from mantlet.audit.callers import owner_fields
from tests.admin.console.test_pages import decision, older, tools_in, until


async def test_rows_are_told_apart_searched_and_grouped(visit, log):
    refused = {"outcome": "deny", "rule": "path.outside_root", "message": "Stay inside."}
    one, two = {"conversation": "c-one"}, {"conversation": "c-two"}
    await log.append("decision", decision("fetch", **one))
    await log.append("result", {"id": "fetch", "status": "ok", "labels": ["untrusted"], **one})
    await log.append(
        "decision", decision("read", arguments={"path": "../<q3>.xlsx"}, **refused, **two)
    )
    await log.append("decision", decision("again", labels=["untrusted"], **one))
    await log.append("result", {"id": "again", "status": "ok", "labels": ["untrusted"], **one})
    await log.append("decision", decision("alone"))
    visitor = await visit()

    page = await visitor.read("calls")
    assert "<code>../&lt;q3&gt;.xlsx</code>" in page
    assert tools_in(page) == ["alone", "again", "fetch", "read"]
    assert re.findall("Conversation <code>(.*?)<", page) == ["c-one", "c-two"]
    assert [tools_in(row) for row in page.split("<tr") if "Gained untrusted" in row] == [["fetch"]]
    [where] = re.findall('href="([^"]*)" title="Show where it was gained"', page)
    for query, tools in {
        html.unescape(where): "fetch",
        "?order=time": "alone again read fetch",
        "?conversation=c-one": "again fetch",
        "?search=<Q3>": "read",
        "?search=stay+INSIDE&tool=mcp__crm__read&outcome=Denied": "read",
        "?search=%00": "",
        "?search=caller": "",
    }.items():
        assert tools_in(await visitor.read(query)) == tools.split(), query


async def test_a_member_learns_nothing_of_other_calls(visit, log, monkeypatch):
    monkeypatch.setattr(paging, "SEARCHED", 2)
    hidden = {"detail": "classified", "origin": {"config": "classified"}}
    for account in ("ann", "Ann", "bob", "bob", "bob"):
        caller, id = {"subject": "ann", "client": "ann"}, f"oauth:i#ann#{account}"
        arguments = {**owner_fields("oauth:i#ann#ann"), "path": f"of-{account}"}
        more = {"caller": caller, "arguments": arguments, **owner_fields(id)}
        await log.append("decision", decision(account, outcome="deny", **more, **hidden))
    await log.append("alert", {"id": "alert-of-bob", "caller": {"subject": "ann"}})
    await log.append("policy", {"status": "reloaded"})
    visitor = await visit()
    await until(visitor, "calls", "<dt>Refused</dt><dd>5</dd>")
    assert tools_in(await visitor.read("?search=classified")) == ["bob", "bob"]

    visitor.become(Person("ann", Role.MEMBER, "oauth:i#ann#ann"))
    for query, tools in {
        "calls": "ann",
        "?search=of-": "ann",
        "?search=of-bob": "",
        "?caller=bob": "",
        "?search=classified": "",
    }.items():
        page = await visitor.read(query)
        assert (tools_in(page), older(page)) == (tools.split(), None), query
        assert "<dt>Refused</dt><dd>1</dd>" in page
        assert not re.search("alert-of-bob|reloaded", page)


async def test_only_an_administrator_learns_where_the_configs_are(visit, log):
    origin = {"origin": {"config": "/classified"}}
    await log.append("pin", {"status": "changed", "scope": "/classified", "server": "crm"})
    await log.append(
        "config", {"status": "rejected", "file": "/classified", "message": "classified"}
    )
    await log.append("policy", {"status": "rejected", "message": "/classified:1: no"})
    await log.append("decision", decision("denied", outcome="deny", detail="told", **origin))
    await log.append("decision", decision("late"))
    await log.append("result", {"id": "late", "status": "refused", **origin})
    visitor = await visit()
    assert (await visitor.read("?search=classif")).count('class="time"') == 5

    visitor.become(Person("bob", Role.APPROVER, "bob"))
    assert (await visitor.read("calls")).count('class="time"') == 5
    assert 'class="time"' not in await visitor.read("?search=classif")
    assert tools_in(await visitor.read("?search=told")) == ["denied"]
    for path in ("calls", *(f"entry?at={seq}.local" for seq in range(1, 7))):
        assert "classified" not in await visitor.read(path), path
