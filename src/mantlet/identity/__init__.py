"""Who is calling."""

from mantlet.identity.local import local_caller

__all__ = ["local_caller"]
