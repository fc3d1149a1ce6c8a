"""The host files that a Linux sandbox is shown: programs, one Python, and what was granted."""

import glob
import json
import os
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct

from mantlet.sandbox.contract import ENVIRONMENT, INSTALLED, Spec, Unavailable

_PROGRAMS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64")
_SETTINGS = ("/etc/alternatives", "/etc/ld.so.cache")
_HOSTS_OWN = ("/usr/etc", "/usr/src", "/usr/local/etc", "/usr/local/src", "/usr/local/var")
"""Settings and projects that stand among the programs."""
_ASK = "import json, sys; print(json.dumps([sys.prefix, sys.base_prefix]))"


class View(Struct, frozen=True):
    """Everything is read-only, and all but `moved` stands at the path that it has on the host."""

    paths: tuple[str, ...]
    """Parents come before their children."""
    links: dict[str, str]
    """Symbolic links to make, such as `/bin` to `usr/bin`."""
    hidden: tuple[str, ...]
    """Files and folders inside `paths` to cover with something empty."""
    python: str
    moved: dict[str, str] = {}
    """Paths in the sandbox, each with the host folder to show there."""

    @property
    def environment(self) -> dict[str, str]:
        return {**ENVIRONMENT, "PATH": f"{os.path.dirname(self.python)}:{ENVIRONMENT['PATH']}"}


def view_of(spec: Spec) -> View:
    python, prefixes = _python(spec.python)
    links = {path: os.readlink(path) for path in _PROGRAMS if os.path.islink(path)}
    system = [
        path for path in (*_PROGRAMS, *_SETTINGS) if path not in links and os.path.exists(path)
    ]
    paths = outermost([*system, *prefixes, *map(os.path.realpath, prefixes), *spec.inputs])
    private = [*_HOSTS_OWN, *(os.path.join(prefix, "etc") for prefix in prefixes)]
    if spec.python is None:
        private += glob.glob(os.path.join(glob.escape(sys.base_prefix), "lib/python3*/*-packages"))
    wanted = [Path(path) for path in (*prefixes, *spec.inputs)]
    private = [
        folder for folder in private if not any(path.is_relative_to(folder) for path in wanted)
    ]
    return View(paths, links, within(paths, [*private, *spec.protected]), python, moved_by(spec))


def moved_by(spec: Spec) -> dict[str, str]:
    return {INSTALLED: spec.installed} if spec.installed else {}


def outermost(paths: Iterable[str]) -> tuple[str, ...]:
    kept: list[str] = []
    for path in sorted(set(paths)):
        if not f"{path}/".startswith(tuple(f"{parent.rstrip('/')}/" for parent in kept)):
            kept.append(path)
    return tuple(kept)


def within(shown: Iterable[str], protected: Iterable[str]) -> tuple[str, ...]:
    """Where those of `protected` that exist would appear under the paths `shown`."""
    real = [Path(path).resolve() for path in protected if os.path.exists(path)]
    return outermost(
        str(path / secret.relative_to(base))
        for path, base in ((Path(folder), Path(folder).resolve()) for folder in shown)
        for secret in real
        if secret.is_relative_to(base)
    )


def _python(granted: str | None) -> tuple[str, list[str]]:
    """The interpreter, and the folders that it is made of."""
    if granted is None:
        return os.path.realpath(sys.executable), [sys.base_prefix]
    try:
        asked = subprocess.run(
            [granted, "-I", "-c", _ASK], capture_output=True, check=True, timeout=30, env={}
        )
        return granted, json.loads(asked.stdout)
    except (OSError, ValueError, subprocess.SubprocessError):
        raise Unavailable(
            f"{granted} does not run as a Python interpreter. Name an environment's `bin/python`."
        ) from None
