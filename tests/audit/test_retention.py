from contextlib import closing
from datetime import UTC, datetime

import pytest

from mantlet.audit import AuditLog, reader
from mantlet.audit.maintenance import maintained
from mantlet.audit.retention import prune
from mantlet.audit.signing import Signer
from mantlet.audit.verify import Tampered, verify
from mantlet.config.audit import AuditSettings
from mantlet.store import open_store


@pytest.mark.slow
async def test_replicas_on_postgres_sign_for_each_other_and_prune(postgres):
    url = postgres.create_database()
    for _ in range(2):
        with closing(open_store(url)) as store:
            log = await AuditLog.open(store)
            async with maintained(AuditSettings(), store, log):
                for _ in range(3):
                    await log.append("decision", {})
    with closing(open_store(url)) as store:
        signer = await Signer.open(None, store)
        assert await prune(store, signer, datetime.now(UTC), is_uploading=False) == 6
        lines = [line async for page in reader.pages(store) for line in page]
        pruner = store.replica
    chains = verify(lines, [signer.public()])
    assert sorted(chain.first for chain in chains.values()) == [1, 4, 4]
    for name in chains.keys() - {pruner}:
        rest = [line for line in lines if f'"chain":"{name}"'.encode() not in line]
        with pytest.raises(Tampered, match="cut off"):
            verify(rest, [signer.public()])
