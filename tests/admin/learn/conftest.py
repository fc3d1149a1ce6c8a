import asyncio
import json
from contextlib import closing

import pytest

from mantlet.audit import AuditLog
from mantlet.cli import main
from mantlet.store import open_store


@pytest.fixture
def learn(capsys):
    """Run `mantlet learn --json` in this process, and return what it printed."""

    def run(*words):
        capsys.readouterr()
        status = main(["learn", "--json", *map(str, words)])
        printed = capsys.readouterr()
        assert status == 0, printed.err
        return json.loads(printed.out)

    return run


@pytest.fixture
def log(state_folder):
    """Append allowed calls to the real log, as (kind, name, action) for each thing touched."""
    ids = iter(range(1, 1000))

    def append(*touched, tool="t", server="s", user="ann", teams=(), result=None, **fields):
        call = {"id": f"{next(ids):016x}", "server": server, "tool": tool}
        call["caller"] = {"subject": user, "client": "c", "teams": list(teams)}
        resources = [
            dict(zip(("kind", "name", "action"), map(str, it), strict=True)) for it in touched
        ]
        decision = {**call, "method": "tools/call", "outcome": "allow", "resources": resources}

        async def write():
            with closing(open_store(str(state_folder))) as store:
                audit = await AuditLog.open(store)
                await store.write(lambda tx: audit.append_in(tx, "decision", decision | fields))
                if result:
                    await store.write(lambda tx: audit.append_in(tx, "result", call | result))

        asyncio.run(write())
        return call["id"]

    return append
