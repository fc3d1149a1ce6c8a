"""What a Node program is made of."""

import json
import os
import re
from pathlib import Path
from typing import Any

from mantlet.sandbox.servers.grants import Grants, follow, text_of

# A package's folder of this name holds its code, and is shown whole if the script is in it.
_CODE_FOLDERS = ("build", "dist", "lib", "out", "src")
_ENDINGS = (".js", ".mjs", ".cjs", ".ts", ".mts", ".cts", ".json", ".node")
_RELATIVE_IMPORT = re.compile(
    r"""\b(?:from|import|require)\s{0,9}\(?\s{0,9}["'](\.\.?/[^"'\0\n]{1,200})["']"""
)
_MAX_FILES = 500


def show_script(grants: Grants, script: Path) -> None:
    """Show a script, the files of its own that it imports, and the packages that it can find."""
    if not grants.show(script):
        return
    real = follow(script)[0]
    installed = [folder for folder in real.parents if folder.name == "node_modules"]
    if installed:
        grants.show(installed[-1])
        return
    for folder in real.parents:
        grants.show(folder / "node_modules")
    package = next(
        (folder for folder in real.parents if (folder / "package.json").is_file()), real.parent
    )
    grants.show(package / "package.json")
    if (top := real.relative_to(package).parts[0]) in _CODE_FOLDERS:
        grants.show(package / top)
    _show_imports(grants, real, package)


def manifest_of(package: Path) -> dict[str, Any]:
    try:
        manifest = json.loads(text_of(package / "package.json"))
    except (ValueError, RecursionError):
        return {}
    return manifest if isinstance(manifest, dict) else {}


def main_of(package: Path) -> str:
    """The file that `node FOLDER` runs."""
    main = os.path.normpath(str(manifest_of(package).get("main")))
    return main if main.endswith(_ENDINGS) and not main.startswith(("/", "..")) else "index.js"


def _show_imports(grants: Grants, script: Path, package: Path) -> None:
    waiting, seen = [script], {script}
    while waiting and len(seen) < _MAX_FILES:
        file = waiting.pop()
        for written in _RELATIVE_IMPORT.findall(text_of(file)):
            base = os.path.normpath(file.parent / written)
            spellings = (f"{base}{index}{end}" for index in ("", "/index") for end in _ENDINGS)
            found = next((Path(path) for path in (base, *spellings) if os.path.isfile(path)), None)
            if found and found not in seen and _is_code(found, package) and grants.show(found):
                seen.add(found)
                waiting.append(found)


def _is_code(file: Path, package: Path) -> bool:
    """The script's author chooses what it imports, so an import opens nothing else."""
    return (
        file.suffix in _ENDINGS
        and file.is_relative_to(package)
        and not any(name.startswith(".") for name in file.relative_to(package).parts)
    )
