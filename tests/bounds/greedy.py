"""Rows that are in no table, and take more than the caps allow."""

from tests.bounds.capped import MEMORY_BYTES
from tests.bounds.rows import row


@row("Caps", "Memory", 0, "It is stopped")
def memory(size):
    return bytes(MEMORY_BYTES * size + 1)


@row("Caps", "Time", 0, "It is stopped")
def time(_):
    while True:
        pass
