"""What the page of approvals offers to whom, beside an engine on the same state."""

from msgspec.structs import replace

from mantlet.admin.console.person import Person, Role
from mantlet.model import Finding
from tests.engine.desk import CALLER, HELD, desk_in
from tests.support.calls import new_decision

POLICY = """permit (principal, action, resource);
@approvers("finance") forbid (principal, action, resource) unless { context.approved };
@approvers("legal") forbid (principal, action, resource) unless { context.approved };"""


def person(name, role, *teams):
    return Person(name, role, f"oauth:https://id.example.com#{name}", frozenset(teams))


async def test_only_the_named_teams_can_approve_and_the_link_cannot(visit, tmp_path):
    async with desk_in(tmp_path, policy=POLICY) as desk:
        await desk.send()
        id, visitor = desk.last.approval.id, await visit(tmp_path / "mantlet.toml")
        for who, said in [
            (Person.with_the_link(), "Nothing else proves a team."),
            (person("cy", Role.ADMIN, "platform"), "you are not one."),
            (person("ada", Role.ADMIN, "finance", "legal"), "it is your own call."),
        ]:
            visitor.become(who)
            page = await visitor.read("approvals")
            assert (said in page, 'value="approve"' in page, ">Deny<" in page) == (
                True,
                False,
                True,
            )
            assert "Nothing changed" in await visitor.submit("approvals", id=id, answer="approve")
        visitor.become(person("bob", Role.APPROVER, "finance"))
        form = {"csrf": visitor.csrf, "id": id, "answer": "a-while"}
        assert (await visitor.send("POST", "approvals", form)).status == 400
        page = await visitor.submit("approvals", id=id, answer="approve", comment="<b>Fine</b>")
        assert "still needs an approver" in page
        assert "Approved for finance by bob at the console: &lt;b&gt;Fine" in page
        visitor.become(person("di", Role.APPROVER, "legal"))
        assert "passes once" in await visitor.submit("approvals", id=id, answer="approve")
        assert await desk.send() == "ok"


async def test_a_lasting_approval_is_shown_to_its_caller_and_revoked(visit, tmp_path):
    async with desk_in(tmp_path) as desk:
        await desk.read_both()
        id, visitor = (await desk.held()).id, await visit(tmp_path / "mantlet.toml")
        waiting = (await desk.held(to="b@other.test")).id
        page = await visitor.submit("approvals", id=id, answer="a-while", comment="Our printer")
        assert all(words in page for words in ("Allowed for a while", "Our printer", ">Revoke<"))

        for who, sees in [
            (Person("ada", Role.MEMBER, CALLER.id), True),
            (person("cy", Role.MEMBER), False),
        ]:
            visitor.become(who)
            for path in ("approvals", f"approvals?id={id}", f"approvals?id={waiting}"):
                page = await visitor.read(path)
                assert ("other.test" in page, 'name="answer"' in page) == (sees, False)

        visitor.become(person("bob", Role.APPROVER))
        assert await desk.send("more") == "ok"
        assert "Revoked." in await visitor.submit("approvals", id=id, answer="revoke")
        assert "has ended already" in await visitor.submit("approvals", id=id, answer="revoke")
        assert "Revoked by bob at the console." in await visitor.read(f"approvals?id={id}")
        assert await desk.send("more") == HELD


async def test_the_values_behind_a_callers_tokens_are_for_approvers_only(visit, tmp_path):
    address = "buyer@example.com"
    call = replace(
        new_decision(CALLER, "s", "tools/call", "send", {"arguments": {"to": address}}),
        holds=(Finding(HELD, "it sends."),),
        restored={address: ("email", "token")},
        destinations=(address,),
    )
    async with desk_in(tmp_path) as desk:
        first, _ = [await desk.approvals.ledger.request(call, digest) for digest in "12"]
        await desk.approvals.approve_for(first, 60, by="bob")
        visitor = await visit(tmp_path / "mantlet.toml")
        assert address in await visitor.read("approvals")
        visitor.become(Person("ada", Role.MEMBER, CALLER.id))
        page = await visitor.read("approvals")
        assert (address in page, page.count("only an approver is shown")) == (False, 2)


async def test_nothing_promises_that_a_suspended_callers_call_will_pass(visit, tmp_path):
    async with desk_in(tmp_path) as desk:
        await desk.read_both()
        id, visitor = (await desk.held()).id, await visit(tmp_path / "mantlet.toml")
        assert "suspended" not in await visitor.read("approvals")
        await desk.callers.suspend(CALLER.id, "ada")
        assert "refused even if it is approved" in await visitor.read("approvals")
        page = await visitor.submit("approvals", id=id, answer="approve")
        assert ("caller is suspended" in page, "passes once" in page) == (True, False)
