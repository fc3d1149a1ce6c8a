"""Makes a fresh instance ready, waits for its one job, and says how that ended."""

import atexit
import contextlib
import errno
import io
import json
import linecache
import os
import random
import sys
import traceback
import types
from typing import Any

from mantlet.sandbox.wasm.guest.calls import install
from mantlet.sandbox.wasm.guest.files import Ask, FileSystem

_PIECE = 65536
_REHEARSAL = '{"kind": "python", "code": "print(1)"}\n'
_LIMIT_OF_ERRNO = {errno.ENOMEM: "memory", errno.ENOSPC: "disk"}


def thaw(settings: dict[str, Any]) -> None:
    """Replace what the snapshot has kept of the build."""
    random.seed()
    os.environ.clear()
    os.environ.update(settings["environment"])
    sys.argv[:], sys.path[:] = ["-c"], [""]
    sys.path_importer_cache.clear()
    sys.dont_write_bytecode = True
    sys.stdin = io.TextIOWrapper(io.BytesIO(), "utf-8")
    for fd, name, errors in ((1, "stdout", "strict"), (2, "stderr", "backslashreplace")):
        raw = io.BufferedWriter(io.FileIO(fd, "w", closefd=False))
        stream = io.TextIOWrapper(raw, "utf-8", errors, line_buffering=True)
        vars(sys).update({name: stream, f"__{name}__": stream})


def plain(value: Any) -> Any:
    """What arrays and dates turn into as JSON."""
    for method in ("tolist", "to_dict", "isoformat"):
        if hasattr(value, method):
            return getattr(value, method)()
    raise TypeError(f"`result` holds a {type(value).__name__}, which is not JSON. Convert it.")


def execute(ask: Ask, job: dict[str, Any]) -> None:
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    code = job["code"]
    linecache.cache["<code>"] = (len(code), None, code.splitlines(True), "<code>")
    if job["kind"] == "transform":
        vars(module)["input_data"] = job["input_data"]
    exec(compile(code, "<code>", "exec", dont_inherit=True), vars(module))  # noqa: S102
    if job["kind"] == "transform":
        if "result" not in vars(module):
            raise NameError("the code must assign its answer to `result`.")
        text = json.dumps(module.result, allow_nan=False, default=plain)
        for start in range(0, len(text), _PIECE):
            ask("result", text[start : start + _PIECE])


def limit_behind(error: BaseException) -> str | None:
    if isinstance(error, MemoryError):
        return "memory"
    return _LIMIT_OF_ERRNO.get(error.errno or 0) if isinstance(error, OSError) else None


def receive(ask: Ask, first: str) -> Any:
    """A job comes in pieces, so that one which does not fit is a plain `MemoryError`."""
    pieces = [first]
    while not pieces[-1].endswith("\n"):
        pieces.append(ask("job", ""))
    return json.loads("".join(pieces))


def outcome(ask: Ask, first: str) -> str:
    exit_code, limit = 0, None
    try:
        execute(ask, receive(ask, first))
    except SystemExit as stop:
        exit_code = stop.code & 255 if isinstance(stop.code, int) else int(stop.code is not None)
        if not isinstance(stop.code, int | None):
            print(stop.code, file=sys.stderr)
    except BaseException as error:
        exit_code, limit = 1, limit_behind(error)
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != "<code>":
            frames = frames.tb_next
        with contextlib.suppress(Exception):
            traceback.print_exception(type(error), error, frames)
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    return json.dumps([exit_code, limit])


def main(ask: Ask, settings: dict[str, Any]) -> None:
    thaw(settings)
    install(FileSystem(ask, settings["scratch"], settings["grants"], settings["disk_mb"] << 20))
    vars(os)["_exit"] = lambda code: ask("end", json.dumps([code & 255, None]))
    atexit._clear()
    for _ in range(3):  # takes the page faults that the job would wait for; the host drops it all
        ask("result", outcome(ask, _REHEARSAL))
    ask("end", outcome(ask, ask("job", "")))
