"""Makes untrusted text safe to print."""

from mantlet.system.text import printable

__all__ = ["printable"]
