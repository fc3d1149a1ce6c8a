"""An approval of a destination is shown while it is in force, and can be revoked."""

import asyncio
import json

from mantlet.admin.lasting_approvals import end, in_force
from mantlet.cli import main
from tests.engine.desk import CALLER, HELD, desk_in
from tests.support.configs import audit_records


async def test_the_command_line_shows_and_revokes_it(tmp_path, capsys):
    config = tmp_path / "mantlet.toml"

    async def run(*words):
        status = await asyncio.to_thread(main, ["approvals", *words, "-c", str(config)])
        return status, "".join(capsys.readouterr())

    async with desk_in(tmp_path) as desk:
        await desk.read_both()
        id = (await desk.held()).id
        other = (await desk.held(to="b@other.test")).id
        for held in (id, other):
            await run("approve", held, "--yes", "--for", "30m", "--comment", "Our printer")
        assert await desk.send("more") == "ok"
        for words in (["list"], ["show", id]):
            said = (await run(*words))[1]
            assert all(part in said for part in ("may send to:", ": Our printer", f"revoke {id}"))
        assert await run("list", "--json") == (0, "[]\n")
        listed = json.loads((await run("list", "--json", "--lasting"))[1])
        assert {one["id"]: len(one["destinations"]) for one in listed} == {id: 1, other: 1}
        stored = await desk.sql("SELECT about, sealed FROM approvals")
        assert "other.test" not in str(stored)

        assert [(await run("revoke", id, "--comment", "Sold"))[0] for _ in "12"] == [0, 1]
        assert [await desk.send(), await desk.send(to="b@other.test")] == [HELD, "ok"]
        assert "Revoked by" in (await run("show", id))[1]
    records = await asyncio.to_thread(audit_records, config)
    [revoked] = [record for record in records if record.get("status") == "revoked"]
    assert (revoked["id"], revoked["comment"]) == (id, "Sold")
    assert revoked["by"].endswith("at the command line")


async def test_only_what_is_in_force_is_shown(tmp_path):
    async with desk_in(tmp_path) as desk:
        ledger = desk.approvals.ledger
        await desk.read_both()
        first, second = await desk.held("1"), await desk.held("2")
        await desk.approvals.approve_for(first, 1800, by="ada")
        await asyncio.sleep(0.002)
        await desk.approvals.approve_for(second, 60, by="ada")
        assert [one.id for one in await in_force(desk.store, ledger)] == [second.id]
        assert await end(desk.store, ledger, second.id, by="ada", comment="")
        assert await in_force(desk.store, ledger) == []

        await desk.allow_destination()
        assert len(await in_force(desk.store, ledger)) == 1
        await desk.callers.reset(CALLER.id, "ada")
        assert await in_force(desk.store, ledger) == []
