"""Mantlet: a security gateway and library for the Model Context Protocol.

The public surface is the `mantlet` command, its config, and what this module, `mantlet.guards`,
`mantlet.dlp`, `mantlet.egress`, `mantlet.middleware` and `mantlet.sandbox` export. Every other
module is internal and may change.

To read the code, start at `engine/decide.py`, where a call is decided. A call reaches the engine
from `gateway/` or `middleware/`, through `mcp_calls/`. The engine applies the `controls/`, such as
approvals, and has `guards/` parse the arguments.
"""

from mantlet.model import Caller, Refused, Resource, SetupError

__all__ = ["Caller", "Refused", "Resource", "SetupError", "__version__"]
__version__ = "0.1.0"
