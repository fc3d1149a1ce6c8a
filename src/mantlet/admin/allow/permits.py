"""The Cedar rule that permits one caller one thing, and whether it is safe to add."""

from msgspec.structs import replace

from mantlet.admin.allow.recorded import HIDDEN
from mantlet.admin.allow.replay import Replay
from mantlet.admin.config_edit import FileEdit
from mantlet.admin.learn import setting
from mantlet.admin.policy_tests import run as policy_tests
from mantlet.admin.quoting import cedar
from mantlet.controls.policy import entities
from mantlet.controls.policy.authorizer import Policy
from mantlet.controls.policy.stage import CallFacts, subject_of
from mantlet.model import Resource


def with_permit(policy: FileEdit, replay: Replay) -> tuple[FileEdit, str] | None:
    """The policy with a permit for the first thing that lacks one, and what that lets through."""
    decision, caller = replay.decision, replay.decision.request.caller
    rules = Policy(
        policy.after, policy.file, replay.config.settings.records, replay.config.declared
    )
    for resource in filter(None, [subject_of(decision.request), *decision.resources]):
        if resource.kind == "record" or HIDDEN in resource.name:
            continue
        found = rules.verdict(
            caller,
            resource,
            shallow=True,
            labels=decision.caller_labels,
            signals=decision.signals,
            call=CallFacts.of(decision),
        ).finding
        if found and found.rule == "policy.not_permitted":
            kind, name = _entity(resource)
            permit = (
                f"permit (principal == User::{cedar(caller.subject)}, "
                f"action == Action::{cedar(resource.action)}, resource == {kind}::{cedar(name)});\n"
            )
            gap = "\n" if policy.after.endswith("\n") else "\n\n"
            opens = (
                f"{caller.subject} may then {resource.action} the {kind.lower()} {name} in any "
                "call, whatever conditions the other permits have. A forbid still wins."
            )
            return replace(policy, after=policy.after + gap + permit), opens
    return None


def _entity(resource: Resource) -> tuple[str, str]:
    """A column is permitted with its table."""
    if resource.kind == "column":
        return "Table", entities.table_of(resource.name)
    return resource.kind.title(), resource.name


async def obstacle(policy: FileEdit, replay: Replay) -> str:
    """Why a person must add the permits by hand. Empty if nothing speaks against adding them."""
    config, settings = replay.config, replay.config.settings
    if settings.auth is not None:
        return "The policy is for a team, so add this by hand, perhaps for a team and not one user."
    if settings.policy_tests:
        whole = setting.read(config.file) if config.file and settings.servers else config
        rules = Policy(policy.after, policy.file, settings.records, config.declared)
        if failures := (await policy_tests.run(settings.policy_tests, whole, rules))[1]:
            return f"With this, a test of the policy fails, so it is not added: {failures[0]}"
    return ""
