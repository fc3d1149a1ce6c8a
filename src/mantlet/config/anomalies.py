"""The `[anomalies]` table."""

from typing import Literal

from mantlet.config.section import Count, Seconds, Section

Response = Literal["off", "alert", "hold", "suspend"]


class AnomalySettings(Section, frozen=True, kw_only=True):
    """What follows from each sign of unusual use."""

    refusals: Response = "alert"
    """What to do when 10 of a caller's last 20 calls were refused."""
    enumeration: Response = "alert"
    """What to do when a caller tries many ids that fail, or many ids in sequence."""
    volume: Response = "alert"
    """What to do when a caller reads far more than it usually does."""
    new_tool: Response = "alert"
    """What to do when a caller first uses a tool that sends, writes or runs something."""
    sandbox: Response = "alert"
    """What to do when a run of the `code` server makes a denied system call, nears a limit or uses
    far more than usual."""

    signal_seconds: Seconds = 900
    """How many seconds a signal lasts after the last call that showed it."""
    baseline_calls: Count = 50
    """How many allowed calls Mantlet needs to learn what is usual for a caller. Until then,
    `volume` and `new_tool` raise no signal."""
