"""Holds a caller to its limits. It does no I/O: the engine loads and stores each `Usage`."""

import math

from msgspec import Struct, field

from mantlet.config.settings import Settings
from mantlet.controls.limits import loops, window
from mantlet.controls.limits.loops import Recent
from mantlet.controls.limits.quotas import RATE, TOOL_RATE, Plan, Plans, Quota
from mantlet.controls.limits.window import Window
from mantlet.model import Answer, Refused, Request
from mantlet.system.clock import Jump

Place = tuple[str, str]
"""A caller, and the key of a quota of calls at once."""

_FREE = ("listing", "ping")
_LOOP = (
    "this call keeps giving the same result ({limit} in a minute is the limit), which looks like "
    "a loop. Use the result that you have, do something else, or retry {when}."
)


class Usage(Struct):
    """What one caller has used of late."""

    windows: dict[str, Window] = {}
    """By the key of a quota."""
    recent: Recent = field(default_factory=Recent)

    def move(self, jump: Jump) -> None:
        """Follow a jump of the clock."""
        by, recent = round(jump.restrictions * 1000), self.recent
        for used in (*self.windows.values(), *recent.repeats.values()):
            used[::2] = [at + by for at in used[::2]]
        recent.results = {key: (result, at + by) for key, (result, at) in recent.results.items()}


class LimitsStage:
    """Counts calls, bytes and repeats. Give it each request as it was sent."""

    def __init__(self, settings: Settings) -> None:
        self._plans = Plans(settings)
        self._running: dict[Place, int] = {}
        self.under_way = 0

    def check(self, usage: Usage, request: Request, now: float) -> None:
        """Refuse a call that is over a limit. Nothing is changed."""
        if request.kind not in _FREE:
            self._check(usage, request, self._plans.of(request), int(now * 1000))

    def count(self, usage: Usage, request: Request, refused: Refused | None, now: float) -> None:
        """Count a call. One that was allowed is checked again, as another may have overtaken it."""
        # A call that finds no room takes none, or a caller that kept trying would never get in.
        if request.kind in _FREE or (refused is not None and refused.rule in (RATE, TOOL_RATE)):
            return
        plan, at, windows = self._plans.of(request), int(now * 1000), usage.windows
        if refused is None:
            self._check(usage, request, plan, at)
        for quota in plan.calls:
            used = windows.setdefault(quota.key, [])
            if refused is None or not window.wait(used, quota.limit, at):
                window.add(used, 1, quota.limit, at)
        if len(windows) > len(plan.calls):
            usage.windows = {key: it for key, it in windows.items() if not window.is_over(it, at)}

    def answered(self, usage: Usage, request: Request, answer: Answer, now: float) -> None:
        if request.kind in _FREE:
            return
        # A task's result is charged to the tool that started it.
        plan, at = (
            self._plans.of(request.origin.request if request.origin else request),
            int(now * 1000),
        )
        for quota in plan.bytes:
            window.add(usage.windows.setdefault(quota.key, []), len(answer.data), quota.limit, at)
        loops.note(usage.recent, request, answer, plan.identical, at)

    def enter(self, request: Request) -> list[Place]:
        """Take the call's places in this process, to `leave` afterwards, or raise `Refused`."""
        running, places = self._running, []
        for quota in () if request.kind in _FREE else self._plans.of(request).at_once:
            places.append(place := (request.caller.id, quota.key))
            if running.get(place, 0) >= quota.limit:
                raise quota.refusal("when one of them has ended")
        for place in places:
            running[place] = running.get(place, 0) + 1
        self.under_way += 1
        return places

    def leave(self, places: list[Place]) -> None:
        self.under_way -= 1
        for place in places:
            if left := self._running.pop(place) - 1:
                self._running[place] = left

    def _check(self, usage: Usage, request: Request, plan: Plan, now: int) -> None:
        """Of the limits that are reached, the refusal names the one that lasts longest."""
        longest = loops.wait(usage.recent, request, plan.identical, now)
        reached: Quota | None = None
        for quota in plan.calls + plan.bytes:
            used = usage.windows.get(quota.key)
            if used and (left := window.wait(used, quota.limit, now)) > longest:
                longest, reached = left, quota
        if not longest:
            return
        seconds = math.ceil(longest / 1000)
        when = "in 1 second" if seconds == 1 else f"in {seconds} seconds"
        if reached is not None:
            raise reached.refusal(when)
        message = _LOOP.format(limit=plan.identical, when=when)
        raise Refused("limit.loop", message, "set by identical_calls")
