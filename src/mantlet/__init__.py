"""Mantlet: a security gateway and library for the Model Context Protocol.

The public surface is this module, `mantlet.guards`, the `mantlet` command and its config. Every
other module is internal and may change.
"""

from mantlet.model import Refused, Resource

__all__ = ["Refused", "Resource", "__version__"]
__version__ = "0.1.0"
