"""Collects the host files that a sandboxed program is to see, and holds the rules for adding one.

What a program needs is read from links and files that the program may itself have written. So a
pointer in a place that it can write is followed out of there only to an interpreter.
"""

import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

import mantlet
from mantlet.sandbox.contract import SCRATCH
from mantlet.sandbox.view import View, outermost, within

PYTHON = os.path.realpath(getattr(sys, "_base_executable", sys.executable))
"""Our own interpreter without our packages. It loads the filter and runs the forwarder."""

_SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64"),
    *("/etc/alternatives", "/etc/ld.so.cache", "/etc/localtime", "/etc/mime.types"),
    # Certificates, and not the private keys that stand beside them.
    *("/etc/ssl/certs", "/etc/ssl/cert.pem", "/etc/ssl/openssl.cnf", "/etc/ca-certificates"),
    *("/etc/pki/ca-trust", "/etc/pki/tls/certs", "/etc/pki/tls/cert.pem", "/etc/crypto-policies"),
)
# In a home folder, these hold the files of many programs.
_SHARED_IN_HOME = (".cache", ".config", ".local/share", ".local/state")
_MAX_LINKS = 40
_MAX_TEXT_BYTES = 4 * 1024 * 1024


class Grants:
    """The files that one program is to see, beginning with the system's."""

    def __init__(self, untrusted: Iterable[str] = ()) -> None:
        """`untrusted` are the folders that sandboxed code can write, or could."""
        self._untrusted = [os.path.realpath(folder) for folder in untrusted]
        self._paths: set[str] = set()
        self._links: dict[str, str] = {}
        self._read_only: set[str] = set()
        for path in _SYSTEM:
            self.grant(path)
        for path in (PYTHON, f"{sys.base_prefix}/lib", f"{sys.base_prefix}/lib64"):
            self.grant(path, read_only=True)
        self._read_only.update(own_code())

    def grant(self, path: str | Path, *, read_only: bool = False) -> None:
        """Show what the operator has named, whatever it is. `read_only` holds inside a root too."""
        real, links = follow(path)
        if os.path.exists(real):
            self._paths.add(str(real))
            self._links |= links
            if read_only:
                self._read_only.add(str(real))

    def show(self, path: str | Path) -> bool:
        """Show what a program seems to need, if the rules let it. Say whether they do."""
        real, links = follow(path)
        if not os.path.exists(real) or _is_too_wide(real):
            return False
        led_out = any(map(self.is_untrusted, links)) and not self.is_untrusted(real)
        if led_out and not is_binary(real):
            return False
        self.grant(path)
        return True

    def is_untrusted(self, path: str | Path) -> bool:
        return is_under(path, self._untrusted)

    def view(
        self, *, writable: Sequence[str], ours: Sequence[str], protected: Sequence[str], cwd: str
    ) -> View:
        """All are real paths. `ours` are shown read-only even inside a protected folder."""
        paths = {
            *outermost(path for path in self._paths if not is_under(path, (*writable, *protected))),
            *(path for path in self._read_only.difference(writable) if is_under(path, writable)),
        }
        paths = {path for path in paths if not is_under(path, protected)}
        hidden = within((*paths, *writable), protected)
        # Covering a folder makes an empty one, which is all that a program needs to start in.
        if not (is_under(cwd, (*paths, *writable, *ours)) or cwd in ("/", SCRATCH)):
            hidden += (cwd,)
        return View(tuple(sorted({*paths, *ours})), self._links, hidden, PYTHON)


def own_code() -> list[str]:
    """A server that could change Mantlet's code would run unconfined at the next start."""
    gateway = (f"{sys.prefix}/{part}" for part in ("pyvenv.cfg", "bin", "lib"))
    return [os.path.realpath(own) for own in (*gateway, *mantlet.__path__) if os.path.exists(own)]


def follow(path: str | Path) -> tuple[Path, dict[str, str]]:
    """The real path, and the symbolic links on the way to it."""
    real, links = Path("/"), {}
    rest = list(Path(path).parts)
    for _ in range(_MAX_LINKS):
        while rest:
            name = rest.pop(0)
            step = real.parent if name == ".." else real / name
            if os.path.islink(step):
                links[str(step)] = os.readlink(step)
                rest[:0] = Path(links[str(step)]).parts
                break
            real = step
        else:
            return real, links
    return Path(path), {}  # a loop, which no `exists` accepts


def is_under(path: str | Path, folders: Iterable[str]) -> bool:
    return f"{Path(path)}/".startswith(tuple(f"{folder.rstrip('/')}/" for folder in folders))


def is_binary(path: Path) -> bool:
    return os.access(path, os.X_OK) and text_of(path, 4) == "\x7fELF"


def text_of(path: str | Path, limit: int = _MAX_TEXT_BYTES) -> str:
    """The start of a regular file, or nothing. Reading a pipe would never end."""
    try:
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read(limit).decode(errors="replace")
    except (OSError, ValueError):
        pass
    return ""


def _is_too_wide(real: Path) -> bool:
    home = os.path.realpath(os.path.expanduser("~"))
    is_a_home = real.parent == Path("/home")
    return is_a_home or any(
        is_under(os.path.join(home, shared), [str(real)]) for shared in _SHARED_IN_HOME
    )
