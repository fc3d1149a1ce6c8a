"""Sessions: workers that are kept between calls. Each has one owner, and none ends in silence."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Any

from msgspec import Struct

from mantlet.model import Refused
from mantlet.sandbox.contract import Job, Limit, Run, SandboxFailed, Tier, Worker
from mantlet.sandbox.watching import in_words

LONGEST_NAME = 128
_WATCH_SECONDS = 0.2
_LOSSES_KEPT = 4096
"""Beyond so many, a lost session is noticed only by its next run's `is_new_session`."""


class SessionLimits(Struct, frozen=True, kw_only=True):
    """How many sessions there may be, and how long one lasts without a call."""

    total: int = 32
    per_owner: int = 8
    idle_seconds: float = 1800


class SessionKey(Struct, frozen=True):
    """Two calls share a session only if all three parts are equal."""

    owner: str
    name: str
    conversation: str = ""


class Session:
    """One worker, the calls that take turns at it, and why it ended."""

    def __init__(self, key: SessionKey, idle_seconds: float) -> None:
        self.key = key
        self.facts: dict[str, Any] = {}
        """Whatever its user must remember for as long as the session's contents exist."""
        self.turn = asyncio.Lock()
        self.tier: Tier | None = None
        """Where it runs, from its first call on."""
        self.ended: str | None = None
        """Why it ended, as a clause."""
        self.is_loss_told = False
        self.calls = 0
        """How many calls are under way or waiting."""
        self.last_used = time.monotonic()
        self._idle_seconds = idle_seconds
        self._cleanup = contextlib.ExitStack()
        self._is_new = True

    def keep(self, tier: Tier, worker: Worker, release: Callable[[], None]) -> None:
        """Make `worker` the session's own. `release` is called once, when the session ends."""
        self.tier, self._worker, self._limits = tier, worker, tier.spec.limits
        self._cleanup.callback(release)
        self._cleanup.callback(asyncio.create_task(self._watch()).cancel)
        if self.ended:  # while it waited for the worker
            self._cleanup.close()

    def check(self) -> None:
        """Raise `Refused` if it has ended."""
        if self.ended:
            self.is_loss_told = True
            raise Refused(
                "sandbox.session_lost",
                f"the session {self.key.name!r} has ended, because {self.ended}. Its variables and "
                "files are gone, and this call gave no result. The next call with that name starts "
                "an empty session: load the data again there.",
            )

    async def run(self, job: Job) -> Run:
        """Call this with `turn` held, after `keep`."""
        self._look()
        self.check()
        try:
            run = await self._worker.run(job, keep=True)
        except asyncio.CancelledError:
            self.end("a call was cancelled while its code ran")
            raise
        except SandboxFailed:
            self.check()  # it may have been ended on purpose
            self.end("its sandbox failed")
            raise
        if run.limit:
            self.end(self._hit(run.limit))
        elif not self._worker.is_alive:
            self.end(f"its Python process ended with exit code {run.exit_code}")
        run.is_new_session, run.session_ended = self._is_new, self.ended
        self._is_new = False
        return run

    def end(self, reason: str) -> None:
        """The first reason stands."""
        self.ended = self.ended or reason
        self._cleanup.close()

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            if not self._worker.is_busy:
                self._look()
            if not self.calls and time.monotonic() - self.last_used >= self._idle_seconds:
                self.end(f"it had no call for {self._idle_seconds:g} s")

    def _look(self) -> None:
        if limit := self._worker.limit_between_jobs():
            self.end(f"{self._hit(limit)} between calls")
        elif not self._worker.is_alive:
            self.end("its sandbox stopped between calls")

    def _hit(self, limit: Limit) -> str:
        return f"it hit its limit of {in_words(limit, self._limits)}"


class Sessions:
    """The sessions of one server. One that has ended stays here until a call has been told."""

    def __init__(self, limits: SessionLimits) -> None:
        self.limits = limits
        self._sessions: dict[SessionKey, Session] = {}

    @contextlib.contextmanager
    def use(self, key: SessionKey) -> Iterator[Session]:
        """The session for one call, made if there is none. Or `Refused`."""
        _check_name(key.name)
        session = self._sessions.get(key) or self._open(key)
        session.calls += 1
        try:
            session.check()
            yield session
        finally:
            session.calls -= 1
            session.last_used = time.monotonic()
            is_unused = session.tier is None and not session.calls
            if (session.is_loss_told or is_unused) and self._sessions.get(key) is session:
                del self._sessions[key]

    def find(self, key: SessionKey) -> Session | None:
        """The session, if it exists and has not ended."""
        session = self._sessions.get(key)
        return None if session is None or session.ended else session

    def end(self, key: SessionKey) -> bool:
        """End a session, and say whether there was one. Its name is free at once."""
        _check_name(key.name)
        was_open = self.find(key) is not None
        if session := self._sessions.pop(key, None):
            session.end("it was ended on request")
        return was_open

    def close(self) -> None:
        """End them all."""
        while self._sessions:
            self._sessions.popitem()[1].end("its server was closed")

    def _open(self, key: SessionKey) -> Session:
        lost = [other for other, session in self._sessions.items() if session.ended]
        for other in lost[:-_LOSSES_KEPT]:
            del self._sessions[other]
        living = [other for other, session in self._sessions.items() if not session.ended]
        owned = [other for other in living if other.owner == key.owner]
        if len(owned) >= self.limits.per_owner:
            raise self._too_many(f"you have {len(owned)} sessions", key, owned)
        if len(living) >= self.limits.total:
            raise self._too_many(f"the server has {len(living)} sessions", key, owned)
        session = self._sessions[key] = Session(key, self.limits.idle_seconds)
        return session

    def _too_many(self, fact: str, key: SessionKey, owned: list[SessionKey]) -> Refused:
        names = [repr(other.name) for other in owned if other.conversation == key.conversation]
        reuse = f"Use or end one of yours ({', '.join(names)}), or run" if names else "Run"
        return Refused(
            "sandbox.too_many_sessions",
            f"{fact}, which is the limit. Nothing was run. {reuse} without a session. A session "
            f"also ends after {self.limits.idle_seconds:g} s without a call.",
        )


def _check_name(name: object) -> None:
    if not (isinstance(name, str) and name.isprintable() and 0 < len(name) <= LONGEST_NAME):
        raise Refused(
            "sandbox.invalid",
            f"a session's name must be 1 to {LONGEST_NAME} printable characters, such as 'sales'.",
        )
