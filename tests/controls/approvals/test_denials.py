"""A person's denial stands until it expires, whatever becomes of the reasons to hold the call."""

import json

import pytest

from tests.controls.flow.test_holds import NO_FORMS, approve, configured, gateway, main, passed
from tests.engine.desk import CALLER, DENIED, HELD, desk_in
from tests.support.clients import rule_of
from tests.support.configs import journal
from tests.support.machine import Machine

ASK = """permit (principal, action, resource);
forbid (principal, action, resource == Tool::"s/send") unless { context.approved };"""


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def state(request):
    if request.param == "sqlite":
        return "state"
    return request.getfixturevalue("postgres").create_database()


@pytest.fixture
async def desk(tmp_path):
    async with desk_in(tmp_path) as desk:
        await desk.read_both()
        yield desk


@pytest.mark.slow
def test_approving_the_destination_delivers_no_denied_mail(tmp_path):
    config = configured(tmp_path)
    with gateway(config, "page", "notes", **NO_FORMS) as one, gateway(config, **NO_FORMS) as two:
        first, second = (one.call("send", to="a@other.test", text=it) for it in "12")
        id = first["_meta"]["mantlet/decision"]["id"]
        assert main(["approvals", "deny", id, "-c", str(config)]) == 0
        assert approve(config, second, "--for", "30m") == 0
        assert passed(one.call("send", to="a@other.test", text="2"))
        for client in (one, two):
            assert rule_of(client.call("send", to="a@other.test", text="1")) == DENIED
    sent = [it["params"]["arguments"].get("text") for it in journal(tmp_path / "journal")]
    assert [it for it in sent if it] == ["2"]


async def test_it_outlasts_the_labels_and_then_expires(tmp_path, state, monkeypatch):
    machine = Machine(monkeypatch)
    async with desk_in(tmp_path, state) as desk:
        await desk.read_both()
        await desk.decide("no", False)
        await desk.callers.reset(CALLER.id, "ada")
        assert [await desk.send("no"), await desk.send("other")] == [DENIED, "ok"]
        machine.wait(901)
        assert await desk.send("no") == "ok"


@pytest.mark.parametrize(
    "settings",
    [{"mode": "report"}, {"policy": ASK}, {"flow": {"trusted_destinations": ["*@other.test"]}}],
    ids=["report mode", "another reason", "no reason"],
)
async def test_it_holds_under_another_config(desk, tmp_path, settings):
    await desk.decide("no", False)
    async with desk_in(tmp_path, **settings) as other:
        assert await other.send("no") == DENIED
        assert await other.send("other") != DENIED


async def test_one_that_an_earlier_version_stored_holds_too(desk):
    await desk.decide("no", False)
    [(about,)] = await desk.sql("SELECT about FROM approvals")
    old = {key: it for key, it in json.loads(about).items() if key not in ("calls", "clock")}
    await desk.sql("UPDATE approvals SET about = ?", json.dumps(old))
    await desk.sql("UPDATE callers SET standing = ?", '{"v": 1}')
    assert [await desk.send("no"), await desk.send("other")] == [DENIED, "ok"]


async def test_a_no_in_the_form_counts_although_the_reason_has_gone(desk):
    asked = await desk.held("no")
    await desk.allow_destination()
    assert await desk.send("no", verdict=(asked.id, False)) == DENIED
    assert await desk.send("no") == DENIED


async def test_a_no_in_the_form_decides_no_other_call(desk):
    asked = await desk.held("one")
    assert await desk.send("two", verdict=(asked.id, False)) == HELD
    assert (await desk.approvals.ledger.find(asked.id)).status == "pending"


async def test_it_stops_a_call_that_is_already_being_checked(desk, monkeypatch):
    asked, check = await desk.held("no"), desk.engine._checks.decide
    await desk.allow_destination()

    async def deny_meanwhile(*about):
        await desk.approvals.ledger.decide(asked.id, False, by="ada")
        return await check(*about)

    monkeypatch.setattr(desk.engine._checks, "decide", deny_meanwhile)
    assert await desk.send("no") == DENIED


PATH = {"guard": "path", "access": "read", "optional": True}
GUARDS = {
    "file": PATH,
    "mail.files": PATH,
    "inside": {**PATH, "cwd_argument": "cwd"},
    "link": {"guard": "url", "optional": True},
}
PAGE = "https://other.test"


@pytest.fixture
async def guarded(tmp_path):
    (tmp_path / "p/sub").mkdir(parents=True)
    for name in ("a.txt", "b.txt"):
        (tmp_path / "p" / name).touch()
    (tmp_path / "p/alias").symlink_to("a.txt")
    async with desk_in(tmp_path, guards=GUARDS) as desk:
        await desk.read_both()
        yield desk


async def send(desk, **arguments):
    return await desk.call("send", **{"to": "a@other.test", "mail": {}, **arguments})


async def deny(desk, **arguments):
    assert await send(desk, **arguments) == HELD
    await desk.approvals.ledger.decide(desk.last.approval.id, False, by="ada")


@pytest.mark.parametrize("spelt", ["./a.txt", ".//a.txt", "sub/../a.txt", "alias", "{p}/./a.txt"])
async def test_it_holds_for_every_spelling_of_a_path(guarded, tmp_path, spelt):
    places = (
        lambda path: {"file": path},
        lambda path: {"mail": {"files": ["b.txt", path]}},
        lambda path: {"cwd": ".", "inside": path},
    )
    for place in places:
        await deny(guarded, **place("a.txt"))
    assert await send(guarded) == HELD
    await guarded.approvals.approve_for(guarded.last.approval, 1800, by="ada")
    for place in places:
        assert await send(guarded, **place(spelt.format(p=tmp_path / "p"))) == DENIED
        assert await send(guarded, **place("b.txt")) == "ok"
        assert await send(guarded, **place("a.txt"), text="/another") == "ok"


async def test_it_holds_for_every_spelling_of_a_url(guarded):
    await deny(guarded, link=f"{PAGE}/a")
    for spelt in ("HTTPS://Other.test:443/a", f"{PAGE}/./a", f"{PAGE}/b/../%61"):
        assert await send(guarded, link=spelt) == DENIED
    for other in (f"{PAGE}/b", f"{PAGE}/a?page=2", f"{PAGE}/A"):
        assert await send(guarded, link=other) == HELD


async def test_a_null_argument_makes_no_other_call(guarded):
    await deny(guarded, text=None)
    assert await send(guarded) == await send(guarded, cc=None, mail={"cc": None}) == DENIED
    assert await send(guarded, text=0) == HELD


async def test_one_that_an_earlier_version_stored_holds_for_another_spelling(guarded):
    await deny(guarded, file="a.txt")
    [(about,)] = await guarded.sql("SELECT about FROM approvals")
    await guarded.sql(
        "UPDATE approvals SET about = ?", json.dumps(json.loads(about) | {"calls": []})
    )
    assert [await send(guarded, file=path) for path in ("./a.txt", "b.txt")] == [DENIED, HELD]
