import asyncio
import json
import subprocess
import sys

from mantlet.audit.maintenance import maintained
from mantlet.audit.signing import Signer
from mantlet.audit.verify import verify
from mantlet.config.audit import AuditSettings


async def shape(export):
    return "".join(json.loads(line)["event"][0] for line in await export())


async def becomes(export, expected):
    async with asyncio.timeout(10):
        while await shape(export) != expected:
            await asyncio.sleep(0.005)


async def test_it_signs_by_count_and_at_exit(store, log, export):
    async with maintained(AuditSettings(checkpoint_records=3), store, log):
        for expected in ("d", "dd", "dddc", "dddcd"):
            await log.append("decision", {})
            await becomes(export, expected)
    assert await shape(export) == "dddcdc"
    key = (await Signer.open(None, store)).public()
    assert verify(await export(), [key])["local"].signed == 6


async def test_it_signs_by_time_only_what_is_new(store, log, export):
    async with maintained(AuditSettings(checkpoint_seconds=0.01), store, log):
        await log.append("decision", {})
        await becomes(export, "dc")
        await asyncio.sleep(0.05)
    assert await shape(export) == "dc"


async def test_it_prunes_only_what_is_old(store, log, export):
    async with maintained(AuditSettings(), store, log):
        await log.append("decision", {})
    async with maintained(AuditSettings(retain_days=1), store, log):
        await asyncio.sleep(0.05)
    assert await shape(export) == "dc"
    async with maintained(AuditSettings(retain_days=1e-9), store, log):
        await becomes(export, "cc")
    assert verify(await export())["local"].first == 2


async def test_a_store_that_fails_at_exit_is_reported(store, log, caplog):
    async with maintained(AuditSettings(), store, log):
        store.close()
    assert "cannot write an audit checkpoint" in caplog.text


def test_starting_does_not_import_cryptography():
    code = "import sys, mantlet.audit.maintenance; sys.exit('cryptography' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
