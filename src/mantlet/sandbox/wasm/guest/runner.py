"""Makes a fresh instance ready, waits for its one job, and says how that ended."""

import atexit
import builtins
import contextlib
import io
import json
import os
import random
import sys
from typing import Any

from mantlet.sandbox.agent import frames
from mantlet.sandbox.agent.cells import Notebook
from mantlet.sandbox.agent.display import Display
from mantlet.sandbox.wasm.guest.calls import install
from mantlet.sandbox.wasm.guest.files import Ask, FileSystem

_PIECE = 65536
_REHEARSAL = '{"kind": "python", "code": "print(1)"}\n'
_TOPICS = {frames.RESULT: "result", frames.VALUE: "value"}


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


class WasmNotebook(Notebook):
    """WASI has no sockets, so no event loop."""

    def _await(self, cell: Any) -> Any:
        cell.close()
        raise RuntimeError("the wasm sandbox has no top-level `await`. Use plain functions.")


def receive(ask: Ask, first: str) -> Any:
    """A job comes in pieces, so that one which does not fit is a plain `MemoryError`."""
    pieces = [first]
    while not pieces[-1].endswith("\n"):
        pieces.append(ask("job", ""))
    return json.loads("".join(pieces))


def outcome(ask: Ask, first: str, scratch: str) -> str:
    def send(kind: bytes, data: bytes) -> None:
        topic, text = _TOPICS.get(kind), data.decode(errors="replace")
        for start in range(0, len(text) if topic else 0, _PIECE):
            ask(str(topic), text[start : start + _PIECE])

    display = Display(scratch)
    vars(builtins)["display"] = display.display
    had = set(os.listdir(scratch))
    try:
        job = receive(ask, first)
    except MemoryError:
        return json.dumps([1, "memory"])
    exit_code, limit = WasmNotebook(send, display, scratch).run(job)
    with contextlib.suppress(Exception):
        if job["kind"] == "python" and any(n[0] != "." for n in set(os.listdir(scratch)) - had):
            ask("note", "no_files")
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
        ask("result", outcome(ask, _REHEARSAL, settings["scratch"]))
    ask("end", outcome(ask, ask("job", ""), settings["scratch"]))
