"""Packages for sandboxed code: the real ones, installed once, and tiny wheels that a test makes."""

import zipfile

import pytest

from tests.support.programs import TOOLS

ANALYSIS = ["pandas", "matplotlib"]


def analysis_cache():
    """A value for MANTLET_CACHE, in which `packages = ANALYSIS` has nothing left to install."""
    cache = TOOLS / "analysis"
    if not (cache / ".installed").exists():
        pytest.skip("pandas is not installed for sandboxes; `python3 scripts/test.py` does that")
    return str(cache)


def make_wheel(folder, name, files, *, version="1.0", tag="py3-none-any", needs=(), scripts=""):
    info = f"{name}-{version}.dist-info"
    metadata = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    files = {
        **files,
        f"{info}/METADATA": "\n".join([*metadata, *(f"Requires-Dist: {one}" for one in needs), ""]),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{scripts}\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{file},,\n" for file in [*files, f"{info}/RECORD"])
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path := folder / f"{name}-{version}-{tag}.whl", "w") as archive:
        for file, text in files.items():
            archive.writestr(file, text)
    return path
