"""Answers `/metrics`."""

import asyncio
import contextlib
import hmac

from mantlet.gateway.gateway import Gateway
from mantlet.gateway.http.errors import HttpError
from mantlet.gateway.http.request import HttpRequest
from mantlet.model import Refused
from mantlet.store import StoreError

_STATE_SECONDS = 2


async def answer_metrics(http: HttpRequest, gateway: Gateway, token: str | None) -> None:
    """While the state cannot be read, the numbers that come from it are left out."""
    if token is not None:
        _require(token, http)
    from mantlet.telemetry import prometheus

    engine, waiting, withheld = gateway.engine, None, {}
    with contextlib.suppress(StoreError, TimeoutError):
        async with asyncio.timeout(_STATE_SECONDS):
            waiting = await engine.count_waiting()
            withheld = await engine.servers.count_withheld_tools()
    readings = prometheus.Readings(gateway.connected(), waiting, withheld)
    http.respond(200, prometheus.render(engine.telemetry.meter, readings), prometheus.CONTENT_TYPE)


def _require(token: str, http: HttpRequest) -> None:
    scheme, _, given = http.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not hmac.compare_digest(
        given.strip().encode(), token.encode()
    ):
        refused = Refused("auth.metrics_token", "the metrics need their own bearer token. Send it.")
        raise HttpError.refusing(401, refused, headers={"www-authenticate": "Bearer"})
