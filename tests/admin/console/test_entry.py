"""A call's own page. A real engine judges the calls."""

import html
import re
from pathlib import Path

import pytest

from mantlet import config as configs
from mantlet.admin.console.person import Person, Role
from mantlet.admin.explain.described import described
from mantlet.audit import paging
from mantlet.audit.selection import Selection
from mantlet.controls.pins.review import PinReviewer, ServerOffer
from mantlet.controls.pins.rows import PinGroup
from mantlet.engine import open_engine
from mantlet.model import Caller, Refused, Result, SetupError

ALICE = Caller("oauth:i#alice", "alice")
CONFIG = """
[servers.one]
command = ["server"]
roots = ["."]
pin = false
tools.open.args.path = { guard = "path", access = "read" }
tools.drop.destructive = true
tools.read.labels = ["untrusted", "private"]
tools.send.labels = ["outward"]
tools.send.args.to = { guard = "url" }
"""


@pytest.fixture
def config(project):
    (file := project / "mantlet.toml").write_text(CONFIG)
    return file


@pytest.fixture
async def call(config, store):
    """Makes a call, and gives the address of its page."""
    async with open_engine(configs.load(config)) as (engine, _):

        async def call(tool, **arguments):
            try:
                admission = await engine.admit(described(ALICE, "tool", f"one/{tool}", arguments))
                await engine.release(admission, Result({"text": "x"}))
            except Refused:
                pass
            found, _ = await paging.page(store, 9, Selection(), {})
            chain, seq, _ = next(one for one in found if "outcome" in one.entry)
            return f"entry?at={seq}.{chain}"

        yield call


def text_of(page):
    return " ".join(html.unescape(re.sub("<[^>]*>", "", page.partition("<main")[2])).split())


def link_in(page, text):
    return html.unescape(re.search(f'href="([^"]*)">{text}', page)[1])


async def test_a_refusal_shows_the_change_to_those_who_may_see_it(visit, call, config):
    outside = str(Path.home() / "notes.txt")
    address, visitor = await call("open", path=outside), await visit(config)
    text = text_of(await visitor.read(address))
    assert '+tools.open.args.path = { guard = "path", access = "read", allow_paths = ["' in text
    assert f"may then be given {outside}" in text
    assert re.search(f"mantlet allow [0-9a-f]+ -c {config}", text)
    assert config.read_text() == CONFIG

    for person in (Person("bob", Role.APPROVER, "bob"), Person("alice", Role.MEMBER, ALICE.id)):
        visitor.become(person)
        page = await visitor.read(address)
        assert ("Remedy" in page, "mantlet.toml" in page, "may then" in page) == (
            True,
            False,
            False,
        )
    assert "detail" not in text_of(page).lower()
    visitor.become(Person("alice", Role.MEMBER, f"{ALICE.id}#another-account"))
    assert (await visitor.send("GET", address)).status == 404


@pytest.mark.parametrize("typo", ["mdoe = 1\n", "mode = enforce\n"])
async def test_every_page_opens_while_the_config_has_a_typo(
    visit, call, config, typo, state_folder, monkeypatch
):
    address = await call("open", path="/etc/hostname")
    good = f'state = "{state_folder}"\n{CONFIG}'
    monkeypatch.setenv("MANTLET_STATE", str(config.parent / "another"))
    config.write_text(good)
    started_before = await visit(config)
    config.write_text(typo + good)
    for visitor in (started_before, await visit(config)):
        for path in ("", "calls", "approvals", "tools", "callers", "audit", address):
            text = text_of(await visitor.read(path))
            assert f"The config has a mistake. {config}:1:" in text
        assert "path.outside_root" in text
    visitor.become(Person("alice", Role.MEMBER, ALICE.id))
    page = await visitor.read(address)
    assert ("has a mistake" in page, "mantlet.toml" in page) == (True, False)

    config.write_text(good)
    page = await started_before.read(address)
    assert ("has a mistake" in page, "mantlet allow" in page) == (False, True)
    config.write_text("state = elsewhere\n")  # no state is guessed
    with pytest.raises(SetupError, match="Put text in quotes"):
        await visit(config)


