"""Turns signals into alerts, holds and suspensions."""

import logging
from collections import deque

from mantlet.config.anomalies import Response
from mantlet.config.settings import Settings
from mantlet.controls.anomalies import signals
from mantlet.controls.anomalies.baseline import Baseline, Signal
from mantlet.model import Answer, Call, Finding, Held, Json, Refused
from mantlet.protocol.revisions import ROUTINE
from mantlet.system.text import printable

log = logging.getLogger("mantlet")

SIGNALS = ("refusals", "enumeration", "volume", "new_tool", "sandbox")

_ALWAYS_SERVED = ROUTINE | {"tasks/cancel"}
"""A client that cannot connect cannot show why, and would not notice being restored."""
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


class Anomalies:
    def __init__(self, settings: Settings) -> None:
        own = settings.anomalies
        self._responses: dict[str, Response] = {name: getattr(own, name) for name in SIGNALS}
        self._seconds = own.signal_seconds
        self._baseline_calls = own.baseline_calls
        self._reporting = {
            name for name, it in settings.servers.items() if (it.mode or settings.mode) == "report"
        }
        self._logged: deque[tuple[str, int, str]] = deque(maxlen=256)

    def check(self, baseline: Baseline, call: Call, now: float) -> None:
        """Tell the call of its caller's signals, and hold or refuse it as they demand."""
        if not (baseline.signals or baseline.suspended):
            call.signals = frozenset()
            return
        active = {
            name: signal
            for name, signal in baseline.signals.items()
            if signal.until > now and self._responses.get(name, "off") != "off"
        }
        call.signals = frozenset(active)
        _check_not_suspended(baseline, call)
        if call.method in _ALWAYS_SERVED or call.origin is not None:
            return  # a task was judged when it was started
        for name, signal in active.items():
            if self._responses[name] == "hold":
                found = Finding(f"anomaly.{name}", f"this caller has acted unusually: {signal.why}")
                (call.findings if call.server in self._reporting else call.holds).append(found)

    def decided(
        self, baseline: Baseline, call: Call, refused: Refused | None, now: float
    ) -> list[Json]:
        """Return the alerts to audit. An allowed call may be refused here, and then comes again."""
        if call.method in ROUTINE or isinstance(refused, Held):
            return []
        self._age(baseline, now)
        if refused is None:
            _check_not_suspended(baseline, call)  # it may have been since `check`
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

    def answered(self, baseline: Baseline, call: Call, answer: Answer, now: float) -> list[Json]:
        """Return the alerts to audit."""
        walk = signals.enumeration(baseline, call, failed=answer.is_error)
        learning = baseline.calls <= self._baseline_calls
        flood = signals.volume(baseline, len(answer.data), learning=learning)
        run = signals.sandbox(call) if call.findings else None
        if walk or flood or run:
            return self._show(baseline, call, now, enumeration=walk, volume=flood, sandbox=run)
        return []

    def _age(self, baseline: Baseline, now: float) -> None:
        if now - baseline.at > self._seconds + 1:  # `at` is rounded down
            baseline.forget_evidence()
        baseline.at = int(now)
        if baseline.signals:
            baseline.signals = {k: it for k, it in baseline.signals.items() if it.until > now}

    def _first_use(self, baseline: Baseline, call: Call) -> str | None:
        """If this signal is escalated, the first use is stopped: afterwards would be too late."""
        why = signals.new_tool(baseline, call)
        if why is None:
            return None
        learning = baseline.calls < self._baseline_calls
        response = "off" if learning else self._response("new_tool", call)
        if response == "suspend":
            raise Refused(_NEW_TOOL, f"{why} So {_SUSPENDED}")
        if response == "hold" and not call.approval:
            raise Refused(_NEW_TOOL, f"{why} Repeat the call to ask for a person's approval.")
        signals.remember(baseline.tools, signals.tool_key(call))
        return why if response == "alert" else None

    def _response(self, name: str, call: Call) -> Response:
        response = self._responses[name]
        return "alert" if response != "off" and call.server in self._reporting else response

    def _show(self, baseline: Baseline, call: Call, now: float, **shown: str | None) -> list[Json]:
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
                self._log(call, name, f"{call.caller.id} (anomaly.{name}, {response}): {why}")
        return alerts

    def _log(self, call: Call, name: str, text: str) -> None:
        key = call.id, call.started_ns, name
        if key not in self._logged:  # a transaction may run more than once
            self._logged.append(key)
            log.warning("unusual behaviour by %s", printable(text))


def _check_not_suspended(baseline: Baseline, call: Call) -> None:
    if baseline.suspended and call.method not in _ALWAYS_SERVED:
        raise Refused("anomaly.suspended", _SUSPENDED, baseline.suspended)


def restore(baseline: Baseline) -> None:
    """End a suspension and all signals. Their evidence goes too, or one call would renew them."""
    for key in baseline.stopped_tools:
        signals.remember(baseline.tools, key)
    baseline.suspended, baseline.signals, baseline.stopped_tools = "", {}, []
    baseline.forget_evidence()
