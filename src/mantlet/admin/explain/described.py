"""Why a call would be allowed, held or denied, found by running the real checks on it."""

from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from mantlet.config import Config
from mantlet.engine.refusal import outcome_of
from mantlet.engine.trial import trial
from mantlet.model import Call, Caller, Finding, Json, Outcome, Resource

if TYPE_CHECKING:
    from mantlet.controls.policy import Policy

METHODS = {"tool": "tools/call", "prompt": "prompts/get", "resource": "resources/read"}
CallerLabel = Literal["untrusted", "private"]


class Rule(Struct, frozen=True):
    """A Cedar rule. Its place is unknown once the policy has changed."""

    name: str
    file: str | None = None
    line: int | None = None

    def __str__(self) -> str:
        return self.name if self.file is None else f"{self.name} ({self.file}:{self.line})"


class Touched(Struct):
    kind: str
    name: str
    action: str
    outcome: Outcome | None = None
    """The policy's verdict on this alone, if it was asked."""
    rule: str | None = None
    detail: str | None = None
    policy_rules: list[Rule] = []


class PolicyState(Struct):
    version: str
    file: str | None = None
    now: Literal["unchanged", "changed", "broken", "unknown"] | None = None
    """For a past decision: what has become of the file."""


class Explanation(Struct, kw_only=True):
    id: str | None = None
    time: str | None = None
    caller: Json
    server: str
    method: str
    name: str
    mode: str = "enforce"
    labels: list[str] = []
    signals: list[str] = []
    outcome: Outcome
    status: str | None = None
    rule: str | None = None
    message: str | None = None
    detail: str | None = None
    policy_rules: list[Rule] = []
    """The Cedar rules that decided."""
    resources: list[Touched] = []
    findings: list[Finding] = []
    policy: PolicyState | None = None
    notes: list[str] = []


def described(caller: Caller, kind: str, target: str, arguments: Json) -> Call:
    """The call of a tool, prompt or resource that is named `SERVER/NAME`."""
    server, _, name = target.partition("/")
    if kind == "resource":
        return Call(caller, server, METHODS[kind], name, {"uri": name})
    # Only the server knows the real definition. This one accepts any value, and declares each
    # argument given, since the guards of "*" and of prompts apply to declared arguments only.
    definition: Json = {"name": name}
    if kind == "tool":
        definition["inputSchema"] = {"type": "object", "properties": {key: {} for key in arguments}}
    else:
        definition["arguments"] = [{"name": key} for key in arguments]
    params = {"name": name, "arguments": arguments}
    return Call(caller, server, METHODS[kind], name, params, definition)


async def explain(
    config: Config,
    policy: "Policy | None",
    call: Call,
    *,
    approved: bool = False,
    attributes: dict[str, Json | None] | None = None,
) -> Explanation:
    """Judges `call` in enforce mode. `attributes`, by record, stands in for the lookups."""
    refused = await trial(config, call, approved=approved, attributes=attributes)
    caller = call.caller
    told = Explanation(
        caller={
            "subject": caller.subject,
            "client": caller.client,
            "teams": sorted(caller.teams),
            "scopes": sorted(caller.scopes),
        },
        server=call.server,
        method=call.method,
        name=call.name,
        labels=sorted(call.labels),
        signals=sorted(call.signals),
        outcome="allow" if refused is None else outcome_of(refused),
        resources=[Touched(it.kind, it.name, it.action) for it in dict.fromkeys(call.resources)],
    )
    if refused is not None:
        told.rule, told.message, told.detail = refused.rule, refused.message, refused.detail
    file = config.settings.policy
    if policy is None or file is None:
        return told

    from mantlet.controls.policy.methods import subject_of

    told.policy = PolicyState(policy.version, file)
    passed = refused is None  # so whatever had to be asked about a folder's contents has been
    told.resources = [
        Touched(it.kind, it.name, it.action)
        if it.kind == "record" and it.name not in call.attributes  # it was never looked up
        else judge(
            policy,
            caller,
            it,
            call.attributes.get(it.name),
            approved=approved,
            shallow=passed,
            labels=call.labels,
            signals=call.signals,
        )
        for it in dict.fromkeys([subject_of(call), *call.resources])
        if it is not None
    ]
    deciding = [it for it in told.resources if (it.outcome, it.rule) == (told.outcome, told.rule)]
    told.policy_rules = list(dict.fromkeys(rule for it in deciding for rule in it.policy_rules))
    return told


def judge(
    policy: "Policy",
    caller: Caller,
    resource: Resource,
    attributes: Json | None,
    *,
    approved: bool,
    labels: frozenset[str],
    signals: frozenset[str],
    shallow: bool = False,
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
    )
    return Touched(
        resource.kind,
        resource.name,
        resource.action,
        verdict.outcome,
        verdict.finding.rule if verdict.finding else None,
        verdict.finding.detail if verdict.finding else None,
        [Rule(name, *place) for name, place in zip(verdict.rules, verdict.places, strict=True)],
    )
