"""Copies segments and checkpoints to S3, beside a running gateway.

Every process ships every chain, so one whose writer has died is not left behind. They need no
lock: an object's name and bytes follow from the records alone, so a race only stores the same
bytes twice, and a chain's mark moves only forwards, after the bucket has answered.
"""

import asyncio
import contextlib
import hashlib
import logging
import random
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future
from functools import partial
from operator import methodcaller
from urllib.parse import quote

from mantlet.audit.s3.bucket import Bucket, BucketError, Unlocked
from mantlet.config.s3 import S3Settings
from mantlet.model import Refused, SetupError
from mantlet.protocol.strict import loads
from mantlet.store import Store, StoreError, Transaction

log = logging.getLogger("mantlet")

_POLL_SECONDS = 2.0
_LONGEST_PAUSE_SECONDS = 60.0
_REMINDER_SECONDS = 300.0
_EXIT_SECONDS = 5.0
_PAGE = 256
_SEGMENT_BYTES = 8 << 20  # a longer stretch goes up in parts, which bounds the memory used
_CHECKPOINT_BYTES = 8 << 20  # a checkpoint names the head of every chain

_NEXT_CHAIN = "SELECT MIN(chain) FROM audit WHERE chain > ?"  # a seek, where DISTINCT scans
_AFTER = "SELECT seq, record FROM audit WHERE chain = ? AND seq > ? ORDER BY seq LIMIT ?"
_MARK = """INSERT INTO audit_shipped (chain, seq) VALUES (?, ?)
    ON CONFLICT (chain) DO UPDATE SET seq = excluded.seq WHERE audit_shipped.seq < excluded.seq"""


def uploaded_up_to(tx: Transaction, chain: str) -> int:
    """The last record of `chain` that the bucket has acknowledged, or 0."""
    rows = tx.execute("SELECT seq FROM audit_shipped WHERE chain = ?", (chain,))
    return rows[0][0] if rows and type(rows[0][0]) is int else 0


def kept_checkpoints(settings: S3Settings, store: Store) -> Iterator[bytes]:
    """Every checkpoint line that the bucket holds, or `SetupError`. Blocks.

    `store` is never consulted: it is what may have been rewritten.
    """
    bucket = Bucket(settings)
    last = None
    try:
        bucket.require_lock()
        for key, body in bucket.versions("checkpoints/", _CHECKPOINT_BYTES):
            line = body.strip()
            if not _is_checkpoint(line):
                log.warning("a version of %a in %s is not a checkpoint", key, bucket.name)
            elif line != last:
                yield (last := line)
    except BucketError as error:
        raise SetupError(str(error)) from None
    if last is None:
        raise SetupError(
            f"{bucket.name} holds no checkpoint to verify against. Check `bucket` and `prefix` in "
            "[audit.s3], and the gateway's log for failed uploads."
        )


@contextlib.asynccontextmanager
async def uploading(settings: S3Settings, store: Store) -> AsyncIterator[None]:
    """Ship in the background, and for a bounded time on the way out."""
    leaving = asyncio.Event()
    task = asyncio.create_task(_Shipper(Bucket(settings), store).run(leaving))
    try:
        yield
    finally:
        leaving.set()
        try:
            complete = await asyncio.wait_for(task, _EXIT_SECONDS)
        except TimeoutError:
            complete = False
        if not complete:
            log.warning("some audit records may not be in S3; the next gateway will ship them")


