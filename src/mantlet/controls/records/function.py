"""Attributes from the operator's own Python function, sync or async."""

import asyncio
import hashlib
import importlib
import importlib.util
import inspect
import os
import sys
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType

from mantlet.controls.records.source import LookupFailed
from mantlet.model import SetupError


class FunctionSource:
    """Calls the function, on threads of its own if it is not async."""

    def __init__(self, reference: str, concurrency: int) -> None:
        self._function = _imported(reference)
        # Its own threads, so that a stuck function cannot starve the rest of the gateway.
        self._threads = ThreadPoolExecutor(concurrency, "mantlet-records")

    async def fetch(self, record_id: str) -> object:
        try:
            if inspect.iscoroutinefunction(self._function):
                return await self._function(record_id)
            answer = await asyncio.wrap_future(self._threads.submit(self._call, record_id))
            return await answer if inspect.isawaitable(answer) else answer
        except (Exception, SystemExit) as error:
            raise LookupFailed(f"the function raised {_described(error)}") from None

    async def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _call(self, record_id: str) -> object:
        try:
            return self._function(record_id)
        except StopIteration as error:  # a future cannot carry it, and would never finish
            raise RuntimeError from error


def _imported(reference: str) -> Callable[[str], object]:
    place, _, name = reference.rpartition(":")
    try:
        module = _from_file(place) if place.endswith(".py") else importlib.import_module(place)
    except ModuleNotFoundError as error:
        raise SetupError(
            f"cannot import {place}: there is no module {error.name}. Install it beside Mantlet."
        ) from None
    except (Exception, SystemExit) as error:
        raise SetupError(f"importing {place} raised {_described(error)}. Correct it.") from None
    function: Callable[[str], object] | None = getattr(module, name, None)
    if not callable(function):
        raise SetupError(f"{place} has no function {name}. Define it, or correct the name.")
    return function


def _from_file(path: str) -> ModuleType:
    """Runs the file once, under a name that can shadow no other module."""
    name = f"_mantlet_records_{hashlib.sha256(os.fsencode(path)).hexdigest()[:16]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        if spec is None or spec.loader is None:
            raise ImportError
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _described(error: BaseException) -> str:
    """The exception's type and place. Its message may hold a secret."""
    if isinstance(error, SyntaxError):
        return f"SyntaxError at line {error.lineno}"
    frame, line = list(traceback.walk_tb(error.__traceback__))[-1]
    return f"{type(error).__name__} at {os.path.basename(frame.f_code.co_filename)}:{line}"
