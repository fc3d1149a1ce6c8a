"""Who may do what, in Cedar. Importing this loads the Cedar engine, so do it on demand."""

from mantlet.controls.policy.methods import subject_of
from mantlet.controls.policy.policy import Policy, Verdict

__all__ = ["Policy", "Verdict", "subject_of"]
