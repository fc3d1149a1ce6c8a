"""Sets an engine up from a config, for every front door alike."""

import asyncio
import contextlib
import logging
from collections import OrderedDict
from collections.abc import AsyncIterator
from weakref import WeakSet

from msgspec import Struct

from mantlet.audit import AuditLog
from mantlet.audit.maintenance import maintained
from mantlet.audit.signing import compare_keys
from mantlet.config import Config
from mantlet.config.changes import ConfigSource
from mantlet.config.dlp import DlpSettings
from mantlet.config.secrets import held_secrets
from mantlet.controls.approvals import ApprovalLedger
from mantlet.controls.approvals.stage import ApprovalsStage
from mantlet.controls.notify.desktop import Desktop, Screen
from mantlet.controls.notify.webhooks import Webhooks
from mantlet.controls.pins.stage import PinsStage
from mantlet.controls.policy.stage import PolicyStage
from mantlet.controls.records.stage import RecordsStage
from mantlet.dlp.detector import Detector
from mantlet.dlp.masking import Masker
from mantlet.dlp.recent import RecentValues
from mantlet.dlp.stage import DlpStage
from mantlet.dlp.vault import Vault, open_vault
from mantlet.engine.admissions import Admissions
from mantlet.engine.caller_state import CallerStates, approve_destinations
from mantlet.engine.contact import Contact
from mantlet.engine.conversations import Conversations
from mantlet.engine.decide import CallChecks
from mantlet.engine.engine import Engine
from mantlet.engine.recorder import Recorder
from mantlet.engine.reload import Reloader
from mantlet.model import SetupError
from mantlet.store import Store, StoreError, open_store
from mantlet.store.key import StateKey
from mantlet.system.stamps import Stamp, stamp_of
from mantlet.telemetry import Telemetry, logs

_ISSUED_CREDENTIALS = 256


class Generation(Struct):
    """An engine, with the config that it was built from. Each reload makes another."""

    config: Config
    engine: Engine
    checks: CallChecks
    policy_stamp: Stamp
    """Of the policy's file, when it was last read."""
    resources: contextlib.AsyncExitStack


@contextlib.asynccontextmanager
async def open_engine(config: Config) -> AsyncIterator[tuple[Engine, Store]]:
    """The engine, and the store that it keeps its state in. Only its policy is ever reloaded."""
    async with open_reloader(ConfigSource(None, lambda: config)) as reloader:
        reloader.start()
        yield reloader.current.engine, reloader.store


@contextlib.asynccontextmanager
async def open_reloader(source: ConfigSource) -> AsyncIterator[Reloader]:
    """The engine of a config that may change. The caller has yet to `start` the reloader."""
    config, settings = source.config, source.config.settings
    async with contextlib.AsyncExitStack() as stack:
        logs.choose_format(settings.telemetry.log_format)
        telemetry = Telemetry(settings)
        stack.push_async_callback(telemetry.close)
        policy = _policy_of(config)  # first, so that a broken one leaves no state behind
        store = open_store(config.state, fsync=settings.audit.fsync)
        stack.callback(store.close)
        try:
            audit = await AuditLog.open(store)
            await compare_keys(settings.audit.key_file, store)
            if settings.audit.s3 is not None:
                from mantlet.audit.s3.upload import uploading

                await stack.enter_async_context(uploading(settings.audit.s3, store))
            await stack.enter_async_context(maintained(settings.audit, store, audit))
            key = StateKey.of(store, config)
            await key.check_given()
            vault = await open_vault(settings.dlp, store, key)
            stack.push_async_callback(vault.close)
            factory = EngineFactory(settings.dlp, store, audit, vault, telemetry)
            stack.push_async_callback(factory.screen.close)
            reloader = Reloader(factory, await factory.assemble(config, *policy), source)
        except StoreError as error:
            raise SetupError(str(error)) from None
        stack.push_async_callback(lambda: reloader.current.resources.aclose())
        stack.push_async_callback(reloader.close)
        yield reloader


