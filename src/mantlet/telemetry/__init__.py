"""Spans, metrics and log lines. None of the spans and metrics holds what a call said."""

from mantlet.telemetry.meter import Ending
from mantlet.telemetry.telemetry import Telemetry

__all__ = ["Ending", "Telemetry"]
