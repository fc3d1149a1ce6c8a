"""Takes up a changed config or policy while running. A broken one is reported, and the old kept.

A changed policy is swapped inside the engine. A changed config gets an engine of its own, on the
same state, so that a call finishes under the config that admitted it.
"""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING

from mantlet.config import Config
from mantlet.config.changes import ConfigSource, changed_keys, without_restart
from mantlet.engine.engine import Engine
from mantlet.model import SetupError
from mantlet.store import StoreError
from mantlet.system.background import Background
from mantlet.system.stamps import Stamp, stamp_of

if TYPE_CHECKING:
    from mantlet.engine.setup import EngineFactory, Generation

log = logging.getLogger("mantlet")

Follower = Callable[[Config, Engine], AbstractAsyncContextManager[object]]
"""A front door's part in a reload. On entry it prepares, and may raise. It switches over on a
clean exit, and otherwise undoes what it has prepared."""

_EVERY_SECONDS = 0.25
_FIRST_RETRY_SECONDS = 1.0
_ROUNDS_PER_CALL = 4
"""A file that never comes to rest holds a call up for no more rounds than this."""


class Reloader:
    """Keeps `current` in step with the config's file and the policy's."""

    def __init__(self, factory: "EngineFactory", first: "Generation", source: ConfigSource) -> None:
        self.current = first
        self.store = factory.store
        self.follows_file = source.file is not None
        self.waiting: list[str] = []
        """The keys whose new values wait for a restart."""
        self._factory, self._source = factory, source
        self._follower: Follower = lambda *_: contextlib.nullcontext()
        self._taken = source.stamp, first.policy_stamp
        self._problem = ""
        """Why the config in the file was rejected, if it was."""
        self._retry_at = math.inf
        self._retry_seconds = _FIRST_RETRY_SECONDS
        self._round: asyncio.Task[None] | None = None
        self._is_forced = False
        self._background = Background()

    def start(self, follower: Follower | None = None) -> None:
        """From now on, a change is taken up even while no call comes."""
        self._follower = follower or self._follower
        if self.follows_file or self.current.config.settings.policy:
            self._background.spawn(self._watch())

    def is_behind(self) -> bool:
        """Whether `catch_up` has work to do. It costs one `stat` of each file."""
        return self._is_forced or self._stamps() != self._taken

    async def catch_up(self) -> None:
        """Return once what the files say now is in force, or has been rejected."""
        for _ in range(_ROUNDS_PER_CALL):
            if not self.is_behind():
                return
            await self._run_round()

    def force(self) -> None:
        """Reload soon although the files look unchanged, as after SIGHUP."""
        if not self.follows_file:
            log.info("there is no config file to reload.")
        else:
            self._is_forced = True

    async def close(self) -> None:
        self._background.cancel()
        await self._background.wait()

    def _stamps(self) -> tuple[Stamp, Stamp]:
        return stamp_of(self._source.file), stamp_of(self.current.config.settings.policy)

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(_EVERY_SECONDS)
            if self.is_behind() or time.monotonic() > self._retry_at:
                await self._run_round()

    async def _run_round(self) -> None:
        if self._round is None or self._round.done():
            self._round = self._background.spawn(self._reload())
        await asyncio.wait([self._round])  # a cancelled call must not stop it

    async def _reload(self) -> None:
        # A file that is still being written may be valid already and lack its last `forbid`, so a
        # change counts only once it has stood for a whole round.
        stamps = self._stamps()
        await asyncio.sleep(_EVERY_SECONDS)
        if stamps != self._stamps():
            return
        is_forced, self._is_forced = self._is_forced, False
        if is_new := stamps[0] != self._taken[0] or is_forced:
            self._problem, self._retry_seconds = "", _FIRST_RETRY_SECONDS
        try:
            if is_new or self._problem:
                await self._reload_config(stamps[0], is_forced=is_forced)
            if self._stamps()[1] != self.current.policy_stamp:
                await self._reload_policy()
        except (StoreError, _StillChanging) as error:
            self._is_forced |= is_forced
            if isinstance(error, StoreError):
                log.error("the change waits until the audit log can be written: %s", error)
        else:
            self._taken = stamps[0], self.current.policy_stamp

    async def _reload_config(self, stamp: Stamp, *, is_forced: bool) -> None:
        running, waiting = self.current.config, list[str]()
        try:
            config, waiting = without_restart(running, await asyncio.to_thread(self._source.read))
            if config != running or is_forced or waiting != self.waiting:
                await self._switch_to(config, waiting, stamp)
        except (StoreError, _StillChanging):
            raise
        except SetupError as error:
            why = f"\nUntil a restart changes {', '.join(waiting)}, the old values count."
            await self._reject(f"{error}{why if waiting else ''}")
        except Exception as error:  # its text is not shown: it may quote a secret
            await self._reject(f"internal error ({type(error).__name__}).")
        else:
            self._problem, self._retry_at = "", math.inf

    async def _reject(self, problem: str) -> None:
        """It is tried again, ever more rarely, since the remedy may lie in a file that it names."""
        if problem != self._problem:
            log.error("the config is broken, so the old one stays in force: %s", problem)
            await self._record_config("rejected", message=problem)
        self._problem, self._retry_at = problem, time.monotonic() + self._retry_seconds
        self._retry_seconds *= 2

    async def _switch_to(self, config: Config, waiting: list[str], stamp: Stamp) -> None:
        old = self.current
        changed = changed_keys(old.config.settings, config.settings)
        async with contextlib.AsyncExitStack() as unless_taken:
            new = await self._factory.build(config, old)
            unless_taken.push_async_callback(new.resources.aclose)
            async with self._follower(config, new.engine):
                now = stamp_of(self._source.file), stamp_of(config.settings.policy)
                if now != (stamp, new.policy_stamp):
                    raise _StillChanging
                await self._record_config("loaded", changed=changed, needs_restart=waiting)
                if new.checks.policy.version != old.checks.policy.version:
                    await self._record_policy(new.checks.policy.version)
            unless_taken.pop_all()
        self.current, self.waiting = new, waiting
        self._background.spawn(_retire(old))
        log.info("reloaded %s. Changed: %s.", self._source.file, ", ".join(changed) or "nothing")
        if waiting:
            log.warning("only a restart changes %s, so the old values stay.", ", ".join(waiting))

    async def _reload_policy(self) -> None:
        from mantlet.controls.policy.authorizer import Policy

        current = self.current
        settings, stage = current.config.settings, current.checks.policy
        stamp = stamp_of(settings.policy)
        try:
            policy = await asyncio.to_thread(
                Policy.load, str(settings.policy), settings.records, current.config.declared
            )
        except SetupError as error:
            log.error(
                "the policy is broken, so version %s stays in force: %s", stage.version, error
            )
            rejected = {"status": "rejected", "policy": stage.version, "message": str(error)}
            await self._factory.audit.append("policy", rejected)
        else:
            if stamp_of(settings.policy) != stamp:
                raise _StillChanging
            if policy.version != stage.version:
                await self._record_policy(policy.version)
                stage.current = policy
                log.info("policy version %s is in force", policy.version)
                stage.coverage.check_policy(policy, is_new=True)
                current.engine.servers.announce_change()
        current.policy_stamp = stamp

    async def _record_config(self, status: str, **fields: object) -> None:
        record = {"status": status, "file": self.current.config.source or self._source.file}
        await self._factory.audit.append("config", record | fields)

    async def _record_policy(self, version: str) -> None:
        record = {
            "status": "loaded",
            "policy": version,
            "previous": self.current.checks.policy.version,
        }
        await self._factory.audit.append("policy", record)


class _StillChanging(Exception):
    """A file was written while it was being read. The next round tries again."""


async def _retire(old: "Generation") -> None:
    async with old.resources:
        await asyncio.sleep(_EVERY_SECONDS)
        while old.checks.limits.under_way:  # noqa: ASYNC110 - an event would cost every call something
            await asyncio.sleep(_EVERY_SECONDS)
