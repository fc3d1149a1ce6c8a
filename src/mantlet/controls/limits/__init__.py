"""How much one caller may do. Start at `stage.py`."""

from mantlet.controls.limits.stage import LimitsStage, Usage

__all__ = ["LimitsStage", "Usage"]
