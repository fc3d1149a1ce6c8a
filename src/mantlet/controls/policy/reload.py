"""Takes up a changed policy while running. A broken one is reported, and the old one kept."""

import asyncio
import logging
import os
from collections.abc import Callable

from mantlet.audit import AuditLog
from mantlet.config.settings import Settings
from mantlet.controls.policy.authorizer import Policy
from mantlet.controls.policy.stage import PolicyStage
from mantlet.model import SetupError
from mantlet.store import StoreError

log = logging.getLogger("mantlet")

_EVERY_SECONDS = 0.25


async def watch_policy(
    settings: Settings, stage: PolicyStage, audit: AuditLog, changed: Callable[[], None]
) -> None:
    path = str(settings.policy)
    if stage.current is not None:
        stage.coverage.check_policy(stage.current)
    taken: object = None
    previous: object = None
    while True:
        await asyncio.sleep(_EVERY_SECONDS)
        # A file that is still being written may be valid already and lack its last `forbid`, so a
        # change counts only once it has stood for a whole round.
        stamp, previous = previous, _stamp(path)
        if stamp != previous or stamp == taken:
            continue
        try:
            if await _reload(settings, stage, audit, lambda: _stamp(path) == previous):  # noqa: B023
                changed()
            taken = stamp
        except StoreError as error:
            log.error("the changed policy waits until the audit log can be written: %s", error)


async def _reload(
    settings: Settings, stage: PolicyStage, audit: AuditLog, is_unchanged: Callable[[], bool]
) -> bool:
    old = stage.version
    try:
        policy = await asyncio.to_thread(Policy.load, str(settings.policy), settings.records)
    except SetupError as error:
        log.error("the policy is broken, so version %s stays in force: %s", old, error)
        await audit.append("policy", {"status": "rejected", "policy": old, "message": str(error)})
        return False
    if policy.version == old or not is_unchanged():
        return False
    await audit.append("policy", {"status": "loaded", "policy": policy.version, "previous": old})
    stage.current = policy
    log.info("policy version %s is in force", policy.version)
    stage.coverage.check_policy(policy, is_new=True)
    return True


def _stamp(path: str) -> tuple[int, ...]:
    try:
        found = os.stat(path)
    except OSError:
        return ()
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
