"""A virtual machine for each job: its own kernel, read-only disks, and one serial line.

Start reading at `tier.py`.
"""

from mantlet.sandbox.microvm.tier import MicrovmTier

__all__ = ["MicrovmTier"]
