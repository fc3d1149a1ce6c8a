"""Settings of the interpreter, for a process that is a gateway and nothing else."""

import gc
import sys

_SWITCH_SECONDS = 0.0002
_YOUNG_OBJECTS = 50_000
_LARGE_BLOCK_BYTES = 8 << 20


def tune() -> None:
    # A call gives up the interpreter's lock at each system call. While a thread works on a large
    # message, it waits this long to get it back each time.
    sys.setswitchinterval(_SWITCH_SECONDS)
    # Imports and large messages make many objects and next to no cycles.
    gc.set_threshold(_YOUNG_OBJECTS)
    # Once glibc has freed a block this large, it reuses smaller ones. Until then it maps each copy
    # of a large message afresh, and the page faults take longer than parsing it.
    bytes(_LARGE_BLOCK_BYTES)


def started() -> None:
    """What exists by now mostly stays, and each look for cycles in it would hold up every call."""
    gc.freeze()
