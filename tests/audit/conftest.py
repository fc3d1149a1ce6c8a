from contextlib import closing

import pytest

from mantlet.audit import AuditLog, reader
from mantlet.store import open_store


@pytest.fixture
def store(tmp_path):
    with closing(open_store(str(tmp_path / "state"))) as store:
        yield store


@pytest.fixture
async def log(store):
    return await AuditLog.open(store)


@pytest.fixture
def export(store):
    async def export():
        return [line async for page in reader.pages(store) for line in page]

    return export
