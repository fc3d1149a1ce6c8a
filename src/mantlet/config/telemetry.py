"""The `[telemetry]` table."""

import re
from typing import Literal

from msgspec.structs import replace

from mantlet.config.errors import ConfigError
from mantlet.config.section import Section

_ENDPOINT = r"https?://([\w.-]+|\[[0-9a-fA-F:.]+\])(:\d{1,5})?(/[^\s?#]*)?"


class TelemetrySettings(Section, frozen=True, kw_only=True):
    """Where traces and metrics go, and the format of the log."""

    otlp_endpoint: str | None = None
    """The base URL of an OpenTelemetry collector, such as `"https://HOST:4318"`. Without one,
    nothing is traced and nothing is sent."""
    headers: dict[str, str] = {}
    """The HTTP headers to send with every request to the collector."""
    log_format: Literal["text", "json"] = "text"
    """The format of the log that Mantlet writes to stderr."""


def resolve(telemetry: TelemetrySettings) -> TelemetrySettings:
    for name, value in telemetry.headers.items():
        if not re.fullmatch(r"[\w-]+", name, re.ASCII) or not re.fullmatch(r"[!-~][ -~]*", value):
            raise ConfigError(
                ("telemetry", "headers", name),
                "this is not an HTTP header. Write its name and value in printable ASCII.",
            )
    if (endpoint := telemetry.otlp_endpoint) is None:
        return telemetry
    endpoint = endpoint.rstrip("/")
    if not re.fullmatch(_ENDPOINT, endpoint) or endpoint.endswith(("/v1/traces", "/v1/metrics")):
        raise ConfigError(
            ("telemetry", "otlp_endpoint"),
            "this is not a collector's base URL. Write it as https://HOST:4318, without "
            "/v1/traces, and put credentials in `headers`.",
        )
    return replace(telemetry, otlp_endpoint=endpoint)
