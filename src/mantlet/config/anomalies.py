"""The `[anomalies]` table."""

from typing import Literal

from mantlet.config.section import Count, Seconds, Section

Response = Literal["off", "alert", "hold", "suspend"]


class AnomalySettings(Section, frozen=True, kw_only=True):
    # What follows from each signal, by its short name.
    refusals: Response = "alert"
    enumeration: Response = "alert"
    volume: Response = "alert"
    new_tool: Response = "alert"
    sandbox: Response = "alert"

    signal_seconds: Seconds = 900
    """How long a signal lasts after the last call that showed it."""
    baseline_calls: Count = 50
    """How many allowed calls make a baseline. Until then no volume or tool is unusual."""
