"""Turns signals into alerts, holds and suspensions."""

import logging
from collections import deque
from collections.abc import Iterable, Sequence

from mantlet.config.anomalies import Response
from mantlet.config.settings import Settings
from mantlet.controls.anomalies import signals
from mantlet.controls.anomalies.baseline import Baseline, Signal
from mantlet.model import Answer, Decision, Finding, Held, Json, Refused
from mantlet.system.text import printable

log = logging.getLogger("mantlet")

SIGNALS = ("refusals", "enumeration", "volume", "new_tool", "sandbox")

_ALWAYS_SERVED = ("listing", "task_cancel")
"""A client that cannot connect cannot show why, and would not notice being restored."""
_NONE: frozenset[str] = frozenset()
_NEW_TOOL = "anomaly.new_tool"
_NO_EVIDENCE = (
    "anomaly.",
    "policy.audit_unavailable",
    "policy.check_failed",
    "policy.state_unavailable",
)
"""Refusals that are our own doing."""
_SUSPENDED = (
    "this caller is suspended. Stop, and ask the user to review it with `mantlet callers list`; "
    "`mantlet callers restore` ends the suspension."
)


class AnomaliesStage:
    """It does no I/O: the engine loads and stores each `Baseline`."""

    def __init__(self, settings: Settings) -> None:
        own = settings.anomalies
        self._responses: dict[str, Response] = {name: getattr(own, name) for name in SIGNALS}
        self._seconds = own.signal_seconds
        self._baseline_calls = own.baseline_calls
        self._logged: deque[tuple[str, int, str]] = deque(maxlen=256)

    def signals(self, baseline: Baseline, now: float) -> frozenset[str]:
        """The anomalies that the caller has shown of late."""
        if not baseline.signals:
            return _NONE
        live = (name for name, signal in baseline.signals.items() if signal.until > now)
        return frozenset(name for name in live if self._responses.get(name) != "off")

    def check(self, baseline: Baseline, call: Decision) -> Sequence[Held]:
        """Refuse a suspended caller, and hold a call whose caller's signals demand it."""
        _check_not_suspended(baseline, call)
        if not call.signals or call.request.kind in _ALWAYS_SERVED or call.request.origin:
            return ()  # a task was judged when it was started
        return [
            Held(f"anomaly.{name}", f"this caller has acted unusually: {signal.why}")
            for name, signal in baseline.signals.items()
            if name in call.signals and self._responses.get(name) == "hold"
        ]

    def check_first_use(self, baseline: Baseline, call: Decision) -> None:
        """If this signal is escalated, the first use is stopped: afterwards would be too late."""
        response = self._responses["new_tool"]
        if response in ("off", "alert") or call.mode == "report":
            return
        if baseline.calls < self._baseline_calls or not (why := signals.new_tool(baseline, call)):
            return
        if response == "suspend":
            raise Refused(_NEW_TOOL, f"{why} So {_SUSPENDED}")
        if not call.holds:  # a held call passes only with an approval
            raise Refused(_NEW_TOOL, f"{why} Repeat the call to ask for a person's approval.")

    def decided(
        self, baseline: Baseline, call: Decision, refused: Refused | None, now: float
    ) -> list[Json]:
        """Return the alerts to audit. An allowed call may be refused here, and then comes again."""
        if call.request.kind == "listing" or isinstance(refused, Held):
            return []
        self._age(baseline, now)
        if refused is None:
            _check_not_suspended(baseline, call)  # another call may have overtaken it
            self.check_first_use(baseline, call)
            signals.refusals(baseline, refused=False)
            why = self._first_use(baseline, call)
            baseline.calls += 1
            return self._show(baseline, call, now, new_tool=why) if why else []
        if refused.rule == _NEW_TOOL:
            signals.remember(baseline.stopped_tools, signals.tool_key(call))
            return self._show(baseline, call, now, new_tool=signals.new_tool(baseline, call))
        if refused.rule.startswith(_NO_EVIDENCE):
            return []
        run = signals.refusals(baseline, refused=True)
        # A limit refuses whatever the id is, so it says nothing about the id.
        is_limit = refused.rule.startswith("limit.")
        walk = None if is_limit else signals.enumeration(baseline, call, failed=True)
        return self._show(baseline, call, now, refusals=run, enumeration=walk)

    def answered(
        self,
        baseline: Baseline,
        call: Decision,
        answer: Answer,
        findings: list[Finding],
        now: float,
    ) -> list[Json]:
        """Return the alerts to audit. `findings` are those made while the call ran."""
        walk = signals.enumeration(baseline, call, failed=answer.status == "error")
        learning = baseline.calls <= self._baseline_calls
        flood = signals.volume(baseline, len(answer.data), learning=learning)
        run = signals.sandbox(call, findings) if findings else None
        if walk or flood or run:
            return self._show(baseline, call, now, enumeration=walk, volume=flood, sandbox=run)
        return []

    def _age(self, baseline: Baseline, now: float) -> None:
        if now - baseline.at > self._seconds + 1:  # `at` is rounded down
            baseline.forget_evidence()
        baseline.at = int(now)
        if baseline.signals:
            baseline.signals = {
                k: signal for k, signal in baseline.signals.items() if signal.until > now
            }

    def _first_use(self, baseline: Baseline, call: Decision) -> str | None:
        if (why := signals.new_tool(baseline, call)) is None:
            return None
        signals.remember(baseline.tools, signals.tool_key(call))
        is_alert = self._response("new_tool", call) == "alert"
        return why if is_alert and baseline.calls >= self._baseline_calls else None

    def _response(self, name: str, call: Decision) -> Response:
        response = self._responses[name]
        return "alert" if response != "off" and call.mode == "report" else response

    def _show(
        self, baseline: Baseline, call: Decision, now: float, **shown: str | None
    ) -> list[Json]:
        """Start or prolong an episode of each signal that has a reason. A start is an alert."""
        alerts: list[Json] = []
        for name, why in shown.items():
            response = self._response(name, call)
            if why is None or response == "off":
                continue
            last = baseline.signals.get(name)
            # Each new tool is an episode of its own.
            starts = last is None or last.until <= now or name == "new_tool"
            baseline.signals[name] = Signal(now + self._seconds, why)
            if response == "suspend" and not baseline.suspended:
                baseline.suspended, starts = f"anomaly.{name}: {why}", True
            if starts:
                baseline.episodes += 1
                alerts.append({"rule": f"anomaly.{name}", "message": why, "action": response})
                self._log(
                    call, name, f"{call.request.caller.id} (anomaly.{name}, {response}): {why}"
                )
        return alerts

    def _log(self, call: Decision, name: str, text: str) -> None:
        key = call.request.id, call.request.started_ns, name
        if key not in self._logged:  # a transaction may run more than once
            self._logged.append(key)
            log.warning("unusual behaviour by %s", printable(text))


def _check_not_suspended(baseline: Baseline, call: Decision) -> None:
    if baseline.suspended and call.request.kind not in _ALWAYS_SERVED:
        raise Refused("anomaly.suspended", _SUSPENDED, baseline.suspended)


def restore(baseline: Baseline) -> None:
    """End a suspension and all signals. Their evidence goes too, or one call would renew them."""
    for key in baseline.stopped_tools:
        signals.remember(baseline.tools, key)
    baseline.suspended, baseline.signals, baseline.stopped_tools = "", {}, []
    baseline.forget_evidence()


def supposed(names: Iterable[str], settings: Settings, now: float) -> Baseline:
    """The baseline of a caller that has just shown these signals."""
    baseline = Baseline(signals={name: Signal(now + 1, "as was supposed.") for name in names})
    for name in baseline.signals:
        if name in SIGNALS and getattr(settings.anomalies, name) == "suspend":
            baseline.suspended = f"anomaly.{name}"
    return baseline
