"""The pages without their script, on a state that the test writes."""

import asyncio
import html
import re
from contextlib import closing

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from msgspec.structs import replace

from mantlet.audit import AuditLog, checkpoints, paging, reader
from mantlet.audit.log import append_record
from mantlet.audit.signing import Signer
from mantlet.config.settings import Settings
from mantlet.controls.approvals import ApprovalLedger
from mantlet.controls.pins import PinLedger
from mantlet.controls.pins.review import PinReviewer, ServerOffer
from mantlet.controls.pins.rows import PinGroup
from mantlet.engine import caller_state
from mantlet.model import Caller, Finding
from mantlet.store import open_store
from tests.support.calls import new_decision
from tests.support.configs import scripted, write_config

PAGES = ("", "approvals", "tools", "callers", "audit")


def decision(tool, **more):
    about = {"id": tool, "caller": {"subject": "sales-user"}, "server": "crm", "tool": tool}
    return {**about, "method": "tools/call", "outcome": "allow", **more}


def tools_in(page):
    return re.findall(r'class="target"><code>\w+/(\w+)', page)


def evidence_in(page):
    return [html.unescape(it) for it in re.findall(r"^ *<div>(.*)</div>$", page, re.MULTILINE)]


def older(page):
    found = re.search(r'rel="next" href="([^"]*)"', page)
    return found and html.unescape(found[1])


async def until(visitor, path, text):
    async with asyncio.timeout(30):
        while text not in (page := await visitor.read(path)):
            await asyncio.sleep(0.05)
    return page


async def hold(store, rule="dlp.needs_approval", digest="d"):
    arguments = {"to": "buyer@example.com", "body": "<i>\u202e" + "x" * 9000}
    call = new_decision(
        Caller("id", "sales-user"), "mail", "tools/call", "send", {"arguments": arguments}
    )
    call = replace(
        call, holds=(Finding(rule, "it needs a person."),), destinations=("buyer@example.com",)
    )
    return await ApprovalLedger(store, await AuditLog.open(store), Settings()).request(call, digest)


async def test_it_waits_for_a_state_and_makes_none(visit, state_folder):
    visitor = await visit()
    pages = [await visitor.read(path) for path in PAGES]
    assert all('class="card empty"' in page for page in pages)
    assert "No gateway has run yet" in pages[0]
    assert list(state_folder.iterdir()) == []
    open_store(str(state_folder)).close()
    assert "No calls yet" in await visitor.read("")


async def test_filters_and_the_chart(visit, log, monkeypatch):
    monkeypatch.setattr("mantlet.admin.console.chart._POLL_SECONDS", 0.01)
    await log.append("decision", decision("read"))
    await log.append("decision", decision("drop", outcome="deny", rule="sql.write", server="db"))
    await log.append("decision", decision("send", outcome="hold", caller={"subject": "hr-user"}))
    await log.append("decision", decision("get"))
    await log.append("result", {"id": "get", "status": "refused", "rule": "url.private"})
    visitor = await visit()
    for query, tools in {
        "": "get send drop read",
        "caller=hr-user": "send",
        "server=db": "drop",
        "tool=crm/read": "read",
        "outcome=refused": "get drop",
        "rule=sql": "drop",
        "rule=sq": "",
        "rule=url.private": "get",
        "since=1h&server=db": "drop",
        "until=1h": "",
    }.items():
        assert tools_in(await visitor.read(f"?{query}")) == tools.split()
    for span in ("hour", "day"):
        page = await visitor.read(f"?chart={span}")
        totals = re.findall(r"<dt>(\w+)</dt><dd>(.*?)</dd>", page)
        assert totals == [("Allowed", "1"), ("Held", "1"), ("Refused", "2")]
    await log.append("decision", decision("more"))
    await until(visitor, "", "<dt>Allowed</dt><dd>2</dd>")
    for query in ("?since=soon", "?since=1h&until=2h", "?from=x", "?chart=x", "entry?at=99.local"):
        assert (await visitor.send("GET", query)).status in (400, 404)


