"""The meter's numbers in Prometheus's text format. Imported at the first scrape."""

from collections.abc import Iterator
from itertools import accumulate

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


def render(meter: Meter) -> bytes:
    registry = CollectorRegistry()
    registry.register(_Calls(meter))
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

        in_flight = GaugeMetricFamily(
            "mantlet_calls_in_flight", "Calls that have not ended yet.", labels=("server",)
        )
        for server, count in self._meter.in_flight.items():
            in_flight.add_metric((server,), count)
        yield in_flight
