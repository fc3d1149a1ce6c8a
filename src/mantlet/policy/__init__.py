"""Who may do what, in Cedar. Importing this loads the Cedar engine, so do it on demand."""

from mantlet.policy.engine import Policy, Verdict
from mantlet.policy.methods import subject_of

__all__ = ["Policy", "Verdict", "subject_of"]
