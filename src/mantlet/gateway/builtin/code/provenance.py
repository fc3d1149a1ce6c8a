"""What a sandbox has been given, and so what anything that comes out of it may hold."""

from msgspec import Struct

from mantlet.config.flow import READ_LABELS
from mantlet.dlp.recent import spellings
from mantlet.dlp.tokens import LOOK_ALIKE
from mantlet.model import Admission


class Provenance(Struct):
    """It only grows, and lasts as long as its session or any file that came from there."""

    labels: set[str] = set()
    values: dict[str, str] = {}
    """Each spelling of each value that was restored from a token, with its kind."""
    has_host_files: bool = False
    """Whether it was given a project file, or can read `inputs`."""

    def add(self, call: Admission, *, has_host_files: bool) -> None:
        """Call this before the run, which keeps what it was given even if it is cancelled."""
        decision = call.decision
        # Code and files are written by a model that has read what its caller has read.
        read = decision.tool_labels | decision.caller_labels | call.progress.labels
        self.labels |= read.intersection(READ_LABELS)
        self.has_host_files |= has_host_files
        for text, (kind, _) in decision.restored.items():
            if kind != LOOK_ALIKE:
                self.values |= dict.fromkeys(spellings(text), kind)
                self.labels.add("private")

    def pass_to(self, call: Admission) -> None:
        """Have the engine label and check this call's result as coming from here."""
        # The set is shared, so a label that the engine finds in the result stays here too.
        call.progress.labels = self.labels
        call.progress.earlier_values = dict(self.values)
