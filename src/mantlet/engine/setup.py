"""Sets an engine up from a config, for every front door alike."""

import contextlib
import logging
from collections.abc import AsyncIterator

from mantlet.audit import AuditLog
from mantlet.audit.maintenance import maintained
from mantlet.audit.signing import compare_keys
from mantlet.config import Config
from mantlet.config.dlp import DlpSettings
from mantlet.config.secrets import held_secrets
from mantlet.controls.approvals import ApprovalLedger
from mantlet.controls.approvals.stage import ApprovalsStage
from mantlet.controls.pins.stage import PinsStage
from mantlet.controls.policy.stage import PolicyStage
from mantlet.controls.records.stage import RecordsStage
from mantlet.dlp.detector import Detector
from mantlet.dlp.masking import Masker
from mantlet.dlp.recent import RecentValues
from mantlet.dlp.stage import DlpStage
from mantlet.dlp.vault import open_vault
from mantlet.engine.admissions import Admissions
from mantlet.engine.caller_state import CallerStates, approve_destinations
from mantlet.engine.conversations import Conversations
from mantlet.engine.decide import CallChecks
from mantlet.engine.engine import Engine
from mantlet.engine.recorder import Recorder
from mantlet.model import SetupError
from mantlet.store import Store, StoreError, open_store
from mantlet.system.background import Background
from mantlet.telemetry import Telemetry, logs


@contextlib.asynccontextmanager
async def open_engine(config: Config) -> AsyncIterator[tuple[Engine, Store]]:
    """The engine, and the store that it keeps its state in."""
    settings = config.settings
    async with contextlib.AsyncExitStack() as stack:
        logs.choose_format(settings.telemetry.log_format)
        telemetry = Telemetry(settings)
        stack.push_async_callback(telemetry.close)
        policy = PolicyStage(config)
        records = RecordsStage(settings, policy)
        stack.push_async_callback(records.close)
        store = open_store(config.state, fsync=settings.audit.fsync)
        stack.callback(store.close)
        detector = Detector(settings.dlp, held_secrets(config))
        try:
            audit = await AuditLog.open(store)
            await compare_keys(settings.audit.key_file, store)
            if settings.audit.s3 is not None:
                from mantlet.audit.s3.upload import uploading

                await stack.enter_async_context(uploading(settings.audit.s3, store))
            await stack.enter_async_context(maintained(settings.audit, store, audit))
            approvals = await ApprovalLedger.open(store, audit, settings)
            stack.push_async_callback(approvals.close)
            vault = await open_vault(settings.dlp, store)
            stack.push_async_callback(vault.close)
            pins = await PinsStage.open(config, store, audit)
            stack.push_async_callback(pins.close)
        except StoreError as error:
            raise SetupError(str(error)) from None

        recent = RecentValues(settings.dlp.ttl_seconds)
        checks = CallChecks(
            config, policy, records, DlpStage(detector, vault, recent), audit.digest
        )
        private = frozenset().union(*(server.dlp.kinds for server in checks.servers.values()))
        detector.prepare(private)
        masker = Masker(detector, _never_logged(private, settings.dlp), recent)
        logging.getLogger("mantlet").addFilter(masker)
        stack.callback(logging.getLogger("mantlet").removeFilter, masker)
        states = CallerStates(store, audit, checks.limits, checks.flow, checks.anomalies)
        engine = Engine(
            checks,
            pins,
            ApprovalsStage(approvals, audit, approve_destinations),
            states,
            Recorder(audit, masker, store, states, checks.limits),
            Admissions(store, may_keep_values=settings.dlp.vault == "state"),
            Conversations(store, states, checks.flow, audit.digest),
            telemetry,
        )
        pins.watch(engine.servers.announce_change)
        if policy.current is not None:
            from mantlet.controls.policy.reload import watch_policy

            watcher = Background()
            watcher.spawn(watch_policy(settings, policy, audit, engine.servers.announce_change))
            stack.push_async_callback(watcher.wait)
            stack.callback(watcher.cancel)
        yield engine, store


def _never_logged(private: frozenset[str], dlp: DlpSettings) -> frozenset[str]:
    """What is private anywhere. Names and places take too long to find in every line."""
    general = {kind for kind, action in dlp.all_actions.items() if action != "allow"}
    return (private | general) - {"name", "place"}
