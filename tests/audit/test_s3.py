"""Shipping, against a real SeaweedFS with Object Lock."""

import asyncio
import socket
import subprocess
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest
from botocore.exceptions import ClientError

from mantlet.audit import AuditLog, reader
from mantlet.audit.s3 import bucket as shipping_bucket
from mantlet.audit.s3 import upload
from mantlet.audit.s3.upload import kept_checkpoints, uploaded_up_to, uploading
from mantlet.audit.verify import verify
from mantlet.config.errors import ConfigError
from mantlet.config.s3 import S3Settings, resolve
from mantlet.model import SetupError
from mantlet.store import open_store
from tests.support.clients import StdioClient
from tests.support.configs import audit_records, scripted, write_config
from tests.support.programs import MANTLET
from tests.support.s3 import s3_server  # noqa: F401


@pytest.fixture
def s3(s3_server, monkeypatch):  # noqa: F811
    monkeypatch.setattr(upload, "_POLL_SECONDS", 0.02)
    monkeypatch.setattr(upload, "_EXIT_SECONDS", 60)
    return s3_server


@pytest.fixture
def settings(s3):
    return S3Settings(**s3.bucket(), prefix="gateways/one", retain_days=2)


async def stretch(log, records=3):
    """The shipper knows a checkpoint by its event alone, so these need no signature."""
    for n in range(records):
        await log.append("note", {"n": n, "arguments": {"event": "checkpoint"}})
    await log.append("checkpoint", {})


async def ship(settings, store):
    async with uploading(settings, store):
        pass


async def mark(store):
    return await store.read(partial(uploaded_up_to, chain=store.replica))


async def until(condition):
    async with asyncio.timeout(60):
        while not await condition():
            await asyncio.sleep(0.02)


def segments(s3, bucket, prefix="gateways/one/"):
    latest = {it["Key"]: it for it in s3.objects(bucket, f"{prefix}segments/")}
    return b"".join(s3.client.get_object(**it)["Body"].read() for it in latest.values())


