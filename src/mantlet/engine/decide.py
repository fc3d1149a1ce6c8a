"""Where a call is decided. The gateway, the middleware, `explain` and policy tests all ask here."""

import asyncio

from msgspec.structs import replace

from mantlet.config import Config
from mantlet.controls.anomalies import AnomaliesStage
from mantlet.controls.approvals import denials
from mantlet.controls.flow import FlowStage
from mantlet.controls.limits import LimitsStage
from mantlet.controls.policy.stage import FEW_RESOURCES, PolicyStage
from mantlet.controls.records.stage import RecordsStage
from mantlet.dlp.stage import DlpStage
from mantlet.engine.caller_state import CallerState
from mantlet.engine.refusal import as_refusal
from mantlet.engine.server_rules import ServerRules
from mantlet.guards.spelling import check_shape
from mantlet.model import Decision, Held, Refused, Request

_CLIENT_SETTINGS = "path.client_settings"
"""Such a write can take Mantlet out, so this is the first hold that a person is told of."""
_NEVER_RELAXED = ("wire.", "path.protected", _CLIENT_SETTINGS)


class CallChecks:
    """The stages that judge a call. Each returns what it found, and `decide` collects that."""

    def __init__(
        self,
        config: Config,
        policy: PolicyStage,
        records: RecordsStage,
        dlp: DlpStage,
        digest: denials.Digest,
    ) -> None:
        self.servers = {name: ServerRules(name, config) for name in config.settings.servers}
        self.limits = LimitsStage(config.settings)
        self.anomalies = AnomaliesStage(config.settings)
        self.flow = FlowStage(config.settings)
        self.policy, self.records, self.dlp = policy, records, dlp
        self.digest = digest

    def unjudged(self, request: Request) -> Decision:
        """A decision with nothing found yet, which denies."""
        if (server := self.servers.get(request.server)) is None:
            return Decision(request, request, "enforce", self.policy.version)
        return Decision(request, request, server.mode, self.policy.version, server.origin(request))

    async def decide(
        self,
        request: Request,
        state: CallerState,
        unpinned: Refused | None,
        is_given_url: bool = False,
    ) -> Decision:
        """Allow, hold or deny a request. It writes nothing, and an error in any check denies.

        `unpinned` says why the tool or its server differs from its pin, if it does.
        `is_given_url` says that its `plain_get` came from its user or from a fetched page.
        """
        found, now = self.unjudged(request), state.now
        try:
            server = self.servers[request.server]

            # 1. The caller: is it suspended, acting unusually, or over a limit?
            flow = self.flow.state_for(request, state.flow, state.recent, now)
            labels = self.flow.labels(flow, now)
            signals = self.anomalies.signals(state.baseline, now)
            found = replace(found, caller_labels=labels, signals=signals)
            found = enforce_or_report(found, *self.anomalies.check(state.baseline, found))
            if not request.is_agent_tool:
                self.limits.check(state.usage, request, now)

            # 2. The tool: is it still what was pinned, and may the caller know of it?
            check_shape(request.params)
            if unpinned is not None:
                raise unpinned
            self.policy.check_visible(found)

            # 3. Private data. Tokens are restored first: it is the real values that must pass.
            supplied, free_of, has_tokens, size = await self.dlp.scan(request.params, server.dlp)
            if server.is_slow_to_label(request, size):
                labels = await asyncio.to_thread(server.labels, request)
            else:
                labels = server.labels(request)
            found = replace(
                found, tool_labels=labels, supplied=supplied, free_of=free_of, size=size
            )
            if has_tokens and not request.is_agent_tool:
                places = server.restorable(request)
                request, restored, holds = await self.dlp.restore(found, places)
                holds = found.holds + holds
                found = replace(found, request=request, restored=restored, holds=holds)
            if "outward" in labels and "local" not in labels:  # hooks: every host is this machine
                found = enforce_or_report(found, *await self.dlp.check_leaving(found, server.dlp))

            # 4. The arguments: the tool's schema and the guards, which say what the call touches.
            guarded = await server.check_arguments(request, None if has_tokens else size)
            resources = guarded.resources
            found = replace(found, request=guarded.request, resources=resources)
            if guarded.exposed:
                found = replace(found, exposed=guarded.exposed)
            for objection in sorted(guarded.objections, key=_is_secondary):
                found = enforce_or_report(found, objection)  # singly, so a denial keeps the others

            # 5. The policy, on the tool and on each thing that it touches.
            if resources:
                found = replace(found, records=await self.records.look_up(resources))
            if len(resources) > FEW_RESOURCES:
                judged = await asyncio.to_thread(self.policy.check, found, server.only_lists)
            else:
                judged = self.policy.check(found, server.only_lists)
            version, rules, objections = judged
            found = replace(found, policy_version=version, policy_rules=rules)
            found = enforce_or_report(found, *objections)

            # 6. The flow rule, on where the call sends.
            if "outward" in labels:
                destinations = self.flow.destinations(found, guarded.destinations)
                is_given_url = is_given_url and not found.restored
                found = replace(found, destinations=destinations, is_given_url=is_given_url)
                found = enforce_or_report(found, *self.flow.check(flow, found, now))

            # 7. The whole call: has a person denied it, or is it a first use that must be stopped?
            denials.check(state.denied, found, self.digest, now)
            if not request.is_agent_tool:
                self.anomalies.check_first_use(state.baseline, found)
        except Exception as error:
            return replace(found, cause=as_refusal(error).finding)
        # Only what nothing has denied gets this far, so an approval overrides no denial.
        if found.holds:
            return replace(found, outcome="hold", cause=found.holds[0])
        return replace(found, outcome="allow")


def _is_secondary(objection: Refused) -> bool:
    return objection.rule != _CLIENT_SETTINGS


def enforce_or_report(found: Decision, *objections: Refused) -> Decision:
    """Take in a stage's objections, or raise the first that denies.

    Report mode relaxes only what a stage returns to here, and never what a stage raises. A hold
    does not end the checks, since a later one may deny.
    """
    for objection in objections:
        if found.mode == "report" and not objection.rule.startswith(_NEVER_RELAXED):
            found = replace(found, reported=(*found.reported, objection.finding))
        elif isinstance(objection, Held):
            holds, teams = (*found.holds, objection.finding), found.approvers + objection.approvers
            found = replace(found, holds=holds, approvers=teams)
        else:
            raise objection
    return found
