"""Sets an engine up from a config, for the gateway and the middleware alike."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Coroutine
from typing import Any

from mantlet.audit import AuditLog
from mantlet.audit.maintenance import kept
from mantlet.audit.signers import compare_keys
from mantlet.config import Config
from mantlet.config.dlp import DlpSettings
from mantlet.config.secrets import held_secrets
from mantlet.controls.anomalies import Anomalies
from mantlet.controls.approvals import Approvals
from mantlet.controls.flow import Flow
from mantlet.controls.limits import Limiter
from mantlet.dlp.detector import Detector
from mantlet.dlp.recent import Recent
from mantlet.dlp.vault import open_vault
from mantlet.engine.caller_state import CallerStates
from mantlet.engine.engine import Engine
from mantlet.engine.holding import Holding
from mantlet.engine.judge import Judge
from mantlet.engine.masking import Masker
from mantlet.engine.pinning import Pinning
from mantlet.engine.privacy import Privacy
from mantlet.engine.recorder import Recorder
from mantlet.model import SetupError
from mantlet.store import Store, StoreError, open_store
from mantlet.telemetry import Telemetry, logs


@contextlib.asynccontextmanager
async def opened(config: Config) -> AsyncIterator[tuple[Engine, Store]]:
    """The engine, and the store that it keeps its state in."""
    async with contextlib.AsyncExitStack() as stack:
        logs.choose_format(config.settings.telemetry.log_format)
        telemetry = Telemetry(config.settings)
        stack.push_async_callback(telemetry.close)
        judge = await stack.enter_async_context(judging(config))
        store = stack.enter_context(
            contextlib.closing(open_store(config.state, fsync=config.settings.audit.fsync))
        )
        settings = config.settings
        detector = Detector(settings.dlp, held_secrets(config))
        detector.prepare(frozenset().union(*(it.private_kinds for it in judge.servers.values())))
        try:
            audit = await AuditLog.open(store)
            await compare_keys(settings.audit.key_file, store)
            if settings.audit.s3 is not None:
                from mantlet.audit.s3.upload import shipped

                await stack.enter_async_context(shipped(settings.audit.s3, store))
            await stack.enter_async_context(kept(settings.audit, store, audit))
            approvals = await Approvals.open(store, audit, settings)
            stack.push_async_callback(approvals.close)
            vault = await open_vault(settings.dlp, store)
            stack.push_async_callback(vault.close)
            pinning = await Pinning.open(config, store, audit)
            stack.push_async_callback(pinning.close)
        except StoreError as error:
            raise SetupError(str(error)) from None
        recent = Recent(settings.dlp.ttl_seconds)
        masker = Masker(detector, _never_logged(judge, settings.dlp), recent)
        logging.getLogger("mantlet").addFilter(masker)
        stack.callback(logging.getLogger("mantlet").removeFilter, masker)
        standings = CallerStates(
            store, audit, Limiter(settings), Flow(settings), Anomalies(settings)
        )
        engine = Engine(
            judge,
            Privacy(judge, detector, vault, recent),
            Holding(approvals, audit),
            pinning,
            standings,
            Recorder(audit, judge, masker, store, standings),
            telemetry,
        )
        pinning.watch(engine.announce_change)
        if judge.policy is not None:
            from mantlet.engine.reloading import watch_policy

            watching = watch_policy(config.settings, judge, audit, engine.announce_change)
            await stack.enter_async_context(_beside(watching))
        yield engine, store


@contextlib.asynccontextmanager
async def judging(config: Config) -> AsyncIterator[Judge]:
    settings, policy, records = config.settings, None, None
    if settings.policy is not None:
        from mantlet.controls.policy import Policy

        policy = Policy.load(settings.policy, settings.records)
    if settings.records:
        from mantlet.controls.records import Records

        records = Records(settings.records)
    try:
        yield Judge(config, policy, records)
    finally:
        if records is not None:
            await records.close()


def _never_logged(judge: Judge, dlp: DlpSettings) -> frozenset[str]:
    """What is private anywhere. Names and places take too long to find in every line."""
    general = {kind for kind, action in dlp.all_actions.items() if action != "allow"}
    kinds = general.union(*(server.private_kinds for server in judge.servers.values()))
    return frozenset(kinds - {"name", "place"})


@contextlib.asynccontextmanager
async def _beside(work: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    task = asyncio.create_task(work)
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])
