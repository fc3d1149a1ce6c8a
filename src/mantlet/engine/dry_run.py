"""Decides a call that nobody has made, for `explain` and policy tests. No state is opened."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from msgspec.structs import replace

from mantlet.config import Config
from mantlet.config.secrets import held_secrets
from mantlet.controls import anomalies
from mantlet.controls.flow import FlowState
from mantlet.controls.policy.stage import PolicyStage
from mantlet.controls.records.stage import RecordsStage
from mantlet.dlp.detector import Detector
from mantlet.dlp.recent import RecentValues
from mantlet.dlp.stage import DlpStage
from mantlet.dlp.vault.keys import VaultKeys
from mantlet.dlp.vault.memory import MemoryVault
from mantlet.engine.caller_state import CallerState
from mantlet.engine.decide import CallChecks
from mantlet.engine.server_rules import ServerRules
from mantlet.model import Decision, Json, Request

if TYPE_CHECKING:
    from mantlet.controls.policy.authorizer import Policy


async def dry_run(
    config: Config,
    request: Request,
    policy: "Policy | None" = None,
    *,
    labels: frozenset[str] = frozenset(),
    signals: frozenset[str] = frozenset(),
    records: Mapping[str, Json | None] | None = None,
    rules: ServerRules | None = None,
) -> Decision:
    """What enforce mode decides for a caller that has these labels and signals, and no other past.

    `policy` stands in for the config's, `records` for every lookup, and `rules` for the server's.
    """
    servers = {name: replace(own, mode="enforce") for name, own in config.settings.servers.items()}
    settings = replace(config.settings, servers=servers)
    state = CallerState()
    state.clock.read()
    state.flow = FlowState(read={label: [] for label in labels}, active=state.now)
    state.baseline = anomalies.supposed(signals, settings, state.now)
    seconds = settings.dlp.ttl_seconds
    vault = MemoryVault(seconds, VaultKeys.random())
    dlp = DlpStage(Detector(settings.dlp, held_secrets(config)), vault, RecentValues(seconds))
    config = replace(config, settings=settings)
    lookups = RecordsStage(settings, stage := PolicyStage(config, policy), given=records)
    checks = CallChecks(config, stage, lookups, dlp, digest=repr)  # nobody has denied anything
    if rules is not None:
        checks.servers[request.server] = rules
    try:
        return await checks.decide(request, state, unpinned=None)
    finally:
        await lookups.close()
