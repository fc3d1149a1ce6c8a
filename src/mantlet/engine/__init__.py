"""Decides every call, and checks every result. It knows nothing of MCP.

Start reading at `decide.py`, which has the checks on a call in their order. `engine.py` has `admit`
and `release`, the only way through.
"""

from mantlet.engine.engine import Engine
from mantlet.engine.setup import open_engine

__all__ = ["Engine", "open_engine"]
