import hashlib
import json
from contextlib import closing
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from mantlet.audit import AuditLog
from mantlet.audit.verify import verify
from mantlet.model import Resource
from mantlet.store import open_store


async def test_records_follow_the_documented_method(log, export):
    for text in ('é\n"\\\x00\x1f\x7f/\u2028😀', "plain"):
        await log.append("decision", {"tool": text, "nested": {"😀": 1, "\uffff": 2, "a": None}})
    prev = "0" * 64
    for seq, line in enumerate(await export(), 1):
        record = json.loads(line)
        claimed = record.pop("hash")
        body = json.dumps(record, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
        assert hashlib.sha256(body.encode()).hexdigest() == claimed
        assert [record[key] for key in ("v", "chain", "seq", "prev")] == [1, "local", seq, prev]
        assert datetime.fromisoformat(record["time"]).tzinfo == UTC
        prev = claimed
    assert seq == 2


@pytest.mark.parametrize(
    ("value", "stored"),
    [
        ("caf\udce9.txt", "caf\\udce9.txt"),
        ({"\ud800": 1}, {"\\ud800": 1}),
        ([Decimal("1.10"), 0.5, float("nan")], ["1.10", "0.5", "nan"]),
        ([2**53 - 1, 2**53, True], [2**53 - 1, str(2**53), True]),
        (
            (Resource("file", "\udcff", "read"),),
            [{"kind": "file", "name": "\\udcff", "action": "read"}],
        ),
    ],
)
async def test_odd_values_are_stored_in_a_portable_form(log, export, value, stored):
    await log.append("decision", {"value": value})
    [line] = await export()
    assert json.loads(line)["value"] == stored
    assert verify([line])["local"].seq == 1


async def test_deep_values_still_verify(log, export):
    await log.append("decision", {"value": json.loads("[" * 200 + "]" * 200)})
    assert verify(await export())["local"].seq == 1


async def test_fields_cannot_stand_in_for_the_envelope(log):
    with pytest.raises(ValueError, match="hash"):
        await log.append("decision", {"hash": "0"})


async def test_append_in_stands_or_falls_with_its_transaction(store, log, export):
    def fail(tx):
        log.append_in(tx, "lost", {})
        raise KeyError

    with pytest.raises(KeyError):
        await store.write(fail)
    await store.write(lambda tx: log.append_in(tx, "kept", {}))
    assert [json.loads(line)["event"] for line in await export()] == ["kept"]


async def test_two_writers_share_one_chain(log, export, tmp_path):
    with closing(open_store(str(tmp_path / "state"))) as second:
        other = await AuditLog.open(second)
        for writer in (log, other, log, other):
            await writer.append("decision", {})
    assert verify(await export())["local"].seq == 4
    assert other.digest({}) == log.digest({})


async def test_digests_tell_values_apart_and_depend_on_the_key(log, tmp_path):
    values = [1, "1", True, "\udcff", "\\udcff", ["\udcff", Decimal("1.5")], ["\udcff", "1.5"]]
    assert len({log.digest(value) for value in values}) == len(values)
    for text in ("a", "\udcff"):
        assert log.digest({"x": text, "y": 2}) == log.digest({"y": 2, "x": text})
    with closing(open_store(str(tmp_path / "other"))) as other:
        assert (await AuditLog.open(other)).digest(1) != log.digest(1)
