"""Runs pip on the host, where it may start no program and write in one folder only.

`--only-binary` is not enough: pip still builds a dependency that a wheel names by its URL.
"""

import importlib
import os
import runpy
import sys
from typing import Any

_WRITING = os.O_WRONLY | os.O_RDWR


def run(pip: str, folder: str, markers: dict[str, str], arguments: list[str]) -> None:
    def watch(event: str, given: tuple[Any, ...]) -> None:
        if event == "subprocess.Popen" and os.path.basename(given[0]) != "keyring":
            raise PermissionError("Mantlet installs from wheels only, and runs no build")
        path = _changed(event, given)
        if path and path != os.devnull and not f"{path}/".startswith(f"{folder}/"):
            raise PermissionError(f"Mantlet lets pip write only in its own folder, not {path}")

    sys.path.append(pip)
    # pip can pick wheels for another Python, but would still pick their dependencies for its own.
    library: Any = importlib.import_module("pip._vendor.packaging.markers")
    environment = {**library.default_environment(), **markers}
    library.default_environment = environment.copy
    sys.addaudithook(watch)
    sys.argv[1:] = arguments
    runpy.run_module("pip", run_name="__main__", alter_sys=True)


def _changed(event: str, given: tuple[Any, ...]) -> str | None:
    """The file that an audit event would change, unless it is named through an open descriptor."""
    is_write = event == "open" and given[2] & _WRITING and not isinstance(given[0], int)
    if is_write or (event in ("os.remove", "os.mkdir", "os.chmod") and given[-1] == -1):
        return os.path.realpath(os.fsdecode(given[0]))
    return None