async def test_a_hold_says_what_became_of_it(visit, call, config, store):
    visitor = await visit(config)

    async def fate(address):
        return re.search('</code> <span class="pill[^>]*>([^<]*)', await visitor.read(address))[1]

    async def answer(address, word):
        card = link_in(await visitor.read(address), "Review and decide")
        await visitor.submit(
            "approvals", id=card.partition("id=")[2], answer=word, comment="<As agreed>"
        )

    used, denied, unused, ignored = [await call("drop", n=n) for n in range(4)]
    assert await fate(used) == "Held"
    for address, word in ((used, "approve"), (denied, "deny"), (unused, "approve")):
        await answer(address, word)
    assert await fate(used) == "Approved"
    passed = await call("drop", n=0)

    await visitor.submit("callers", **await visitor.form("callers"), change="suspend")
    assert "even those that a person has approved" in await visitor.read("callers")
    assert "refused even with an approval" in await visitor.read(unused)
    await visitor.submit("callers", **await visitor.form("callers"), change="restore")
    assert "suspended" not in await visitor.read(unused)

    await store.write(lambda tx: tx.execute("DELETE FROM approvals"))  # as the sweeper does
    assert [await fate(address) for address in (used, denied, unused, ignored)] == [
        "Approved and used",
        "Denied by a person",
        "Approved, and expired unused",
        "Expired",
    ]
    page = await visitor.read(used)
    assert re.search("Approved by .* at the console .* <As agreed>", text_of(page))
    assert link_in(page, "The call that then passed").endswith(passed)
    assert link_in(await visitor.read(passed), "Held").endswith(used)


async def test_a_call_that_passed_by_a_lasting_approval_is_found(visit, call, config, store):
    await call("read")
    held, visitor = await call("send", to="https://example.com/"), await visit(config)
    [id] = await visitor.fields("approvals", "id")
    await visitor.submit("approvals", id=id, answer="a-while")
    await store.write(lambda tx: tx.execute("DELETE FROM approvals WHERE id = ?", (id,)))
    assert "has not been repeated yet" in await visitor.read(held)
    passed, page = await call("send", to="https://example.com/"), await visitor.read(held)
    assert "for 30 minutes" in page
    await visitor.submit("approvals", id=id, answer="revoke")
    assert re.search("then passed .* Revoked by", text_of(await visitor.read(held)))
    assert link_in(page, "The call that then passed").endswith(passed)


async def test_a_refusal_links_to_its_changed_tool_whose_words_are_marked(visit, store, log):
    for verb in ("reads", "sends"):
        text = "Words. " * 300 + f"It {verb} a <file>. " + "More. " * 300
        tools = {name: {"name": name, "description": text} for name in "ab"}
        offer = ServerOffer(PinGroup("scope", "s", "tool"), tools, True)
        await PinReviewer(store, log, ["s"]).withheld(offer)
    about = {"caller": {"subject": "alice"}, "server": "s", "method": "tools/call", "tool": "b"}
    await log.append("decision", {**about, "id": "1", "outcome": "deny", "rule": "pin.changed"})
    visitor = await visit()
    address = f"entry?at={(await paging.ends(store))['local']}.local"
    tool = link_in(await visitor.read(address), "Review the change")
    page = await visitor.read(tool)
    assert re.findall("<h2><code>(.*?)</code>", page) == ["s/b", "s/a"]
    assert "It <del>reads</del> <ins>sends</ins> a &lt;file&gt;." in page

    await visitor.submit("tools", shown=(await visitor.fields(tool, "shown"))[0])
    assert "no longer waits" in await visitor.read(tool)
    assert "Review the change" not in await visitor.read(address)
    visitor.become(Person("bob", Role.APPROVER, "bob"))
    page = await visitor.read("tools")
    assert ("s/a" in page, "Accept this" in page, "scope" in page) == (True, False, False)
