"""OpenTelemetry spans and metrics, by the MCP conventions. Imported only if there is a collector.

The providers are our own, so that a program that uses the middleware keeps its global ones.
"""

import asyncio
import threading
import time
import uuid
from collections.abc import Awaitable, Callable, Mapping

from msgspec.structs import replace
from opentelemetry.context import Context, attach, detach
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.metrics import Histogram
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import SpanKind, StatusCode, Tracer, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from mantlet import __version__
from mantlet.model import Admission, Json, Request, object_at
from mantlet.telemetry.logs import trace_fields
from mantlet.telemetry.meter import BUCKETS, OTHER, CallLabels, Ending

_EXPORT_SECONDS = 5
_CLOSE_SECONDS = 2
_NAME_ATTRIBUTE = {"tool": "gen_ai.tool.name", "prompt": "gen_ai.prompt.name"}
_Forward = Callable[[Admission], Awaitable[Json]]
_W3C = TraceContextTextMapPropagator()


class Tracing:
    """Exports spans and durations to an OTLP collector."""

    def __init__(self, endpoint: str, headers: Mapping[str, str]) -> None:
        ours = {
            "service.name": "mantlet",
            "service.version": __version__,
            "service.instance.id": str(uuid.uuid4()),
        }
        resource = Resource.create({**ours, **OTELResourceDetector().detect().attributes})
        spans = OTLPSpanExporter(
            f"{endpoint}/v1/traces", headers=dict(headers), timeout=_EXPORT_SECONDS
        )
        metrics = OTLPMetricExporter(
            f"{endpoint}/v1/metrics", headers=dict(headers), timeout=_EXPORT_SECONDS
        )
        self._traces = TracerProvider(resource=resource, shutdown_on_exit=False)
        self._traces.add_span_processor(BatchSpanProcessor(spans))
        self._metrics = MeterProvider(
            [PeriodicExportingMetricReader(metrics)], resource, shutdown_on_exit=False
        )
        self._tracer = self._traces.get_tracer("mantlet", __version__)
        self._duration = self._metrics.get_meter("mantlet", __version__).create_histogram(
            "mcp.server.operation.duration",
            "s",
            "From a call's arrival to its answer.",
            explicit_bucket_boundaries_advisory=BUCKETS,
        )

    def begin(self, request: Request, target: CallLabels) -> "Traced":
        return Traced(self._tracer, self._duration, request, target)

    async def close(self) -> None:
        """Send what is left. A collector that is down must not keep us from stopping."""
        threads = [
            threading.Thread(target=provider.shutdown, daemon=True)
            for provider in (self._traces, self._metrics)
        ]
        for thread in threads:
            thread.start()
        deadline = time.monotonic() + _CLOSE_SECONDS
        while any(one.is_alive() for one in threads) and time.monotonic() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(0.01)


class Traced:
    """One call's span, current until `end`. No exception is recorded: it may quote an argument."""

    def __init__(
        self, tracer: Tracer, duration: Histogram, request: Request, target: CallLabels
    ) -> None:
        self._duration, self._request, self._about = duration, request, _about(target, request.kind)
        _, method, name = target
        # `tracestate` and `baggage` are the client's free text, so they stay out of our spans.
        parent = object_at(request.params, "_meta").get("traceparent")
        self._span = tracer.start_span(
            method if name in ("", OTHER) else f"{method} {name}",
            _W3C.extract({"traceparent": parent} if type(parent) is str else {}, Context()),
            SpanKind.SERVER,
            {**self._about, "mantlet.decision.id": request.id},
            start_time=time.time_ns() - (time.monotonic_ns() - request.started_ns),
        )
        ids = self._span.get_span_context()
        self._fields = {"trace_id": f"{ids.trace_id:032x}", "span_id": f"{ids.span_id:016x}"}
        self._outer_fields = trace_fields.set(self._fields)
        self._outer_context = attach(set_span_in_context(self._span))

    def around(self, forward: _Forward) -> _Forward:
        """`forward`, with this span as the parent of the server's."""

        async def traced(call: Admission) -> Json:
            judged = call.request.params
            meta = dict(object_at(judged, "_meta"))
            _W3C.inject(meta, set_span_in_context(self._span))
            request = replace(call.request, params={**judged, "_meta": meta})
            return await forward(replace(call, request=request))

        return traced

    def end(self, ending: Ending, code: object) -> None:
        """`code` is that of the JSON-RPC error, if the call ended in one."""
        attributes = {"mantlet.decision.outcome": str(ending.outcome)}
        if ending.rule:
            attributes["mantlet.decision.rule"] = ending.rule
        if ending.error:
            attributes["error.type"] = ending.error
            self._span.set_status(StatusCode.ERROR)
        # JSON-RPC's own range only: any other code is a number of the server's choosing.
        if type(code) is int and -32768 <= code <= -32000:
            attributes["error.type"] = attributes["rpc.response.status_code"] = str(code)
        seconds = (time.monotonic_ns() - self._request.started_ns) / 1e9
        self._duration.record(seconds, self._about | attributes)
        self._span.set_attributes(attributes)
        self._span.end()
        self._fields.clear()
        detach(self._outer_context)
        trace_fields.reset(self._outer_fields)


def _about(target: CallLabels, kind: str) -> dict[str, str]:
    server, method, name = target
    attributes = {"mcp.method.name": method, "mantlet.server": server}
    if name:
        attributes[_NAME_ATTRIBUTE[kind]] = name
    if kind == "tool":
        attributes["gen_ai.operation.name"] = "execute_tool"
    return attributes
