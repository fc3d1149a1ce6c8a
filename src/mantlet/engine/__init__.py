"""The checks on every call and result, in order. Start reading at `engine.py`."""

from mantlet.engine.engine import Engine
from mantlet.engine.passage import Person, checked
from mantlet.engine.setup import opened

__all__ = ["Engine", "Person", "checked", "opened"]
