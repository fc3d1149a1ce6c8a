"""Who is calling. Start reading at `bearer.py` for tokens and keys, or `local.py` without them."""

from mantlet.identity.local import local_caller

__all__ = ["local_caller"]
