"""What a program may do with which files: one list, for Landlock and for Seatbelt alike."""

import contextlib
import glob
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal

from mantlet.sandbox.contract import Unavailable
from mantlet.sandbox.view import View, outermost

Access = Literal["list", "read", "device", "write"]
Grant = tuple[str, Access]
"""A real path, and what is allowed there and beneath it."""

_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")
# Programs do without these where they are missing, but fail where they exist and are closed.
_SETTINGS = ("/etc/python3*", "/etc/apache2/mime.types", "/etc/httpd/mime.types", "/etc/timezone")
# Not all of /proc, which shows the command line of every process.
_LINUX = (
    *("/proc/cpuinfo", "/proc/meminfo", "/proc/stat", "/proc/loadavg", "/proc/uptime"),
    *("/proc/version", "/proc/filesystems", "/sys/devices/system/cpu", "/etc/debian_version"),
)
_MACOS = (
    *("/System/Library", "/System/Cryptexes", "/System/Volumes/Preboot/Cryptexes"),
    *("/Library/Apple", "/Library/Developer/CommandLineTools", "/Library/Frameworks"),
    *("/var/db/dyld", "/var/db/timezone", "/var/select"),
    *("/opt/homebrew/Cellar", "/opt/homebrew/lib", "/opt/homebrew/etc/ca-certificates"),
    "/opt/homebrew/etc/openssl@3/openssl.cnf",
)


def grants_of(view: View, writable: Sequence[str]) -> list[Grant]:
    """Raise `Unavailable` if the view closes something inside a writable folder."""
    check_apart(writable, (*view.hidden, *view.paths))
    hidden = [Path(path).resolve() for path in view.hidden]
    patterns = (*_SETTINGS, *(_MACOS if sys.platform == "darwin" else _LINUX))
    system = [path for pattern in patterns for path in glob.glob(pattern)]
    grants: list[Grant] = [(path, "device") for path in _DEVICES]
    for path in (Path(shown).resolve() for shown in (*view.paths, *view.moved.values(), *system)):
        grants += _around(path, hidden)
        # Python finds a module by listing the folder that holds it.
        if path.suffix == ".py" or os.path.exists(path / "__init__.py"):
            grants.append((str(path.parent), "list"))
    grants += [(path, "write") for path in outermost(writable)]
    return list(dict.fromkeys(grants))


def check_apart(writable: Iterable[str], closed: Sequence[str]) -> None:
    """A grant holds for all that is beneath it, so nothing there can be hidden or read-only."""
    for folder in writable:
        for path in closed:
            if Path(path).is_relative_to(folder):
                raise Unavailable(
                    f"the landlock sandbox cannot protect {path}, because it is inside {folder}, "
                    "which the server may write. Move it out of there, give the server a "
                    'narrower folder, or use sandbox = "namespace".'
                )


def _around(path: Path, hidden: Sequence[Path]) -> Iterator[Grant]:
    """All of `path` but what is hidden. A folder on the way to that is granted entry by entry."""
    inside = [other for other in hidden if other.is_relative_to(path)]
    if not inside:
        yield str(path), "read"
    elif path not in inside:
        yield str(path), "list"
        with contextlib.suppress(PermissionError):
            for entry in path.iterdir():
                if not entry.is_symlink():
                    yield from _around(entry, inside)
