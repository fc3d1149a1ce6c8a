"""The steps of an install that only the sandbox's own Python can take."""

from __future__ import annotations

import base64
import importlib.util
import os
import platform
import py_compile
import runpy
import sys
import warnings
import zlib
from pathlib import Path


def describe_python() -> dict[str, object]:
    """The fields of `fetching.Target`."""
    try:
        glibc = int(str(os.confstr("CS_GNU_LIBC_VERSION")).split(".")[1])
    except (OSError, ValueError, IndexError):
        glibc = None
    return {
        "implementation": sys.implementation.name,
        "version": sys.version_info[:3],
        "abi_flags": sys.abiflags,
        "bytecode": importlib.util.MAGIC_NUMBER.hex(),
        "machine": platform.machine(),
        "glibc": glibc,
    }


def compile_files(paths: list[str]) -> list[str]:
    """The bytecode of each, compressed, or nothing for one that is not valid Python."""
    warnings.simplefilter("ignore")
    # The files never change, so no import has to look at their times, which a mount may alter.
    mode = py_compile.PycInvalidationMode.UNCHECKED_HASH
    compiled = []
    for path in paths:
        made = py_compile.compile(path, ".compiled", invalidation_mode=mode, quiet=2)
        bytecode = zlib.compress(Path(made).read_bytes(), 1) if made else b""
        compiled.append(base64.b64encode(bytecode).decode())
    return compiled


def list_fonts(install: str) -> dict[str, str]:
    """The files in which matplotlib keeps what it has found out about the fonts."""
    runpy.run_path(f"{install}/startup/sitecustomize.py")
    os.environ["MPLCONFIGDIR"] = os.getcwd()
    importlib.import_module("matplotlib.font_manager")
    return {file.name: file.read_text() for file in Path().glob("fontlist*.json")}