class _Shipper:
    def __init__(self, bucket: Bucket, store: Store) -> None:
        self._bucket = bucket
        self._store = store
        self._searched: dict[str, int] = {}  # by chain: no unshipped checkpoint up to here
        self._failures = 0
        self._reported = (logging.NOTSET, 0.0)  # the last failure's level, and when it was logged

    async def run(self, leaving: asyncio.Event) -> bool:
        """Whether the last attempt, which begins after `leaving` is set, shipped everything."""
        checked = False
        while True:
            last = leaving.is_set()
            checked = await self._attempt(checked)
            if last:
                return checked
            pause = min(_POLL_SECONDS * 2 ** min(self._failures, 10), _LONGEST_PAUSE_SECONDS)
            with contextlib.suppress(TimeoutError):
                # Jitter, so that processes which started together seldom upload the same thing.
                await asyncio.wait_for(leaving.wait(), pause * random.uniform(0.5, 1))  # noqa: S311

    async def _attempt(self, checked: bool) -> bool:
        try:
            if not checked:
                await _off_the_loop(self._bucket.require_lock)
            chain = ""
            while chain := (await self._store.look_up(_NEXT_CHAIN, (chain,)))[0][0]:
                await self._ship(chain)
        except Exception as error:  # whatever went wrong, shipping must outlive it
            self._report(error)
            return False
        if self._failures:
            log.warning("the audit log is reaching %s again", self._bucket.name)
        self._failures, self._reported = 0, (logging.NOTSET, 0.0)
        return True

    def _report(self, error: Exception) -> None:
        self._failures += 1
        passing = isinstance(error, BucketError | StoreError) and not isinstance(error, Unlocked)
        level, now = logging.WARNING if passing else logging.ERROR, time.monotonic()
        if level != self._reported[0] or now - self._reported[1] > _REMINDER_SECONDS:
            self._reported = (level, now)
            log.log(level, "the audit log is not being shipped, and will be retried: %s", error)

    async def _ship(self, chain: str) -> None:
        while True:
            mark = await self._store.read(partial(uploaded_up_to, chain=chain))
            end = await self._next_checkpoint(chain, mark)
            if end is None:
                return
            lines: dict[int, bytes] = {}
            size = 0
            async for seq, line in self._after(chain, mark):
                lines[seq] = line + b"\n"
                size += len(line)
                if seq >= end or size >= _SEGMENT_BYTES:
                    break
            if not lines or await self._store.read(partial(uploaded_up_to, chain=chain)) != mark:
                return  # another process is ahead, and what it has shipped may be pruned already
            await _off_the_loop(partial(self._upload, chain, lines, end))
            await self._store.write(methodcaller("execute", _MARK, (chain, max(lines))))

    def _upload(self, chain: str, lines: dict[int, bytes], checkpoint: int) -> None:
        # The segment goes first, so that a checkpoint in the bucket has its records there too.
        folder = quote(chain, safe="")
        self._put(f"segments/{folder}/{min(lines):016}-{max(lines):016}", b"".join(lines.values()))
        if checkpoint in lines:
            self._put(f"checkpoints/{folder}/{checkpoint:016}", lines[checkpoint])

    def _put(self, stem: str, body: bytes) -> None:
        # With the digest in its name, a rewritten history stands beside the true one, not over it.
        self._bucket.put(f"{stem}-{hashlib.sha256(body).hexdigest()[:16]}.jsonl", body)

    async def _next_checkpoint(self, chain: str, mark: int) -> int | None:
        async for seq, line in self._after(chain, max(mark, self._searched.get(chain, 0))):
            if _is_checkpoint(line):
                return seq
            self._searched[chain] = seq
        return None

    async def _after(self, chain: str, seq: int) -> AsyncIterator[tuple[int, bytes]]:
        while rows := await self._store.read(methodcaller("execute", _AFTER, (chain, seq, _PAGE))):
            for seq, record in rows:
                yield seq, str(record).encode(errors="surrogateescape")
            await asyncio.sleep(0)  # a store may read on the loop; calls get their turn


def _is_checkpoint(line: bytes) -> bool:
    if b'"checkpoint"' not in line:  # most lines are ruled out without being parsed
        return False
    try:
        record = loads(line)
    except Refused:
        return False
    return type(record) is dict and record.get("event") == "checkpoint"


async def _off_the_loop(work: Callable[[], None]) -> None:
    """Unlike `asyncio.to_thread`, a request that hangs here cannot keep the process from ending."""
    done: Future[None] = Future()

    def run() -> None:
        if done.set_running_or_notify_cancel():
            try:
                work()
                done.set_result(None)
            except Exception as error:
                done.set_exception(error)

    threading.Thread(target=run, name="mantlet-s3", daemon=True).start()
    await asyncio.wrap_future(done)
