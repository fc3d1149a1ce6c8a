"""Runs a module's rows under a cap on memory and CPU time, which their own children inherit.

python -m tests.bounds.capped MODULE [CPU_SECONDS]
"""

import asyncio
import contextlib
import inspect
import json
import resource
import sys
import tempfile
import time
import traceback
from unittest import mock

from mantlet.model import Refused
from tests.bounds.rows import PASSES, STOPPED, rows_in
from tests.soak.evidence import FULL_SIZE

MEMORY_BYTES = 1 << 30
CPU_SECONDS = 120 if FULL_SIZE else 30
"""For each row. It catches a blow-up, and is no measure of speed."""


def outcome(row, size):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        try:
            passed = row.probe(size)
            passed = asyncio.run(passed) if inspect.iscoroutine(passed) else passed
        except Exception as error:
            if row.says and row.says in str(error):
                return STOPPED
            if isinstance(error, Refused):
                return error.rule
            traceback.print_exc()
            return type(error).__name__
    return PASSES if passed else STOPPED


def inside_and_past(row):
    with contextlib.ExitStack() as stack:
        for name, value in () if FULL_SIZE else row.lowered.items():
            stack.enter_context(mock.patch.object(row.module, name, value))
        return [outcome(row, row.value), outcome(row, row.value + 1)]


def main(module, cpu_seconds=CPU_SECONDS):
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for row in (it for it in rows_in(module) if it.probe):
        until = int(time.process_time()) + int(cpu_seconds)
        resource.setrlimit(resource.RLIMIT_CPU, (until, resource.getrlimit(resource.RLIMIT_CPU)[1]))
        with contextlib.redirect_stdout(sys.stderr):
            outcomes = inside_and_past(row)
        print(json.dumps([row.what, outcomes]), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
