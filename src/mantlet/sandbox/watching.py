"""What the audit log is told about a run, and what counts as unusual in one."""

from collections.abc import Iterator

from mantlet.model import Finding, Json
from mantlet.sandbox.contract import Limit, Limits, Run

_MB = 1024 * 1024

# The field of `Limits` behind each limit, and how to say its value.
_LIMITS: dict[Limit, tuple[str, str]] = {
    "memory": ("memory_mb", "{} MB of memory"),
    "cpu": ("cpu_seconds", "{:g} s of CPU time"),
    "processes": ("processes", "{} processes and threads"),
    "output": ("output_bytes", "{} bytes of output"),
    "time": ("timeout_seconds", "{:g} s of running time"),
    "disk": ("disk_mb", "{} MB of files"),
}

_NEAR = 0.9
"""The share of a limit from which a run is near it."""
_FAR = 5
"""How many times the norm is far above it."""
_TRIVIAL: dict[Limit, float] = {"memory": 64, "cpu": 1}
"""No amount below this is unusual, whatever the norm."""
_RUNS_IN_NORM = 20
_SYSCALLS_SHOWN = 32


def in_words(limit: Limit, limits: Limits) -> str:
    field, words = _LIMITS[limit]
    return words.format(getattr(limits, field))


def notes(run: Run) -> Json:
    return {
        "exit_code": run.exit_code,
        "peak_memory_bytes": run.peak_memory_bytes,
        "cpu_us": round(run.cpu_seconds * 1_000_000),
        **({"limit": run.limit} if run.limit else {}),
        **({"syscalls": _syscalls(run)} if run.syscalls else {}),
    }


class Watcher:
    """Compares each run with its limits, and with a moving average of those before it."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._norm = dict.fromkeys(_TRIVIAL, 0.0)
        self._runs = 0

    def findings(self, run: Run) -> list[Finding]:
        used: dict[Limit, float] = {"memory": run.peak_memory_bytes / _MB, "cpu": run.cpu_seconds}
        found = list(self._unusual(run, used))
        if run.limit is None:
            self._runs += 1
            for limit, amount in used.items():
                self._norm[limit] += (amount - self._norm[limit]) / min(self._runs, _RUNS_IN_NORM)
        return found

    def _unusual(self, run: Run, used: dict[Limit, float]) -> Iterator[Finding]:
        if run.syscalls:
            message = "the code made system calls that are denied or unexpected."
            yield Finding("sandbox.syscall", message, _syscalls(run))
        if run.limit:
            message = f"the run hit its limit of {in_words(run.limit, self._limits)}."
            yield Finding("sandbox.limit", message)
        for limit, amount in used.items():
            if limit == run.limit:
                continue
            field, words = _LIMITS[limit]
            norm, said = self._norm[limit], f"the run used {words.format(round(amount, 2))}"
            if amount >= _NEAR * getattr(self._limits, field):
                yield Finding(
                    "sandbox.near_limit", f"{said}; its limit is {getattr(self._limits, field):g}."
                )
            elif self._runs >= _RUNS_IN_NORM and amount > max(_FAR * norm, _TRIVIAL[limit]):
                yield Finding("sandbox.above_norm", f"{said}; the norm here is {norm:.3g}.")


def _syscalls(run: Run) -> str:
    counts = sorted(run.syscalls.items())
    shown = [f"{name}={count}" for name, count in counts[:_SYSCALLS_SHOWN]]
    rest = len(counts) - len(shown)
    return " ".join(shown) + (f" and {rest} more" if rest else "")
