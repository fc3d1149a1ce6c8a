"""The meter's numbers in Prometheus's text format. Imported at the first scrape."""

from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import NamedTuple

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from mantlet.telemetry.meter import BUCKETS, Meter, Series

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_BOUNDS = (*(str(float(bound)) for bound in BUCKETS), "+Inf")


class Readings(NamedTuple):
    """What is looked up for a scrape, and not counted as it happens."""

    connected: Mapping[str, bool] = {}
    """For each server that has been tried, whether there is a connection to it."""
    waiting_approvals: int | None = None
    withheld_tools: Mapping[str, int] = {}


def render(meter: Meter, readings: Readings | None = None) -> bytes:
    registry = CollectorRegistry()
    registry.register(_Calls(meter))
    registry.register(_Health(meter, readings or Readings()))
    ProcessCollector(registry=registry)
    return generate_latest(registry)


class _Calls(Collector):
    def __init__(self, meter: Meter) -> None:
        self._meter = meter

    def collect(self) -> Iterator[Metric]:
        calls = CounterMetricFamily(
            "mantlet_calls",
            "Calls that have ended.",
            labels=("server", "method", "tool", "outcome", "rule", "error"),
        )
        # Histograms leave out the tool and the rule, since each costs twenty lines.
        merged: dict[tuple[str, str, str], Series] = {}
        for (target, ending), series in self._meter.series.items():
            calls.add_metric((*target, *ending), sum(series.counts))
            total = merged.setdefault((*target[:2], ending.outcome), Series())
            total.counts = [a + b for a, b in zip(total.counts, series.counts, strict=True)]
            total.seconds += series.seconds
        yield calls

        durations = HistogramMetricFamily(
            "mantlet_call_duration_seconds",
            "From a call's arrival to its answer, with the server's time.",
            labels=("server", "method", "outcome"),
        )
        for labels, total in merged.items():
            buckets = list(zip(_BOUNDS, accumulate(total.counts), strict=True))
            durations.add_metric(labels, buckets, total.seconds)
        yield durations

        yield _by_server("calls_in_flight", "Calls that have not ended yet.", self._meter.in_flight)


class _Health(Collector):
    def __init__(self, meter: Meter, readings: Readings) -> None:
        self._meter, self._readings = meter, readings

    def collect(self) -> Iterator[Metric]:
        meter, (connected, waiting, withheld) = self._meter, self._readings
        sign_ins = CounterMetricFamily(
            "mantlet_failed_sign_ins", "Requests without a valid credential.", labels=("rule",)
        )
        others = CounterMetricFamily(
            "mantlet_refused_requests", "Other requests that never became calls.", labels=("rule",)
        )
        for rule, count in meter.refused_requests.items():
            (sign_ins if rule.startswith("auth.") else others).add_metric((rule,), count)
        yield from (sign_ins, others)

        up = {name: is_up and name not in meter.failing for name, is_up in connected.items()}
        yield _by_server("upstream_up", "1 if connected, and the latest call was answered.", up)
        yield _by_server("withheld_tools", "Tools that wait for a person's review.", withheld)
        if waiting is not None:
            yield GaugeMetricFamily("mantlet_waiting_approvals", "Held calls that wait.", waiting)


def _by_server(name: str, meaning: str, values: Mapping[str, int]) -> Metric:
    gauge = GaugeMetricFamily(f"mantlet_{name}", meaning, labels=("server",))
    for server, value in values.items():
        gauge.add_metric((server,), value)
    return gauge