@pytest.mark.slow
class TestShipping:
    @pytest.mark.parametrize("part", [8 << 20, 500])
    async def test_the_segments_alone_verify(
        self, s3, settings, store, log, export, monkeypatch, part
    ):
        monkeypatch.setattr(upload, "_SEGMENT_BYTES", part)
        monkeypatch.setattr(upload, "_PAGE", 2)
        await stretch(log)
        await stretch(log)
        await log.append("note", {})
        await ship(settings, store)
        lines, copied = await export(), segments(s3, settings.bucket).splitlines()
        assert copied == lines[:8]
        assert verify(copied)["local"].seq == await mark(store) == 8
        assert list(kept_checkpoints(settings, store)) == [lines[3], lines[7]]

    async def test_a_locked_version_cannot_be_deleted(self, s3, settings, store, log):
        await stretch(log)
        await ship(settings, store)
        objects = s3.objects(settings.bucket)
        assert len(objects) == 2
        for it in objects:
            lock = s3.client.get_object_retention(**it)["Retention"]
            assert lock["Mode"] == "COMPLIANCE"
            assert lock["RetainUntilDate"] > datetime.now(UTC) + timedelta(hours=47)
            with pytest.raises(ClientError, match="AccessDenied"):
                s3.client.delete_object(**it)

    async def test_markers_and_overwrites_hide_nothing(self, s3, settings, store, log, caplog):
        await stretch(log)
        await stretch(log)
        await ship(settings, store)
        before = list(kept_checkpoints(settings, store))
        first, second = s3.objects(settings.bucket, "gateways/one/checkpoints/")
        s3.client.delete_object(Bucket=settings.bucket, Key=first["Key"])
        s3.client.put_object(Bucket=settings.bucket, Key=second["Key"], Body=b"something else")
        assert list(kept_checkpoints(settings, None)) == before
        assert "is not a checkpoint" in caplog.text

    async def test_racing_shippers_take_every_chain(
        self, s3, settings, store, log, export, tmp_path, monkeypatch
    ):
        for chain in ("departed", "local"):
            monkeypatch.setattr(store, "replica", chain)
            for _ in range(3):
                await stretch(log)
        with closing(open_store(str(tmp_path / "state"))) as other:
            await asyncio.gather(ship(settings, store), ship(settings, other))
        await ship(settings, store)
        assert segments(s3, settings.bucket).splitlines() == await export()
        assert len(list(kept_checkpoints(settings, store))) == 6

    async def test_replicas_ship_from_postgresql(self, s3, settings, postgres):
        url = postgres.create_database()
        with closing(open_store(url)) as one, closing(open_store(url)) as other:
            for store in (one, other):
                log = await AuditLog.open(store)
                await stretch(log)
                await stretch(log)
            await asyncio.gather(ship(settings, one), ship(settings, other))
            assert one.replica != other.replica
            assert [await mark(one), await mark(other)] == [8, 8]
            lines = [line async for page in reader.pages(one) for line in page]
        copied = segments(s3, settings.bucket).splitlines()
        assert sorted(copied) == sorted(lines)
        assert [chain.seq for chain in verify(copied).values()] == [8, 8]
        assert len(list(kept_checkpoints(settings, None))) == 4

    def test_an_upload_that_is_damaged_on_the_way_is_not_kept(self, s3, settings):
        bucket = shipping_bucket.Bucket(settings)
        events = bucket._client.meta.events
        events.register("before-parameter-build", lambda params, **_: params.update(Body=b"other"))
        with pytest.raises(shipping_bucket.BucketError, match="Digest"):
            bucket.put("name", b"body")
        assert s3.objects(settings.bucket) == []

    def test_a_server_that_ignores_the_lock_is_found_out(self, s3):
        def ignore(params, **_):
            del params["ObjectLockMode"], params["ObjectLockRetainUntilDate"]

        bucket = shipping_bucket.Bucket(S3Settings(**s3.bucket(locked=False)))
        bucket._client.meta.events.register("before-parameter-build", ignore)
        with pytest.raises(shipping_bucket.Unlocked):
            bucket.put("name", b"body")

    def test_undercutting_the_default_lock_is_reported(self, s3, caplog):
        table = s3.bucket()
        bucket = shipping_bucket.Bucket(S3Settings(**table, retain_days=2, lock_mode="GOVERNANCE"))
        for default, warnings in [
            ({"Mode": "GOVERNANCE", "Days": 2}, 0),
            ({"Mode": "GOVERNANCE", "Years": 1}, 1),
            ({"Mode": "COMPLIANCE", "Days": 1}, 1),
        ]:
            lock = {"ObjectLockEnabled": "Enabled", "Rule": {"DefaultRetention": default}}
            s3.client.put_object_lock_configuration(
                Bucket=table["bucket"], ObjectLockConfiguration=lock
            )
            caplog.clear()
            bucket.require_lock()
            bucket.put("one", b"body")
            bucket.put("two", b"body")
            assert caplog.text.count("weaker lock") == warnings

    async def test_an_outage_only_delays(self, s3, settings, store, log, caplog):
        async def logged():
            return "is not being shipped" in caplog.text

        async def caught_up():
            return await mark(store) == 8

        s3.client.delete_bucket(Bucket=settings.bucket)
        async with uploading(settings, store):
            await stretch(log)
            await until(logged)
            await stretch(log)
            assert await mark(store) == 0
            s3.client.create_bucket(Bucket=settings.bucket, ObjectLockEnabledForBucket=True)
            await until(caught_up)
        assert len(list(kept_checkpoints(settings, store))) == 2

    async def test_a_silent_server_does_not_hold_up_the_exit(
        self, s3, store, log, monkeypatch, caplog
    ):
        monkeypatch.setattr(upload, "_EXIT_SECONDS", 0.2)
        await stretch(log)
        with socket.create_server(("127.0.0.1", 0)) as silent:
            url = f"http://127.0.0.1:{silent.getsockname()[1]}"
            await ship(S3Settings(**{**s3.bucket(), "endpoint_url": url}), store)
        assert "may not be in S3" in caplog.text
        assert await mark(store) == 0

    async def test_a_bucket_without_a_lock_gets_nothing(self, s3, store, log, caplog):
        settings = S3Settings(**s3.bucket(locked=False))
        await stretch(log)
        await ship(settings, store)
        assert any(r.levelname == "ERROR" and "no Object Lock" in r.message for r in caplog.records)
        assert s3.objects(settings.bucket) == []
        assert await mark(store) == 0
        with pytest.raises(SetupError, match="no Object Lock"):
            list(kept_checkpoints(settings, store))

    def test_an_empty_bucket_proves_nothing(self, settings, store):
        with pytest.raises(SetupError, match="holds no checkpoint"):
            list(kept_checkpoints(settings, store))


