"""What a sandbox has been given, and so what anything that comes out of it may hold."""

from msgspec import Struct

from mantlet.config.flow import READ_LABELS
from mantlet.dlp.recent import spellings
from mantlet.dlp.tokens import LOOK_ALIKE
from mantlet.model import Admission

_BYTES_PER_VALUE = 100
"""What Python needs for one, beside its text."""


class Provenance(Struct, eq=False):
    """It only grows, and lasts as long as its session or any file that came from there."""

    labels: set[str] = set()
    values: dict[str, str] = {}
    """Each spelling of each value that was restored from a token, with its kind."""
    size: int = 0
    """About how many bytes `values` takes."""
    has_host_files: bool = False
    """Whether it was given a project file, or can read `inputs`."""

    def add(self, call: Admission, *, has_host_files: bool) -> None:
        """Call this before the run, which keeps what it was given even if it is cancelled."""
        self.add_labels(call)
        self.has_host_files |= has_host_files
        for text, (kind, _) in call.decision.restored.items():
            if kind != LOOK_ALIKE:
                spelt = {one: kind for one in spellings(text) if one not in self.values}
                self.values |= spelt
                self.size += sum(len(spelling) + _BYTES_PER_VALUE for spelling in spelt)
                self.labels.add("private")

    def add_labels(self, call: Admission) -> None:
        """Code and files are written by a model that has read what its caller has read."""
        read = call.decision.tool_labels | call.decision.caller_labels | call.progress.labels
        self.labels |= read.intersection(READ_LABELS)

    def pass_to(self, call: Admission) -> None:
        """Have the engine label and check this call's result as coming from here."""
        # The set is shared, so a label that the engine finds in the result stays here too.
        call.progress.labels = self.labels
        call.progress.earlier_values = dict(self.values)
