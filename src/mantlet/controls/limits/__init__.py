"""How much one caller may do."""

from mantlet.controls.limits.stage import Limiter, Usage

__all__ = ["Limiter", "Usage"]
