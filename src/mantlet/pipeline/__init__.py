"""The checks on every call and result, in order. Start reading at `pipeline.py`."""

from mantlet.pipeline.opening import opened
from mantlet.pipeline.passage import Person, checked
from mantlet.pipeline.pipeline import Pipeline

__all__ = ["Person", "Pipeline", "checked", "opened"]