def mantlet(*words):
    done = subprocess.run([*MANTLET, *words], capture_output=True, text=True, input="", check=False)
    return done.returncode, done.stdout + done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("damage", ["truncated", "rewritten"])
async def test_the_bucket_catches_what_the_state_cannot(s3, store, tmp_path, damage):
    table = s3.bucket()
    servers = {"one": scripted("handshake")}
    config = write_config(tmp_path, servers, state=str(tmp_path / "state"), audit={"s3": table})

    async def sign(note):
        # A store that stayed open would notice that its own records have gone.
        with closing(open_store(str(tmp_path / "state"))) as writer:
            await (await AuditLog.open(writer)).append("note", {"note": note})
        assert mantlet("audit", "checkpoint", "-c", config)[0] == 0

    await sign("first")
    [(kept,)] = await store.look_up("SELECT MAX(seq) FROM audit")
    await sign("second")
    await ship(S3Settings(**table), store)
    status, said = mantlet("audit", "verify", "-c", config, "--s3")
    assert status == 0, said

    await store.write(lambda tx: tx.execute("DELETE FROM audit WHERE seq > ?", (kept,)))
    if damage == "rewritten":
        await sign("another")
    status, said = mantlet("audit", "verify", "-c", config)
    assert status == 0, said
    status, said = mantlet("audit", "verify", "-c", config, "--s3")
    assert status == 1, said
    assert "'local'" in said


@pytest.mark.slow
@pytest.mark.parametrize("reachable", [True, False])
def test_a_gateway_serves_either_way_and_ships_at_exit(s3, tmp_path, reachable):
    table = s3.bucket()
    named = table if reachable else {**table, "bucket": "no-such-bucket"}
    config = write_config(tmp_path, {"one": scripted("handshake")}, audit={"s3": named})
    with StdioClient(["-c", config]) as client:
        client.open()
        assert client.call("echo", n=1)["structuredContent"] == {"n": 1}
    copied = segments(s3, table["bucket"], "").splitlines()
    if reachable:
        assert verify(copied)["local"].seq > len(audit_records(config)) > 0
    else:
        assert copied == []


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(shipping_bucket, "find_spec", lambda name: None)
    with pytest.raises(SetupError, match=r"mantlet\[s3\]"):
        shipping_bucket.Bucket(S3Settings(bucket="audit"))


@pytest.mark.parametrize(
    "table",
    [
        {"bucket": "s3://audit"},
        {"prefix": "/one"},
        {"prefix": "one/../two"},
        {"region": "eu west"},
        {"endpoint_url": "s3.example"},
        {"endpoint_url": "http://s3.example"},
        {"endpoint_url": "https://user:word@s3.example"},
        {"endpoint_url": "https://s3.example:port"},
        {"access_key_id": "alone"},
        {"access_key_id": "", "secret_access_key": ""},
    ],
)
def test_a_mistaken_table_is_refused(table):
    with pytest.raises(ConfigError):
        resolve(S3Settings(**{"bucket": "audit", **table}), ".")


@pytest.mark.parametrize("prefix", ["", "one", "env=prod/gateway-1.a/"])
def test_variables_expand(monkeypatch, prefix):
    monkeypatch.setenv("WORD", "audit")
    keys = dict.fromkeys(("bucket", "region", "access_key_id", "secret_access_key"), "${WORD}")
    s3 = resolve(S3Settings(**keys, prefix=prefix, endpoint_url="https://${WORD}.example"), ".")
    assert {getattr(s3, key) for key in keys} == {"audit"}
    assert (s3.prefix, s3.endpoint_url) == (prefix, "https://audit.example")
