"""Holds a caller to its limits. It does no I/O: the engine loads and stores each `Usage`."""

import math

from msgspec import Struct, field

from mantlet.config.settings import Settings
from mantlet.controls.limits import loops, window
from mantlet.controls.limits.loops import RecentCalls
from mantlet.controls.limits.quotas import RATE, TOOL_RATE, CallQuotas, Quota, QuotaTable
from mantlet.controls.limits.window import Window
from mantlet.model import Answer, Refused, Request
from mantlet.system.clock import Jump

Seat = tuple[str, str]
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
    recent: RecentCalls = field(default_factory=RecentCalls)

    def move(self, jump: Jump) -> None:
        """Follow a jump of the clock."""
        by, recent = round(jump.restrictions * 1000), self.recent
        for used in (*self.windows.values(), *recent.repeats.values()):
            used[::2] = [at + by for at in used[::2]]
        recent.results = {key: (result, at + by) for key, (result, at) in recent.results.items()}


class LimitsStage:
    """Counts calls, bytes and repeats. Give it each request as it was sent."""

    def __init__(self, settings: Settings) -> None:
        self._quotas = QuotaTable(settings)
        self._running: dict[Seat, int] = {}
        self._passed: tuple[Usage, Request] | None = None  # and nothing was counted since
        self.under_way = 0

    def count_with(self, earlier: "LimitsStage") -> None:
        """After a reload, the calls that are still under way keep their places."""
        self._running = earlier._running

    def check(self, usage: Usage, request: Request, now: float) -> None:
        """Refuse a call that is over a limit. Nothing is changed."""
        if request.kind not in _FREE:
            self._check(usage, request, self._quotas.of(request), int(now * 1000))
            self._passed = usage, request

    def count(self, usage: Usage, request: Request, refused: Refused | None, now: float) -> None:
        """Count a call. One that was allowed is checked again if another may have overtaken it."""
        passed, self._passed = self._passed, None
        # A call that finds no room takes none, or a caller that kept trying would never get in.
        if request.kind in _FREE or (refused is not None and refused.rule in (RATE, TOOL_RATE)):
            return
        quotas, at, windows = self._quotas.of(request), int(now * 1000), usage.windows
        if refused is None and not (passed and passed[0] is usage and passed[1] is request):
            self._check(usage, request, quotas, at)
        for quota in quotas.calls:
            used = windows.setdefault(quota.key, [])
            if refused is None or not window.wait(used, quota.limit, at):
                window.add(used, 1, quota.limit, at)
        if len(windows) > len(quotas.calls):
            usage.windows = {
                key: used for key, used in windows.items() if not window.is_over(used, at)
            }

    def answered(self, usage: Usage, request: Request, answer: Answer, now: float) -> None:
        self._passed = None
        if request.kind in _FREE:
            return
        # A task's result is charged to the tool that started it.
        quotas = self._quotas.of(request.origin.request if request.origin else request)
        at = int(now * 1000)
        for quota in quotas.bytes:
            window.add(usage.windows.setdefault(quota.key, []), len(answer.data), quota.limit, at)
        loops.note(usage.recent, request, answer, quotas.identical, at)

    def enter(self, request: Request) -> list[Seat]:
        """Take the call's places in this process, to `leave` afterwards, or raise `Refused`."""
        running, places = self._running, []
        for quota in () if request.kind in _FREE else self._quotas.of(request).at_once:
            places.append(place := (request.caller.id, quota.key))
            if running.get(place, 0) >= quota.limit:
                raise quota.refusal("when one of them has ended")
        for place in places:
            running[place] = running.get(place, 0) + 1
        self.under_way += 1
        return places

    def shared_quotas(self, request: Request) -> tuple[Quota, ...]:
        """The limits on calls at once for which the call needs a seat in the state too."""
        is_free = request.kind in _FREE or request.is_agent_tool
        return () if is_free else self._quotas.of(request).shared

    def leave(self, places: list[Seat]) -> None:
        self.under_way -= 1
        for place in places:
            if left := self._running.pop(place) - 1:
                self._running[place] = left

    def _check(self, usage: Usage, request: Request, quotas: CallQuotas, now: int) -> None:
        """Of the limits that are reached, the refusal names the one that lasts longest."""
        longest = loops.wait(usage.recent, request, quotas.identical, now)
        reached: Quota | None = None
        for quota in quotas.calls + quotas.bytes:
            used = usage.windows.get(quota.key)
            if used and (left := window.wait(used, quota.limit, now)) > longest:
                longest, reached = left, quota
        if not longest:
            return
        seconds = math.ceil(longest / 1000)
        when = "in 1 second" if seconds == 1 else f"in {seconds} seconds"
        if reached is not None:
            raise reached.refusal(when)
        message = _LOOP.format(limit=quotas.identical, when=when)
        raise Refused("limit.loop", message, "set by identical_calls")
