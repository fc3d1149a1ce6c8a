"""Looks for instructions to the model where none belong. As a heuristic, it only tightens.

Start reading at `definitions.py` for tools, or `results.py` for what they return.
"""

from mantlet.scan.definitions import scan_definition
from mantlet.scan.letters import skeleton
from mantlet.scan.results import planted

__all__ = ["planted", "scan_definition", "skeleton"]
