"""How much one caller may do."""

from mantlet.limits.limiter import Limiter, Usage

__all__ = ["Limiter", "Usage"]
