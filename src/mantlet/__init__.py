"""Mantlet: a security gateway and library for the Model Context Protocol.

The public surface is what this module, `mantlet.guards`, `mantlet.dlp`, `mantlet.middleware` and
`mantlet.sandbox` export, the `mantlet` command and its config.
Every other module is internal and may change.
"""

from mantlet.model import Refused, Resource

__all__ = ["Refused", "Resource", "__version__"]
__version__ = "0.1.0"