class EngineFactory:
    """Holds what lasts as long as the process, and builds an engine on that for each config."""

    def __init__(
        self, dlp: DlpSettings, store: Store, audit: AuditLog, vault: Vault, telemetry: Telemetry
    ) -> None:
        self.store, self.audit = store, audit
        self.screen = Screen()
        self._vault, self._telemetry = vault, telemetry
        self._recent = RecentValues(dlp.ttl_seconds)
        self._admissions = Admissions(store, may_keep_values=dlp.vault == "state")
        # A server may echo a credential long after the config that gave it one has gone.
        self._held: set[str] = set()
        self._issued: OrderedDict[str, None] = OrderedDict()
        self._detectors: WeakSet[Detector] = WeakSet()

    async def build(self, config: Config, earlier: Generation) -> Generation:
        """The successor of `earlier`. What callers have used or read is in the store, and stays."""
        new = await self.assemble(config, *await asyncio.to_thread(_policy_of, config))
        new.checks.limits.count_with(earlier.checks.limits)
        for name in config.settings.servers.keys() & earlier.config.settings.servers.keys():
            new.checks.servers[name].inherit(earlier.checks.servers[name])
        self._telemetry.meter.add_servers(config.settings)
        return new

    async def assemble(self, config: Config, policy: PolicyStage, stamp: Stamp) -> Generation:
        settings, store, audit = config.settings, self.store, self.audit
        async with contextlib.AsyncExitStack() as stack:
            records = RecordsStage(settings, policy)
            stack.push_async_callback(records.close)
            approvals = await ApprovalLedger.open(store, audit, settings)
            stack.push_async_callback(approvals.close)
            if settings.approvals.notify:
                approvals.outbox = webhooks = Webhooks(settings, store, audit)
                stack.push_async_callback(webhooks.close)
            desktop = Desktop(config, store, self.screen)
            stack.push_async_callback(desktop.close)
            pins = await PinsStage.open(config, store, audit, desktop.tell_of_withheld)
            stack.push_async_callback(pins.close)

            detector = self._detector_for(config)
            dlp = DlpStage(detector, self._vault, self._recent)
            checks = CallChecks(config, policy, records, dlp, audit.digest)
            private = frozenset().union(*(server.dlp.kinds for server in checks.servers.values()))
            detector.prepare(private)
            masker = Masker(detector, _never_logged(private, settings.dlp), self._recent)
            logging.getLogger("mantlet").addFilter(masker)
            stack.callback(logging.getLogger("mantlet").removeFilter, masker)
            states = CallerStates(store, audit, checks.limits, checks.flow, checks.anomalies)
            engine = Engine(
                checks,
                pins,
                ApprovalsStage(approvals, audit, approve_destinations),
                states,
                Recorder(audit, masker, store, states, checks.limits),
                self._admissions,
                Conversations(store, states, checks.flow, audit.digest),
                self._telemetry,
                Contact(settings.contact),
                desktop,
            )
            engine.servers.on_credential.append(self._hide)
            pins.watch(engine.servers.announce_change)
            if policy.current is not None:
                policy.coverage.check_policy(policy.current)
            return Generation(config, engine, checks, stamp, stack.pop_all())

    def _detector_for(self, config: Config) -> Detector:
        self._held |= held_secrets(config)
        detector = Detector(config.settings.dlp, self._held)
        for credential in self._issued:
            detector.learn(credential)
        self._detectors.add(detector)
        return detector

    def _hide(self, credential: str) -> None:
        self._issued[credential] = None
        self._issued.move_to_end(credential)
        if len(self._issued) > _ISSUED_CREDENTIALS:
            self._issued.popitem(last=False)
        for detector in self._detectors:
            detector.learn(credential)


def _policy_of(config: Config) -> tuple[PolicyStage, Stamp]:
    stamp = stamp_of(config.settings.policy)  # before reading, so that no change is missed
    return PolicyStage(config), stamp


def _never_logged(private: frozenset[str], dlp: DlpSettings) -> frozenset[str]:
    """What is private anywhere. Names and places take too long to find in every line."""
    general = {kind for kind, action in dlp.all_actions.items() if action != "allow"}
    return (private | general) - {"name", "place"}
