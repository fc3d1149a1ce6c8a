"""The signals. Each takes note of a call, and says why if the call shows it."""

from mantlet.controls.anomalies.baseline import Baseline, Walk
from mantlet.controls.anomalies.ids import MARKS, checksum, mark_of
from mantlet.model import Decision, Finding

RECENT = 20
"""How many calls, ids or answers are looked at together."""
REFUSALS = 10
FAILED_IDS = 12
IDS_IN_SEQUENCE = 15
VOLUME_TIMES = 10
VOLUME_FLOOR = 1_000_000
"""Fewer bytes than this are never unusual, whatever the norm."""

_WINDOW = (1 << RECENT) - 1
_NEAR = 5
"""Ids this close are neighbours: a walk has gaps, and parallel calls end out of order."""
_WALKS = 4
_TOOLS = 64
_BATCHES_IN_NORM = 10


def refusals(baseline: Baseline, *, refused: bool) -> str | None:
    baseline.refusals = (baseline.refusals << 1 | refused) & _WINDOW
    if refused and (count := baseline.refusals.bit_count()) >= REFUSALS:
        return f"{count} calls were refused, among the last {RECENT} or fewer."
    return None


def enumeration(baseline: Baseline, call: Decision, *, failed: bool) -> str | None:
    walk = baseline.walks.get(tool_key(call)) if baseline.walks else None
    mark = mark_of(call, any_name=failed or walk is not None)
    if mark is None:
        return None
    key = tool_key(call)
    if walk is None:
        walk = Walk(mark)
    elif mark == walk.mark or mark in walk.failed:
        return None
    else:
        _step(walk, mark)
        del baseline.walks[key]
    baseline.walks[key] = walk
    if len(baseline.walks) > _WALKS:
        del baseline.walks[next(iter(baseline.walks))]

    walk.failures = (walk.failures << 1 | failed) & _WINDOW
    count = walk.failures.bit_count()
    if failed:
        walk.failed.append(mark)
    del walk.failed[: len(walk.failed) - count]
    if failed and count >= FAILED_IDS:
        return (
            f"{_tool(call)} was refused or failed for {count} different ids, among its last "
            f"{RECENT} or fewer."
        )
    if walk.mark == mark and walk.steps + 1 >= IDS_IN_SEQUENCE:
        return f"{_tool(call)} was called with {walk.steps + 1} ids in sequence."
    return None


def _step(walk: Walk, mark: int) -> None:
    stride = (mark - walk.mark + MARKS // 2) % MARKS - MARKS // 2
    near = abs(stride) <= _NEAR and abs(walk.stride) <= _NEAR
    if stride == walk.stride or (near and stride * walk.stride > 0):
        walk.steps += 1
    elif near and walk.steps > 1:
        return  # a straggler neither lengthens the sequence nor ends it
    elif near and 0 < abs(walk.stride) < abs(stride):
        walk.steps = 2  # the first two came out of order
    else:
        walk.steps = 1
    walk.mark, walk.stride = mark, stride


def volume(baseline: Baseline, size: int, *, learning: bool) -> str | None:
    baseline.batch_answers += 1
    baseline.batch_bytes += size
    answers, total, norm = baseline.batch_answers, baseline.batch_bytes, baseline.batch_norm
    unusual = total > max(VOLUME_FLOOR, VOLUME_TIMES * norm) and baseline.batches and not learning
    if answers >= RECENT or unusual:  # a new batch, so that small answers do not show it again
        baseline.batches = min(baseline.batches + 1, _BATCHES_IN_NORM)
        # One flood must not become the norm that excuses the next.
        counted = min(total, max(2 * norm, VOLUME_FLOOR // VOLUME_TIMES)) if unusual else total
        baseline.batch_norm += (counted - norm) // baseline.batches
        baseline.batch_answers = baseline.batch_bytes = 0
    if unusual:
        return (
            f"{total:,} bytes came back in {answers} answer{'s' * (answers > 1)}; this caller's "
            f"norm is {norm:,} bytes in {RECENT}."
        )
    return None


def new_tool(baseline: Baseline, call: Decision) -> str | None:
    """Takes no note, because the use may yet be stopped: see `remember`."""
    if call.request.kind != "tool" or not (call.tool_labels or call.resources):
        return None
    if "outward" in call.tool_labels:
        risk = "sends data out"
    elif actions := {resource.action for resource in call.resources} & {"run", "write"}:
        risk = "runs programs" if "run" in actions else "writes"
    else:
        return None
    if tool_key(call) in baseline.tools:
        return None
    return f"{_tool(call)}, which {risk}, is new to this caller after {baseline.calls} calls."


def sandbox(call: Decision, findings: list[Finding]) -> str | None:
    found = [finding.message for finding in findings if finding.rule.startswith("sandbox.")]
    return f"in the sandbox of {_tool(call)}, {' Also, '.join(found[:3])}" if found else None


def remember(tools: list[int], key: int) -> None:
    if key not in tools:
        tools.append(key)
        del tools[:-_TOOLS]


def tool_key(call: Decision) -> int:
    return checksum(_tool(call))


def _tool(call: Decision) -> str:
    # Only a name that the server lists: a URI or a made-up name is the caller's own text.
    request = call.request
    name = request.method if request.definition is None else request.name
    return f"{request.server}/{name[:128]}"
