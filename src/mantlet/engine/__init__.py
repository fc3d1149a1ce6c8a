"""The checks on every call and result, in order. Start reading at `pipeline.py`."""

from mantlet.engine.engine import Pipeline
from mantlet.engine.passage import Person, checked
from mantlet.engine.setup import opened

__all__ = ["Person", "Pipeline", "checked", "opened"]
