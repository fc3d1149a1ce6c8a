"""`GET /metrics`, for Prometheus."""

from mantlet.engine import Engine
from mantlet.gateway.http.request import Http


def metrics(http: Http, engine: Engine) -> None:
    from mantlet.telemetry import prometheus

    http.respond(200, prometheus.render(engine.telemetry.meter), prometheus.CONTENT_TYPE)
