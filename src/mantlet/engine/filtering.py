"""Takes the records that the caller may not read out of a list, a search or a completion."""

import contextlib
from collections.abc import Callable
from itertools import compress
from typing import Any

from msgspec.structs import replace

from mantlet.engine.judge import Judge
from mantlet.engine.results import tool_result, with_tool_result
from mantlet.engine.visibility import note_resources
from mantlet.guards.record import record
from mantlet.model import Call, Finding, Json, Refused, Resource, object_at

_UPDATED = "notifications/resources/updated"
_NAMING_RESOURCES = ("resources/list", "resources/read", "completion/complete")


async def filter_records(judge: Judge, call: Call, message: Json, *, final: bool) -> Json:
    if call.method == _UPDATED or (final and call.method in _NAMING_RESOURCES):
        return await _filter_resources(judge, call, message)
    tool = call.origin or call
    settings = judge.servers[tool.server].filter_of(tool.name)
    if settings is None or judge.policy is None or tool.method != "tools/call":
        return message
    if (result := tool_result(call, message, final=final)) is None:
        return message
    from mantlet.controls.records.filtering import filtered

    async def allowed(ids: list[Any]) -> list[bool]:
        return await _readable(judge, call, ids, lambda id_: [record(settings.type, id_, "read")])

    enforced = judge.mode(call) == "enforce"
    try:
        kept, dropped = await filtered(result, settings, allowed)
    except Refused as refused:
        if enforced or refused.rule == "policy.lookup_failed":  # a failure is never relaxed
            raise
        call.findings.append(refused.finding)
        return message
    if dropped:
        call.findings.append(Finding("policy.filtered", f"{dropped} items may not be read."))
    return with_tool_result(message, result, kept) if enforced else message


async def _filter_resources(judge: Judge, call: Call, message: Json) -> Json:
    """Lists, completions and news name resources, and a read may bring more than was asked for."""
    rules = judge.servers[call.server].resources
    holder, member = message, "contents" if call.method == "resources/read" else "resources"

    def touched(item: Any) -> list[Resource]:
        if call.method == "completion/complete":
            return rules.touched_by_completion(call, item)
        if call.method != "resources/read":
            return rules.touched_by(str(item.get("uri")))
        with contextlib.suppress(Refused):  # a part of what was asked for may have any URI
            return [it for it in rules.touched_by(str(item.get("uri"))) if it not in call.resources]
        return []

    if call.method == "completion/complete":
        holder, member = object_at(message, "completion"), "values"
    elif call.method == "resources/read":
        note_resources(judge, call, [call.name])
    items = [message] if call.method == _UPDATED else holder.get(member)
    if not rules.has_guards or type(items) is not list:
        return message
    kept = list(compress(items, await _readable(judge, call, items, touched)))
    if dropped := len(items) - len(kept):
        call.findings.append(Finding("policy.filtered", f"{dropped} items may not be read."))
    if judge.mode(call) == "report":
        return message
    if call.method == "completion/complete" and rules.guards_completion(call):
        return {**message, "completion": {"values": kept}}  # a total would count the others
    if dropped and call.method == _UPDATED:
        raise Refused("policy.not_permitted", "the caller may not know of this resource.")
    return {**message, member: kept} if dropped else message


async def _readable(
    judge: Judge, call: Call, items: list[Any], touched: Callable[[Any], list[Resource]]
) -> list[bool]:
    """For each item, whether its guards accept it and the caller may read its records."""

    def records_of(item: Any) -> list[Resource] | None:
        with contextlib.suppress(Refused):
            return touched(item)
        return None

    def is_allowed(resource: Resource) -> bool:
        verdict = judge.policy and judge.policy.verdict(
            call.caller,
            resource,
            attributes=probe.attributes[resource.name],
            labels=call.labels,
            signals=call.signals,
        )
        return bool(verdict and verdict.outcome == "allow")

    named, probe = [records_of(item) for item in items], replace(call, attributes={})
    await judge.look_up(probe, [resource for found in named for resource in found or ()])
    return [found is not None and all(map(is_allowed, found)) for found in named]