async def test_each_attempt_of_a_call_has_its_own_reasons(visit, store):
    def write(tx):
        append_record(tx, "a", "decision", decision("send", outcome="hold", message="Ask first."))
        append_record(tx, "a", "decision", decision("send"))
        append_record(tx, "a", "decision", decision("lost"))
        for n in range(300):
            append_record(tx, "a", "result", {"id": f"send{n}", "status": "ok"})
        append_record(tx, "a", "result", {"id": "send", "status": "refused", "message": "Too far."})

    await store.write(write)
    visitor = await visit()
    pages = [await visitor.read(f"entry?at={seq}.a") for seq in (1, 2, 3)]
    assert [re.findall("<dt>(?:Message|Result)</dt><dd>(.*?)</dd>", it) for it in pages] == [
        ["Ask first."],
        ["Too far.", "refused"],
        ["No check objected.", "unknown"],
    ]


async def test_a_refused_call_shows_the_remedy_of_its_rule(visit, store):
    def write(tx):
        for rule in ("limit.rate", "limit.of_a_later_version", None):
            outcome = "deny" if rule else "allow"
            append_record(tx, "a", "decision", decision(str(rule), outcome=outcome, rule=rule))

    await store.write(write)
    visitor = await visit()
    pages = [await visitor.read(f"entry?at={seq}.a") for seq in (1, 2, 3)]
    shown = [re.findall("<dt>Remedy</dt><dd>(.*?)</dd>", page) for page in pages]
    assert shown == [["Raise `limits.calls_per_minute`."], [], []]


async def test_pages_hold_every_call_of_every_chain_once(visit, store, monkeypatch):
    def write(tx):
        for n in range(300):
            append_record(tx, f"replica.{n % 3 if n else 9}", "decision", decision(f"t{n}"))
        for n in range(300):  # on another page than its decision
            append_record(
                tx, f"replica.{n % 3 if n else 9}", "result", {"id": f"t{n}", "status": "ok"}
            )

    await store.write(write)
    visitor, seen, path = await visit(), [], "?outcome=ok"
    while path:
        page = await visitor.read(path)
        seen, path = seen + tools_in(page), older(page)
    assert seen == [f"t{n}" for n in reversed(range(300))]

    monkeypatch.setattr(paging, "SEARCHED", 200)
    page = await visitor.read("?tool=t0")
    assert (tools_in(page), "Searched 200 entries" in page) == ([], True)
    assert tools_in(await visitor.read(older(page))) == ["t0"]


async def test_a_held_call_is_shown_as_the_command_shows_it_and_decided_once(visit, store):
    held, visitor = await hold(store), await visit()
    page = await visitor.read("approvals")
    assert evidence_in(page) == f"{held.describe(whole=True)}\n{held.describe()}".split("\n")
    for answer in ("a-while", "maybe"):
        form = {"csrf": visitor.csrf, "id": held.id, "answer": answer}
        assert (await visitor.send("POST", "approvals", form)).status == 400
    assert "Denied." in await visitor.submit("approvals", id=held.id, answer="deny")
    for answer in ("approve", "a-while"):
        assert "already denied" in await visitor.submit("approvals", id=held.id, answer=answer)
    assert "has expired" in await visitor.submit("approvals", id="\0", answer="approve")
    [record] = await reader.latest(store, 9)
    assert (record["status"], record["by"].endswith(" at the console")) == ("denied", True)
    assert "buyer@example.com" not in await visitor.read("") + await visitor.read("approvals")


async def test_a_destination_is_approved_for_a_while(visit, store):
    held, visitor = await hold(store, "flow.needs_approval"), await visit()
    assert 'value="a-while"' in await visitor.read("approvals")
    assert "30 minutes" in await visitor.submit("approvals", id=held.id, answer="a-while")
    assert [it["for_seconds"] for it in await reader.latest(store, 9)] == [1800]


async def test_only_the_version_that_was_shown_is_accepted(visit, store, log):
    async def offer(description):
        definitions = {"a": {"name": "a", "description": description}}
        offered = ServerOffer(PinGroup("scope", "s", "tool"), definitions, True)
        await PinReviewer(store, log, ["s"]).withheld(offered)
        return await visitor.fields("tools", "shown")

    visitor = await visit()
    assert await offer("One.") == []
    [seen], [latest] = await offer("Two."), await offer("Three.")
    assert "Not accepted" in await visitor.submit("tools", shown=seen)
    [entry] = await PinLedger(store, log).entries(None)
    assert entry.status == "changed"
    assert "Accepted s/a" in await visitor.submit("tools", shown=latest)
    [entry] = await PinLedger(store, log).entries(None)
    assert (entry.status, entry.pinned["description"]) == ("pinned", "Three.")


