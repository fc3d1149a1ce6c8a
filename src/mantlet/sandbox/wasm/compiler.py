"""A program that makes whichever of the component and its machine code is missing.

Arguments: the component, its machine code, and a working folder to make beside them.
Each file appears whole or not at all, so two of these can run at once.
"""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

from wasmtime import Engine, WasmtimeError
from wasmtime.component import Component

_COMPONENTIZE = "import componentize_py, sys; sys.exit(componentize_py.script())"


def componentize(work: Path) -> Path:
    # A copy, since the tool lets the code that it snapshots write to its source folder.
    for name in ("snapshot.py", "world.wit"):
        shutil.copy(Path(__file__).with_name("guest") / name, work)
    # An empty environment of its own keeps our packages out of the build.
    (work / "lib" / "site-packages").mkdir(parents=True)
    os.environ.update(dict.fromkeys(("VIRTUAL_ENV", "TMPDIR", "TEMP", "TMP"), str(work)))
    arguments = ["-d", "world.wit", "-w", "guest", "componentize", "snapshot", "-o", "guest.wasm"]
    subprocess.run([sys.executable, "-P", "-c", _COMPONENTIZE, *arguments], cwd=work, check=True)
    return work / "guest.wasm"


def publish(made: Path, target: Path) -> None:
    made.chmod(0o600)
    with made.open("r+b") as file:
        os.fsync(file.fileno())
    try:
        made.replace(target)
    except PermissionError:
        if not target.exists():  # Windows keeps a file that another process has made and is using
            raise


def main(component: Path, compiled: Path, work: Path) -> None:
    engine = Engine()
    with contextlib.suppress(WasmtimeError):  # missing, or made for another processor
        Component.deserialize_file(engine, str(compiled))
        return
    work.mkdir()
    if not component.exists():
        publish(componentize(work), component)
    made = work / "guest.cwasm"
    made.write_bytes(Component.from_file(engine, component).serialize())
    publish(made, compiled)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
