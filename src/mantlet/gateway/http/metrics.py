"""`GET /metrics`, for Prometheus."""

from mantlet.engine import Pipeline
from mantlet.gateway.http.request import Http


def metrics(http: Http, pipeline: Pipeline) -> None:
    from mantlet.telemetry import prometheus

    http.respond(200, prometheus.render(pipeline.telemetry.meter), prometheus.CONTENT_TYPE)
