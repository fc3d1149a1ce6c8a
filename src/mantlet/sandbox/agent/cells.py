"""Runs Python as a notebook does: cell after cell in one namespace, each with a value."""

from __future__ import annotations

import _ast  # `ast` takes milliseconds to import
import contextlib
import errno
import json
import linecache
import re
import sys
import traceback
import types
from collections.abc import Callable
from typing import Any

from . import frames
from .display import Display

CO_COROUTINE = 0x80
LIMIT_OF_ERRNO = {errno.ENOMEM: "memory", errno.ENOSPC: "disk", errno.EFBIG: "disk"}


class Notebook:
    """The code's `__main__`, and the event loop of its top-level `await`."""

    def __init__(self, send: Callable[[bytes, bytes], None], display: Display, folder: str) -> None:
        self.module = sys.modules["__main__"] = types.ModuleType("__main__")
        self._send = send
        self._display = display
        self._folder = folder
        self._cells = 0
        self._loop: Any = None

    def run(self, job: dict[str, Any]) -> tuple[int, str | None]:
        """Return the exit code that Python would give, and the limit behind a failure."""
        exit_code, limit = 0, None
        try:
            self._execute(job)
        except SystemExit as stop:
            exit_code = stop.code & 255 if isinstance(stop.code, int) else 1
            if not isinstance(stop.code, int):
                with contextlib.suppress(Exception):
                    print(stop.code, file=sys.stderr)
        except BaseException as error:
            exit_code, limit = 1, limit_behind(error)
            print_traceback(error)
        if job["kind"] == "python" and not limit:
            self._display.send_pictures(self._send)
        return exit_code, limit

    def has_tasks(self) -> bool:
        """Whether an earlier cell has left tasks, which go on when a cell awaits."""
        return bool(self._loop and sys.modules["asyncio"].all_tasks(self._loop))

    def _execute(self, job: dict[str, Any]) -> None:
        code, variables, value = job["code"], vars(self.module), None
        if job["kind"] == "transform":
            variables["input_data"] = job["input_data"]
        if "multiprocessing" in code or "ProcessPool" in code:  # a spawned process reads it again
            self.module.__file__ = saved(code, f"{self._folder}/.main.py")
        sys.path_importer_cache.pop(self._folder, None)  # it may hold new modules
        try:
            parts = compiled(code, self._name(code), has_value=job["kind"] == "python")
            if any(part.co_flags & CO_COROUTINE for part in parts):
                value = self._await(awaited(parts, variables))
            else:
                for part in parts:
                    value = eval(part, variables)  # noqa: S307
        except SystemExit as stop:
            if stop.code:
                raise
        if job["kind"] == "transform":
            if "result" not in variables:
                raise NameError("the code must assign its answer to `result`.")
            self._send(frames.RESULT, encode(variables["result"]).encode())
        elif value is not None and (text := self._display.text_of(value)) is not None:
            self._send(frames.VALUE, text.encode(errors="backslashreplace"))

    def _name(self, code: str) -> str:
        """Each cell has a name of its own, by which later tracebacks find its lines."""
        self._cells += 1
        name = "<code>" if self._cells == 1 else f"<code {self._cells}>"
        lines = code.replace("\r\n", "\n").split("\n")  # `splitlines` knows more ends than Python
        linecache.cache[name] = (len(code), None, [f"{line}\n" for line in lines], name)
        return name

    def _await(self, cell: Any) -> Any:
        import asyncio
        from concurrent.futures import ThreadPoolExecutor

        def run_beside(*arguments: Any, **options: Any) -> Any:
            """`asyncio.run` would refuse to start inside the cell's loop."""
            with ThreadPoolExecutor(1) as thread:
                return thread.submit(run, *arguments, **options).result()

        if self._loop is None or self._loop.is_closed():
            self._loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self._loop)
        run, asyncio.run = asyncio.run, run_beside
        try:
            return self._loop.run_until_complete(cell)
        finally:
            asyncio.run = run


def compiled(code: str, name: str, *, has_value: bool) -> list[types.CodeType]:
    """The statements, and apart from them a last expression whose value is to be shown."""
    flags = _ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    try:
        tree: Any = compile(code, name, "exec", flags | _ast.PyCF_ONLY_AST, dont_inherit=True)
        parts = [(tree, "exec")]
        last = tree.body[-1] if tree.body and has_value else None
        if isinstance(last, _ast.Expr) and not is_silenced(code, last):
            parts.append((_ast.Expression(tree.body.pop().value), "eval"))
        return [compile(part, name, mode, flags, dont_inherit=True) for part, mode in parts]
    except (RecursionError, MemoryError):  # a tree takes more room than compiling the text does
        return [compile(code, name, "exec", flags, dont_inherit=True)]


async def awaited(parts: list[types.CodeType], variables: dict[str, Any]) -> Any:
    """If one part awaits, all run inside the loop."""
    for part in parts:
        value = eval(part, variables)  # noqa: S307
        if part.co_flags & CO_COROUTINE:
            value = await value
    return value


def is_silenced(code: str, last: Any) -> bool:
    """Whether a semicolon follows the last expression, outside a comment."""
    if ";" not in code:
        return False
    rest = b"\n".join(code.encode().splitlines()[last.end_lineno - 1 :])[last.end_col_offset :]
    return b";" in re.sub(rb"#.*", b"", rest)


def print_traceback(error: BaseException) -> None:
    """It starts at the code's first own line."""
    calls = error.__traceback__
    while calls and not calls.tb_frame.f_code.co_filename.startswith("<code"):
        calls = calls.tb_next
    with contextlib.suppress(Exception):
        traceback.print_exception(type(error), error, calls)


def limit_behind(error: BaseException) -> str | None:
    if isinstance(error, MemoryError):
        return "memory"
    return LIMIT_OF_ERRNO.get(error.errno or 0) if isinstance(error, OSError) else None


def saved(code: str, path: str) -> str:
    with open(path, "w", encoding="utf-8") as file:
        file.write(code)
    return path


def plain(value: Any) -> Any:
    """What numpy, pandas and dates turn into as JSON."""
    for method in ("tolist", "to_dict", "isoformat"):
        if hasattr(value, method):
            return getattr(value, method)()
    raise TypeError(f"`result` holds a {type(value).__name__}, which is not JSON. Convert it.")


encode = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=plain
).encode
