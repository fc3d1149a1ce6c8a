"""What building a guest takes from the host: a few programs, and the user's cache folder."""

import asyncio
import contextlib
import hashlib
import os
import secrets
import shutil
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from mantlet.sandbox.contract import ENVIRONMENT, Unavailable
from mantlet.system import cache
from mantlet.system.children import Janitor

SYSTEM_PATH = f"{ENVIRONMENT['PATH']}:/usr/sbin:/sbin"

_FORMAT = 1
_KEPT_OF_A_KIND = 8


def program(name: str, package: str, path: str | None = None) -> str:
    found = shutil.which(name, path=path or f"{os.environ.get('PATH', SYSTEM_PATH)}:{SYSTEM_PATH}")
    if found is None:
        raise Unavailable(f"the microvm sandbox needs `{name}`. Install {package}.")
    return os.path.abspath(found)


def output_of(*command: str, data: bytes = b"", check: bool = True) -> bytes:
    done = subprocess.run(command, input=data, capture_output=True, env={"PATH": SYSTEM_PATH})
    if check and done.returncode:
        said = done.stderr.decode(errors="replace").strip()[-500:]
        raise Unavailable(f"`{command[0]}` failed while preparing the microvm sandbox: {said}")
    return done.stdout


def version_of(path: str | Path) -> tuple[object, ...]:
    """Differs once the file has been changed or replaced, or if it is gone."""
    try:
        status = os.stat(path)
    except OSError:
        return (str(path),)
    return str(path), status.st_ino, status.st_size, status.st_ctime_ns


def cache_folder() -> Path:
    folder = (cache.cache_folder() / "microvm").resolve()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = folder.stat()
    if status.st_uid != os.geteuid() or status.st_mode & 0o077:
        raise Unavailable(
            f"another user can reach {folder}, which holds the microvm sandbox's disks. "
            "Remove it, or set MANTLET_CACHE to a folder of your own."
        )
    return folder


def cache_entry(kind: str, key: object) -> Path:
    digest = hashlib.sha256(ascii((_FORMAT, key)).encode()).hexdigest()
    return cache_folder() / f"{kind}-{digest[:32]}"


@contextlib.contextmanager
def built(build: Callable[[Path], object]) -> Iterator[Path]:
    """Have `build` write a file in a private folder, which goes even if we die. Blocks."""
    folder = cache_folder() / f"building-{secrets.token_hex(8)}"
    janitor = Janitor('rm -rf -- "$1"', str(folder))
    try:
        folder.mkdir(mode=0o700)
        file = folder / "built"
        build(file)
        # The folder keeps others out. A monitor under another user reopens our descriptor.
        file.chmod(0o444)
        yield file
    finally:
        asyncio.run(janitor.run())


def cached(kind: str, key: object, build: Callable[[Path], object]) -> BinaryIO:
    """Open the file for `key`, building it if need be. Two who race both get a whole one."""
    entry = cache_entry(kind, key)
    with contextlib.suppress(FileNotFoundError):
        os.utime(entry)
        return entry.open("rb")
    with built(build) as file:
        opened = file.open("rb")
        file.replace(entry)
    # Whoever still uses an old one holds it open.
    with contextlib.suppress(FileNotFoundError):
        for old in sorted(entry.parent.glob(f"{kind}-*"), key=os.path.getmtime)[:-_KEPT_OF_A_KIND]:
            old.unlink()
    return opened
