"""Rows that are in no table, and take more than the caps allow."""

from tests.bounds.capped import MEMORY_BYTES
from tests.bounds.rows import row


@row("Memory", "wire.strict:0")
def memory(size):
    return bytes(MEMORY_BYTES * size + 1)


@row("Time", "wire.strict:0")
def time(_):
    while True:
        pass
