"""`GET /metrics`, for Prometheus."""

from mantlet.pipeline import Pipeline
from mantlet.relay.fronts.http_request import Http


def metrics(http: Http, pipeline: Pipeline) -> None:
    from mantlet.telemetry import prometheus

    http.respond(200, prometheus.render(pipeline.telemetry.meter), prometheus.CONTENT_TYPE)
