import pytest

from mantlet.audit import AuditLog
from mantlet.config import load
from mantlet.guards.schema import SchemaGuard
from mantlet.model import Call, Caller, Refused
from mantlet.pipeline import Pipeline
from mantlet.store import open_store
from tests.support.configs import audit_records, write_config


@pytest.mark.parametrize("mode", ["enforce", "report"])
async def test_an_error_in_a_check_denies(tmp_path, monkeypatch, mode):
    config = load(write_config(tmp_path, {"one": {"command": ["x"]}}, mode=mode))
    store = open_store(config.state)
    pipeline = Pipeline(config, await AuditLog.open(store), None)
    call = Call(Caller("c", "c"), "one", "tools/call", "t", {}, {"name": "t", "inputSchema": {}})
    await pipeline.admit(call)

    monkeypatch.setattr(SchemaGuard, "check", lambda *_: 1 / 0)
    with pytest.raises(Refused) as refused:
        await pipeline.admit(call)
    store.close()
    assert refused.value.rule == "policy.check_failed"
    assert [record["outcome"] for record in audit_records()] == ["allow", "deny"]
