"""The default limits of a sandbox that has packages."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from mantlet.sandbox.contract import Limits

FOR_ANALYSIS = Limits(
    memory_mb=1024, cpu_seconds=120, timeout_seconds=180, disk_mb=256, cpu_cores=1
)
"""Enough to load, clean and plot 100,000 rows, and to write them all to a workbook."""


def limits_for(packages: Sequence[str], **given: Any) -> Limits:
    """The defaults, with each limit that is given and not `None` in its place."""
    chosen = {name: value for name, value in given.items() if value is not None}
    return replace(FOR_ANALYSIS if packages else Limits(), **chosen)
