"""Takes the records that the caller may not read out of a list or search result."""

import contextlib
from typing import Any

from msgspec.structs import replace

from mantlet.guards.record import record
from mantlet.model import Call, Finding, Json, Refused, Resource
from mantlet.pipeline.judge import Judge
from mantlet.pipeline.results import tool_result, with_tool_result


async def filter_records(judge: Judge, call: Call, message: Json, *, final: bool) -> Json:
    tool = call.origin or call
    settings = judge.servers[tool.server].filter_of(tool.name)
    policy = judge.policy
    if settings is None or policy is None or tool.method != "tools/call":
        return message
    if (result := tool_result(call, message, final=final)) is None:
        return message
    from mantlet.records.filtering import filtered

    def named(record_id: Any) -> Resource | None:
        with contextlib.suppress(Refused):
            return record(settings.type, record_id, "read")
        return None

    async def allowed(ids: list[Any]) -> list[bool]:
        resources, probe = [named(it) for it in ids], replace(call, attributes={})
        await judge.look_up(probe, [it for it in resources if it])
        verdicts = (
            it
            and policy.verdict(
                call.caller,
                it,
                attributes=probe.attributes[it.name],
                labels=call.labels,
                signals=call.signals,
            )
            for it in resources
        )
        return [bool(verdict and verdict.outcome == "allow") for verdict in verdicts]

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
