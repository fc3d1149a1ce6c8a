"""Which modules a worker imports ahead of its job, and which jobs get such a worker."""

import re
from pathlib import Path

from msgspec import Struct

from mantlet.sandbox.contract import Job

HEAVY = ("numpy", "pandas", "matplotlib.pyplot", "openpyxl", "scipy.stats", "seaborn", "sklearn")
"""Each takes a tenth of a second or more to import."""
LEAST_MEMORY_MB = 256
"""Under a lower limit, they would leave the code too little."""

_FOR_A_CHART = HEAVY[:3]
_DRAWS = r"\b(?:matplotlib|seaborn)\b|\.(?:plot|hist|boxplot)\b"


class ImportsAhead(Struct, frozen=True):
    """They take a second of CPU time for each worker, so a job that needs none gets a plain one."""

    modules: list[str]
    sign: str
    """A pattern that is found in code which needs them."""
    for_sessions: bool

    def suit(self, job: Job, *, in_session: bool) -> bool:
        if in_session and self.for_sessions:
            return True  # a later call may need them
        return job.kind != "shell" and re.search(self.sign, job.code) is not None


def for_install(install: Path) -> ImportsAhead | None:
    modules = [module for module in HEAVY if _source(install / "site", module)]
    names = "|".join(module.partition(".")[0] for module in modules)
    return ImportsAhead(modules, rf"\b(?:{names})\b", for_sessions=True) if modules else None


def for_environment(python: str) -> ImportsAhead | None:
    """In a granted environment without bytecode, a chart's imports alone can use up a run's time.

    Other jobs keep all of their memory, since the default limit leaves none to spare.
    """
    for site in Path(python).parent.parent.glob("lib/python3*/site-packages"):
        files = {module: file for module in _FOR_A_CHART if (file := _source(site, module))}
        if "matplotlib.pyplot" in files and not all(map(_is_compiled, files.values())):
            return ImportsAhead(list(files), _DRAWS, for_sessions=False)
    return None


def _source(site: Path, module: str) -> Path | None:
    path = site.joinpath(*module.split("."))
    return next(filter(Path.is_file, (path / "__init__.py", path.with_suffix(".py"))), None)


def _is_compiled(file: Path) -> bool:
    return any(file.parent.glob(f"__pycache__/{file.stem}.*.pyc"))
