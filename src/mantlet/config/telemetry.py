"""The `[telemetry]` table."""

from mantlet.config.section import Section


class TelemetrySettings(Section, frozen=True, kw_only=True):
    headers: dict[str, str] = {}


def resolve(telemetry: TelemetrySettings) -> TelemetrySettings:
    return telemetry