async def test_a_caller_with_an_odd_name_is_suspended_restored_and_reset(visit, store):
    def label(it):
        it.flow.read, it.flow.active = {"private": ["crm/read"]}, 2**33

    caller = Caller("local:u:<i>\n\u202e", "u", "<i>\n\u202e")
    await store.write(lambda tx: caller_state.change(tx, caller, label))
    visitor = await visit()

    async def press(change):
        return await visitor.submit("callers", **await visitor.form("callers"), change=change)

    page = await press("suspend")
    assert ("&lt;i&gt;\\n\\u202e" in page, "<i>" in page, "\u202e" in page) == (True, False, False)
    assert 'value="restore"' in page
    assert "from crm/read" in await press("restore")
    assert "from crm/read" not in await press("reset")
    assert "no such caller" in await visitor.submit("callers", caller="u", change="suspend")
    assert [it["action"] for it in await reader.latest(store, 9)] == ["suspend", "restore", "reset"]


@pytest.mark.slow
async def test_tampering_shows_on_every_page(visit, store, log):
    for tool in ("one", "two", "three"):
        await log.append("decision", decision(tool))
    visitor = await visit(verify=True)
    page = await until(visitor, "audit", "Intact: chain")
    assert "this tail is not signed" in page
    assert "tampered with" not in page
    await store.write(lambda tx: tx.execute("UPDATE audit SET record = '{' WHERE seq = 2"))
    await visitor.submit("audit")
    await until(visitor, "audit", "Tampered: line 2")
    for path in (*PAGES, "entry?at=2.local"):
        assert "has been tampered with" in await visitor.read(path)
    assert "Unreadable" in await visitor.read("?server=other")
    await store.write(lambda tx: tx.execute("UPDATE audit SET seq = 'x' WHERE seq = 3"))
    assert "the audit log is damaged" in (await visitor.send("GET", "")).page


@pytest.mark.slow
async def test_the_log_that_is_shown_is_verified_whatever_becomes_of_the_config(
    visit, store, log, project, state_folder
):
    form = Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()
    key = Ed25519PrivateKey.generate().private_bytes(*form)
    (project / "key.pem").write_bytes(key)
    signer = Signer.from_file(str(project / "key.pem"))
    await log.append("decision", decision("one"))
    await store.write(lambda tx: checkpoints.write(tx, "local", signer))
    config, audit = project / "mantlet.toml", '[audit]\nkey_file = "key.pem"\n'
    config.write_text(f'state = "{state_folder}"\nmode = enforce\n{audit}[servers.x\n')
    visitor = await visit(config, verify=True)
    assert "Signed: up to record 2" in await until(visitor, "audit", " as of ")

    # Without its key, a sound log would be called forged.
    config.write_text(audit.replace("audit", "audti"))
    await visitor.submit("audit")
    await until(visitor, "audit", "Not verified")

    config.write_text(f'state = "elsewhere"\n{audit}')
    await store.write(lambda tx: tx.execute("UPDATE audit SET hash = 'other' WHERE seq = 1"))
    await visitor.submit("audit")
    await until(visitor, "audit", "Tampered: ")


@pytest.mark.slow
async def test_on_postgres(visit, postgres, tmp_path):
    url = postgres.create_database()
    with closing(open_store(url)) as store:
        held = await hold(store)
        await (await AuditLog.open(store)).append("decision", decision("read"))
        visitor = await visit(write_config(tmp_path, {"s": scripted("handshake")}, state=url))
        assert "Approved." in await visitor.submit("approvals", id=held.id, answer="approve")
        assert (await hold(store)).status == "approved"
        assert tools_in(await visitor.read("")) == ["read"]
        assert "No check objected" in await visitor.read(f"entry?at=1.{store.replica}")
        hold_record = decision("send", id=held.id, outcome="hold")
        await store.write(lambda tx: append_record(tx, "another", "decision", hold_record))
        assert "<b>Approved</b>" in await visitor.read("entry?at=1.another")
