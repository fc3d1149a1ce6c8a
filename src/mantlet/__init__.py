"""Mantlet: a security gateway and library for the Model Context Protocol.

The public surface is the `mantlet` command, its config, and what this module, `mantlet.guards`,
`mantlet.dlp`, `mantlet.egress`, `mantlet.middleware` and `mantlet.sandbox` export. Every other
module is internal and may change.

To read the code, start at `engine/decide.py`, where a call is decided. A call reaches the engine
from `gateway/` or `middleware/`, through `mcp_calls/`. The engine applies the `controls/`, such as
approvals, and has `guards/` parse the arguments.
"""

TYPE_CHECKING = False  # `mantlet hook` passes through here, and has no time to import `typing`
if TYPE_CHECKING:
    from mantlet.model import Caller, Refused, Resource, SetupError
else:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'mantlet' has no attribute {name!r}")
        from mantlet import model

        return getattr(model, name)

    def __dir__():
        return sorted({*globals(), *__all__})


del TYPE_CHECKING
__all__ = ["Caller", "Refused", "Resource", "SetupError", "__version__"]
__version__ = "0.1.0"
