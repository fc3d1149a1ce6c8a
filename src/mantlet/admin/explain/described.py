"""Why a call would be allowed, held or denied, as the engine's own `decide` says."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct

from mantlet.config import Config
from mantlet.config.settings import Settings
from mantlet.controls.approvals.about import Ruling
from mantlet.controls.policy.stage import NO_CALL, CallFacts, subject_of
from mantlet.engine.dry_run import dry_run
from mantlet.mcp_calls import new_request
from mantlet.model import Caller, ClaimValue, Finding, Json, Outcome, Refused, Request, Resource
from mantlet.rules import remedy

if TYPE_CHECKING:
    from mantlet.controls.policy.authorizer import Policy

METHODS = {"tool": "tools/call", "prompt": "prompts/get", "resource": "resources/read"}


class Rule(Struct, frozen=True):
    """A Cedar rule. Its place is unknown once the policy has changed."""

    name: str
    file: str | None = None
    line: int | None = None

    def __str__(self) -> str:
        return self.name if self.file is None else f"{self.name} ({self.file}:{self.line})"


class Touched(Struct):
    """One resource of a call."""

    kind: str
    name: str
    action: str
    outcome: Outcome | None = None
    """The policy's verdict on this alone, if it was asked."""
    rule: str | None = None
    detail: str | None = None
    policy_rules: list[Rule] = []
    approvers: list[str] = []


class PolicyState(Struct):
    """The policy that decided."""

    version: str
    file: str | None = None
    now: Literal["unchanged", "changed", "broken", "unknown"] | None = None
    """For a past decision: what has become of the file."""


class Explanation(Struct, kw_only=True):
    """All that `mantlet explain` says of one call."""

    id: str | None = None
    time: str | None = None
    caller: Json
    server: str
    method: str
    name: str
    arguments: Any = None
    """Of a past call, as the log has masked them."""
    mode: str = "enforce"
    labels: list[str] = []
    signals: list[str] = []
    outcome: Outcome
    status: str | None = None
    rule: str | None = None
    message: str | None = None
    detail: str | None = None
    remedy: str | None = None
    """What the operator can change, from the table of rules."""
    policy_rules: list[Rule] = []
    """The Cedar rules that decided."""
    approvers: list[str] = []
    """The teams from each of which someone other than the caller must approve."""
    rulings: list[Ruling] = []
    """What people have decided about a past hold."""
    resources: list[Touched] = []
    findings: list[Finding] = []
    policy: PolicyState | None = None
    notes: list[str] = []


def described_claims(given: Json, settings: Settings) -> tuple[tuple[str, ClaimValue], ...]:
    """The claims of a described caller. Raises `ValueError` for one that no caller could have."""
    if not given:
        return ()
    from mantlet.identity import claims

    known = settings.auth.claims if settings.auth else {}
    if settings.auth is None or given.keys() - known.keys():
        name = min(given.keys() - known.keys())
        raise ValueError(f"{name!r} is not in auth.claims. Correct the name, or declare it there.")
    try:
        return claims.declared(given, settings.auth)
    except Refused as refused:
        raise ValueError(f"{refused.detail}.") from None


def described(caller: Caller, kind: str, target: str, arguments: Json) -> Request:
    """The call of a tool, prompt or resource that is named `SERVER/NAME`."""
    server, _, name = target.partition("/")
    if kind == "resource":
        return new_request(caller, server, METHODS[kind], name, {"uri": name})
    # Only the server knows the real definition. This one accepts any value, and declares each
    # argument given, since the guards of "*" and of prompts apply to declared arguments only.
    definition: Json = {"name": name}
    if kind == "tool":
        definition["inputSchema"] = {"type": "object", "properties": {key: {} for key in arguments}}
    else:
        definition["arguments"] = [{"name": key} for key in arguments]
    params = {"name": name, "arguments": arguments}
    return new_request(caller, server, METHODS[kind], name, params, definition)


async def explain(
    config: Config,
    policy: "Policy | None",
    request: Request,
    *,
    approved: bool = False,
    labels: frozenset[str] = frozenset(),
    signals: frozenset[str] = frozenset(),
    records: Mapping[str, Json | None] | None = None,
) -> Explanation:
    """Decide a request in enforce mode. `records` stand in for the lookups."""
    decision = await dry_run(
        config, request, policy, labels=labels, signals=signals, records=records
    )
    outcome = "allow" if approved and decision.outcome == "hold" else decision.outcome
    caller, touched = request.caller, list(dict.fromkeys(decision.resources))
    told = Explanation(
        caller={
            "subject": caller.subject,
            "client": caller.client,
            "teams": sorted(caller.teams),
            "scopes": sorted(caller.scopes),
            **({"claims": dict(caller.claims)} if caller.claims else {}),
        },
        server=request.server,
        method=request.method,
        name=request.name,
        labels=sorted(labels),
        signals=sorted(signals),
        outcome=outcome,
        approvers=list(decision.approvers) if decision.outcome == "hold" else [],
        resources=[Touched(one.kind, one.name, one.action) for one in touched],
    )
    if outcome != "allow" and (cause := decision.cause):
        told.rule, told.message, told.detail = cause.rule, cause.message, cause.detail
        told.remedy = remedy(cause.rule)
    file = config.settings.policy
    if policy is None or file is None:
        return told

    told.policy = PolicyState(policy.version, file)
    told.resources = [
        Touched(one.kind, one.name, one.action)
        if one.kind == "record" and one.name not in decision.records  # it was never looked up
        else policy_verdict(
            policy,
            caller,
            one,
            decision.records.get(one.name),
            approved=approved,
            # If the policy has passed it, all that a folder may hold has been asked about.
            shallow=bool(decision.policy_rules) and not (told.rule or "").startswith("policy."),
            labels=decision.caller_labels,
            signals=decision.signals,
            call=CallFacts.of(decision),
        )
        for one in filter(None, [subject_of(request), *touched])
    ]
    deciding = [one for one in told.resources if (one.outcome, one.rule) == (outcome, told.rule)]
    told.policy_rules = list(dict.fromkeys(rule for one in deciding for rule in one.policy_rules))
    return told


def policy_verdict(
    policy: "Policy",
    caller: Caller,
    resource: Resource,
    attributes: Json | None,
    *,
    approved: bool,
    labels: frozenset[str],
    signals: frozenset[str],
    shallow: bool = False,
    call: CallFacts = NO_CALL,
) -> Touched:
    """The policy's verdict on one resource."""
    verdict = policy.verdict(
        caller,
        resource,
        attributes=attributes,
        approved=approved,
        shallow=shallow,
        labels=labels,
        signals=signals,
        call=call,
    )
    return Touched(
        resource.kind,
        resource.name,
        resource.action,
        verdict.outcome,
        verdict.finding.rule if verdict.finding else None,
        verdict.finding.detail if verdict.finding else None,
        [Rule(name, *place) for name, place in zip(verdict.rules, verdict.places, strict=True)],
        list(verdict.approvers),
    )
