"""Spans, metrics and log lines. No span or metric holds what a call said. Start at `meter.py`."""

from typing import TYPE_CHECKING

from mantlet.config.settings import Settings
from mantlet.model import SetupError
from mantlet.telemetry.meter import Ending, Meter

if TYPE_CHECKING:
    from mantlet.telemetry.tracing import Tracing

__all__ = ["Ending", "Telemetry"]


class Telemetry:
    """What one engine reports about its calls."""

    def __init__(self, settings: Settings) -> None:
        self.meter = Meter(settings)
        self.tracing: Tracing | None = None
        if (endpoint := settings.telemetry.otlp_endpoint) is not None:
            try:
                from mantlet.telemetry import tracing
            except ImportError:
                raise SetupError(
                    "[telemetry] otlp_endpoint needs the otel extra. "
                    "Install it with: pip install 'mantlet[otel]'"
                ) from None
            self.tracing = tracing.Tracing(endpoint, settings.telemetry.headers)

    async def close(self) -> None:
        if self.tracing is not None:
            await self.tracing.close()
