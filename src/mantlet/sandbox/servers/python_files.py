"""What a Python program is made of. Nothing is run to find out, as it would run unconfined."""

import ast
import contextlib
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

from mantlet.sandbox.servers.grants import Grants, follow, text_of

# An environment can be made in a project's own folder, so only these parts of it are shown.
_ENVIRONMENT_PARTS = ("pyvenv.cfg", "bin", "lib", "lib64", "share")
_EDITABLE_MAPPING = re.compile(r"^MAPPING\b[^=\n]*= *(\{.*\})$", re.MULTILINE)
_MAX_MODULES = 5000


def show_packages(grants: Grants, python: Path) -> dict[str, str]:
    """Show the packages installed for an interpreter. Return the variables that it then needs."""
    prefix = python.parent.parent
    variables = {}
    if (prefix / "pyvenv.cfg").is_file():
        for part in _ENVIRONMENT_PARTS:
            grants.show(prefix / part)
        sites = list(prefix.glob("lib/python*/site-packages"))
    else:
        real = follow(python)[0]
        user = Path(os.path.expanduser("~/.local"))
        sites = [site for site in [user / "lib" / real.name / "site-packages"] if grants.show(site)]
        variables = {"PYTHONUSERBASE": str(user)} if sites else {}
        sites += real.parent.parent.glob(f"lib/{real.name}/site-packages")
    for site in sites:
        if not grants.is_untrusted(follow(site)[0]):
            for path in _editable(site):
                grants.show(path)
    return variables


def show_script(grants: Grants, script: Path, folders: Sequence[Path]) -> None:
    """Show a script, and what it imports from beside it and from `folders`."""
    if grants.show(script):
        real = follow(script)[0]
        show_modules(grants, list(_imports(real)), [real.parent, *folders])


def show_modules(grants: Grants, names: Sequence[str], folders: Sequence[Path]) -> None:
    """Show those of these modules that lie in `folders`, and those that they import in turn."""
    waiting = list(names)
    seen: set[str | Path] = set()
    while waiting and len(seen) < _MAX_MODULES:
        name = waiting.pop()
        if name in seen:
            continue
        seen.add(name)
        for folder in folders:
            for path in _module(folder, name):
                if path not in seen and grants.show(path):
                    seen.add(path)
                    for file in path.rglob("*.py") if path.is_dir() else [path]:
                        waiting += _imports(file)


def _module(folder: Path, name: str) -> Iterator[Path]:
    """A package whole. A folder without `__init__.py` may be anything: only the module in it."""
    for part in name.split("."):
        if not part.isidentifier():
            return
        if (folder / part / "__init__.py").is_file():
            yield folder / part
            return
        if (folder / f"{part}.py").is_file():
            yield folder / f"{part}.py"
            return
        folder /= part


def _imports(file: Path) -> Iterator[str]:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text_of(file))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        # It may be written for a newer Python than ours.
        yield from re.findall(r"(?m)^[ \t]*(?:from|import) +([\w.]+)", text_of(file))
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def _editable(site: Path) -> Iterator[Path]:
    """The code of projects installed with `-e`, without the rest of their folders."""
    for file in site.glob("*.pth"):
        for line in text_of(file).splitlines():
            if os.path.isabs(line):
                yield from (marker.parent for marker in Path(line).glob("*/__init__.py"))
                yield from Path(line).glob("*.py")
    for file in site.glob("__editable__*finder.py"):
        if found := _EDITABLE_MAPPING.search(text_of(file)):
            with contextlib.suppress(ValueError, SyntaxError, AttributeError):
                for target in ast.literal_eval(found[1]).values():
                    yield from (Path(target), Path(f"{target}.py"))
