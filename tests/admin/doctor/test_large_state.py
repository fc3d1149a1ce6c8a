import asyncio
import shlex
from contextlib import closing

import pytest

from mantlet.admin.doctor import servers
from mantlet.audit import AuditLog, checkpoints, ids
from mantlet.audit.signing import Signer
from mantlet.cli import main
from mantlet.store import open_store


@pytest.mark.parametrize("kind", ["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def test_the_remedy_for_a_large_state_shrinks_it(kind, request, state_folder, monkeypatch):
    state = str(state_folder)
    if kind == "postgres":
        state = request.getfixturevalue("postgres").create_database()
    monkeypatch.setenv("MANTLET_STATE", state)
    monkeypatch.setattr(servers, "LARGE_STATE_BYTES", 2_000_000)

    def remedies():
        found = asyncio.run(servers.check_states([]))
        return [line for one in found if one.check == "state.large" for line in one.lines]

    async def fill(store, count):
        log = await AuditLog.open(store)
        await store.write(lambda tx: [log.append_in(tx, "note", {"a": "b" * 1500}) for _ in count])
        signer = await Signer.open(None, store)
        await store.write(lambda tx: checkpoints.write(tx, store.replica, signer))
        await ids.list_new(store, of_every_chain=False)

    with closing(open_store(state)) as store:  # stays open, as a gateway's would
        assert remedies() == []
        with monkeypatch.context() as past:
            past.setattr("mantlet.audit.log._now", lambda: "2020-01-01T00:00:00.000000Z")
            asyncio.run(fill(store, range(1200)))
        [command] = remedies()
        assert main(shlex.split(command)[1:]) == 0
        assert remedies() == []
        assert sum(file.stat().st_size for file in state_folder.iterdir()) < 1_000_000
        asyncio.run(fill(store, range(1)))
    assert main(["audit", "verify"]) == 0
