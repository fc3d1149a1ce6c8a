"""Posts each hold to the URLs of `approvals.notify`, signed as Standard Webhooks says.

A post is stored in the transaction that makes its hold, so there is one however often the call is
repeated, and it outlives this process. Any process that knows the URL may send it. That process
first moves the post's `due` time on, which only one can do, and deletes the post once it has
arrived. If it dies in between, the post falls due again and is sent with the same id.
"""

import asyncio
import base64
import contextlib
import hmac
import importlib
import logging
import time
from functools import partial
from typing import NamedTuple

from mantlet.audit import AuditLog
from mantlet.config.approvals import SECRET_PREFIX, signing_key
from mantlet.config.settings import Settings
from mantlet.controls.notify.format import hold_event
from mantlet.model import Decision
from mantlet.protocol import strict
from mantlet.store import Store, StoreError, Transaction
from mantlet.system.background import Background

log = logging.getLogger("mantlet")

MAX_ATTEMPTS = 20
_AT_ONCE = 8
"""For one URL, so that a receiver that hangs delays no other."""
_ANSWER_SECONDS = 10
_CLAIM_SECONDS = 30
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 1, 300
_LOOK_SECONDS = 2
"""How often it looks for posts that another process has left."""
_CLOSING_SECONDS = 3

_DUE = """SELECT hold, target, body, attempts FROM webhook_posts
    WHERE target = ? AND due <= ? AND expires > ? ORDER BY due LIMIT ?"""
_ONE = "WHERE hold = ? AND target = ? AND attempts = ?"
_CLAIM = (
    f"UPDATE webhook_posts SET due = ?, attempts = attempts + 1 {_ONE} AND due <= ? RETURNING 1"  # noqa: S608
)
_PUT_OFF = f"UPDATE webhook_posts SET due = ? {_ONE}"  # noqa: S608
_DELETE = "DELETE FROM webhook_posts WHERE hold = ? AND target = ?"


class _Post(NamedTuple):
    hold: str
    target: str
    body: str
    attempts: int


class _Target(NamedTuple):
    url: str
    """A secret: whoever knows a Slack URL can post to it. It is neither stored nor logged."""
    digest: str
    label: str
    sending: Background


async def own_secret(store: Store) -> str:
    """What posts are signed with if the config gives no secret. Replicas share it."""
    return SECRET_PREFIX + base64.b64encode(await store.secret("approvals.notify")).decode()


class Webhooks:
    """Stores and sends the posts."""

    def __init__(self, settings: Settings, store: Store, audit: AuditLog) -> None:
        self._store, self._console = store, settings.console
        self._secret = settings.approvals.notify_secret
        urls = settings.approvals.notify
        self._targets = [
            _Target(url, audit.digest(url), f"approvals.notify[{urls.index(url)}]", Background())
            for url in dict.fromkeys(urls)
        ]
        self._has_work = asyncio.Event()
        self._is_closing = False
        self._loops = Background()
        self._loops.spawn(self._keep_sending())

    def add_in(self, tx: Transaction, call: Decision, hold: str, expires: float) -> None:
        """Store the posts of a new hold. `expires` is in Unix seconds."""
        body = strict.dumps(hold_event(call, hold, time.time(), expires, self._console)).decode()
        tx.execute("DELETE FROM webhook_posts WHERE expires <= ?", (_in(0),))
        for target in self._targets:
            tx.execute(
                "INSERT INTO webhook_posts (hold, target, body, attempts, due, expires) "
                "VALUES (?, ?, ?, 0, ?, ?) ON CONFLICT (hold, target) DO NOTHING",
                (hold, target.digest, body, _in(0), int(expires * 1000)),
            )

    def wake(self) -> None:
        """Send what is due, soon."""
        self._has_work.set()

    async def close(self) -> None:
        """A client may end its gateway right after a hold, so a new post gets a moment to leave."""
        self._is_closing = True
        self.wake()
        groups = self._loops, *(target.sending for target in self._targets)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_CLOSING_SECONDS):
                for group in groups:
                    await group.wait()
        for group in groups:
            group.cancel()
            await group.wait()

    async def _keep_sending(self) -> None:
        while self._has_work.is_set() or not self._is_closing:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._has_work.wait(), _LOOK_SECONDS)
            self._has_work.clear()
            with contextlib.suppress(StoreError):  # the calls report a lasting fault
                for target in self._targets:
                    await self._start_due(target)

    async def _start_due(self, target: _Target) -> None:
        room = _AT_ONCE - len(target.sending)
        for row in await self._store.look_up(_DUE, (target.digest, _in(0), _in(0), room)):
            if post := await self._store.write(partial(_claim, _Post(*row))):
                target.sending.spawn(self._deliver(target, post))

    async def _deliver(self, target: _Target, post: _Post) -> None:
        with contextlib.suppress(StoreError):  # the post falls due again
            problem, asked_pause = await self._send(target, post)
            if not problem or post.attempts >= MAX_ATTEMPTS:
                await self._store.write(lambda tx: tx.execute(_DELETE, (post.hold, post.target)))
                outlook = "That was the last try."
            else:
                pause = max(_FIRST_PAUSE_SECONDS * 2 ** (post.attempts - 1), asked_pause)
                pause = min(pause, _LONGEST_PAUSE_SECONDS)
                values = _in(pause), post.hold, post.target, post.attempts
                await self._store.write(lambda tx: tx.execute(_PUT_OFF, values))
                outlook = f"It is tried again in {pause} s, unless the hold has expired by then."
            if problem:
                log.warning(
                    "%s was not told of %s: %s. %s", target.label, post.hold, problem, outlook
                )
            else:
                self.wake()  # more may be waiting for a turn

    async def _send(self, target: _Target, post: _Post) -> tuple[str, int]:
        """What went wrong, if anything did, and how many seconds the receiver asks us to wait."""
        # In a thread, since loading the HTTP client would hold up the very call that was held.
        await asyncio.to_thread(importlib.import_module, "mantlet.system.outgoing")
        from mantlet.system import outgoing

        key = signing_key(self._secret or await own_secret(self._store))
        try:
            async with (
                asyncio.timeout(_ANSWER_SECONDS),
                outgoing.http_client(_headers(key, post)) as client,
                client.post(target.url, data=post.body.encode(), allow_redirects=False) as answer,
            ):
                wait = answer.headers.get("retry-after", "")
                problem = "" if 200 <= answer.status < 300 else f"it answered HTTP {answer.status}"
                return problem, int(wait[:9]) if wait.isdecimal() else 0
        except (*outgoing.NETWORK_ERRORS, ValueError) as error:
            return outgoing.cause_of(error), 0


def _claim(post: _Post, tx: Transaction) -> _Post | None:
    values = _in(_CLAIM_SECONDS), post.hold, post.target, post.attempts, _in(0)
    return post._replace(attempts=post.attempts + 1) if tx.execute(_CLAIM, values) else None


def _headers(key: bytes, post: _Post) -> dict[str, str]:
    message, now = f"msg_{post.hold}", str(int(time.time()))
    signature = hmac.digest(key, f"{message}.{now}.{post.body}".encode(), "sha256")
    return {
        "content-type": "application/json",
        "webhook-id": message,
        "webhook-timestamp": now,
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }


def _in(seconds: float) -> int:
    """That long from now, in Unix milliseconds."""
    return int((time.time() + seconds) * 1000)
