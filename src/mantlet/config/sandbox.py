"""The keys that sandboxes add to a server's table."""

from typing import Literal

from mantlet.config.section import Count, Seconds, Section

TierName = Literal["wasm", "namespace", "container", "gvisor", "microvm"]


class SandboxKeys(Section, frozen=True, kw_only=True):
    sandbox: TierName | None = None
    sandbox_options: dict[str, str] = {}
    """Settings that only one tier has."""
    inputs: tuple[str, ...] = ()
    """Folders that can be read, and not written."""
    python: str | None = None
    memory_mb: Count | None = None
    cpu_seconds: Seconds | None = None
    cpu_cores: Seconds | None = None
    processes: Count | None = None
    output_bytes: Count | None = None
    disk_mb: Count | None = None
    require_limits: bool = False
    """Refuse to start if the host cannot enforce one of the limits."""
    workers: Count = 2
    """How many to keep ready."""
    running: Count = 4
    queue: Count = 64
