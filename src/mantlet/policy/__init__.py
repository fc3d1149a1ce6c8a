"""Who may do what, in Cedar. Importing this loads the Cedar engine, so do it on demand."""

from mantlet.policy.engine import Policy

__all__ = ["Policy"]
