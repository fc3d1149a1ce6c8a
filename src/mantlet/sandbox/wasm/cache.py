"""The compiled Python, built once for each user. Whoever can write this code runs as us."""

import asyncio
import contextlib
import hashlib
import logging
import os
import platform
import secrets
import shutil
import stat
import sys
import time
from importlib import metadata
from pathlib import Path

from mantlet.sandbox.contract import Unavailable
from mantlet.system.cache import cache_folder
from mantlet.system.children import Child, Janitor, minimal_environment
from mantlet.system.pipes import Reader

log = logging.getLogger("mantlet")

_HERE = Path(__file__).parent
_SOURCES = ("compiler.py", "guest/snapshot.py", "guest/world.wit")
_BUILD_SECONDS = 1800


def program(name: str, *arguments: str) -> Child:
    """Start one of this package's programs, which finds its libraries where we do."""
    search = {key: os.environ[key] for key in ("PYTHONPATH", "PYTHONUSERBASE") if key in os.environ}
    command = [sys.executable, "-P", str(_HERE / name), *arguments]
    return Child(command, {**minimal_environment(), **search}, None)


async def compiled_python() -> Path:
    try:
        component, compiled = _files()
        compiled.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        compiled.parent.mkdir(mode=0o700, exist_ok=True)
        _require_own(compiled.parent, *filter(Path.exists, (component, compiled)))
        if not compiled.exists():
            log.warning("Building Python for the wasm sandbox. It takes a minute or two, once.")
        await _compile(component, compiled)
    except OSError as error:
        raise Unavailable(
            f"the wasm sandbox cannot use its cache: {error}. "
            "Set MANTLET_CACHE to a folder that only you can write to."
        ) from None
    return compiled


def is_built() -> bool:
    """It creates nothing, and raises `Unavailable` where a start would."""
    files = _files()
    if (folder := files[0].parent).is_dir():
        _require_own(folder, *filter(Path.exists, files))
    return files[1].exists()


def _files() -> tuple[Path, Path]:
    try:
        builder, runtime = metadata.version("componentize-py"), metadata.version("wasmtime")
    except metadata.PackageNotFoundError as missing:
        raise Unavailable(
            f"the wasm sandbox needs {missing.name}. Install it: pip install 'mantlet[wasm]'"
        ) from None
    folder = (cache_folder() / "wasm").resolve()
    digest = hashlib.sha256(b"\0".join((_HERE / name).read_bytes() for name in _SOURCES))
    key = f"{builder}-{digest.hexdigest()[:16]}"
    return folder / f"{key}.wasm", folder / f"{key}-{runtime}-{platform.machine()}.cwasm"


def _require_own(folder: Path, *files: Path) -> None:
    """On Windows this rests on the access list of the user's profile."""
    if sys.platform == "win32":
        return
    for path in (*files, folder, *folder.parents):
        info, is_above = path.stat(), path in folder.parents
        owners = (os.geteuid(), 0) if is_above else (os.geteuid(),)
        # Many systems let each user's own group write. In a sticky folder, only we can rename.
        others = stat.S_IWOTH | (0 if is_above and info.st_gid == os.getegid() else stat.S_IWGRP)
        is_shared = info.st_mode & others and not (is_above and info.st_mode & stat.S_ISVTX)
        if info.st_uid not in owners or is_shared:
            raise Unavailable(
                f"another user can change {path}, and with it the wasm sandbox's machine code. "
                "Set MANTLET_CACHE to a folder that only you can write to."
            )


async def _compile(component: Path, compiled: Path) -> None:
    for old in component.parent.glob("work-*"):  # where there is no janitor, or the power failed
        with contextlib.suppress(OSError):
            if time.time() - old.stat().st_mtime > 2 * _BUILD_SECONDS:
                shutil.rmtree(old)
    work = component.with_name(f"work-{secrets.token_hex(8)}")
    said = bytearray()
    async with contextlib.AsyncExitStack() as undo:
        if sys.platform == "win32":
            undo.callback(shutil.rmtree, work, ignore_errors=True)
        else:
            sweep = 'rm -rf -- "$1" || { sleep 2; rm -rf -- "$1"; }'
            undo.push_async_callback(Janitor(sweep, str(work)).run)
        child = program("compiler.py", str(component), str(compiled), str(work))
        undo.push_async_callback(child.kill)
        os.close(child.stdin)
        for fd in (child.stdout, child.stderr):
            undo.callback(Reader(fd, said.extend).close)
        if await child.wait(_BUILD_SECONDS) != 0:
            await asyncio.sleep(0.1)  # for its last words
            raise Unavailable(
                "Python could not be built for the wasm sandbox. Check that there is disk space, "
                f"and reinstall 'mantlet[wasm]'. {said.decode(errors='replace')[-1000:].strip()}"
            )
