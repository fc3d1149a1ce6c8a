"""Decides every call, and checks every result. It never looks at MCP's methods.

Start reading at `decide.py`, which has the checks on a call in their order. `engine.py` has `admit`
and `release`, the only way through.
"""

from mantlet.engine.engine import Engine
from mantlet.engine.setup import open_engine

__all__ = ["Engine", "open_engine"]
