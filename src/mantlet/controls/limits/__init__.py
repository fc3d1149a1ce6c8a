"""How much one caller may do."""

from mantlet.controls.limits.stage import LimitsStage, Usage

__all__ = ["LimitsStage", "Usage"]
