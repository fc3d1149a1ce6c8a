import pytest

from mantlet.config import load
from mantlet.guards.schema import SchemaGuard
from mantlet.model import Call, Caller, Refused
from mantlet.pipeline import opened
from tests.support.configs import audit_records, write_config


@pytest.mark.parametrize("mode", ["enforce", "report"])
async def test_an_error_in_a_check_denies(tmp_path, monkeypatch, mode):
    config = load(write_config(tmp_path, {"one": {"command": ["x"]}}, mode=mode))
    call = Call(Caller("c", "c"), "one", "tools/call", "t", {}, {"name": "t", "inputSchema": {}})
    async with opened(config) as (pipeline, _):
        await pipeline.admit(call)
        monkeypatch.setattr(SchemaGuard, "check", lambda *_: 1 / 0)
        with pytest.raises(Refused) as refused:
            await pipeline.admit(call)
    assert refused.value.rule == "policy.check_failed"
    assert [record["outcome"] for record in audit_records()] == ["allow", "deny"]
