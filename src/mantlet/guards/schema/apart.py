"""Runs a heavy schema check in a process of its own.

The validator holds the interpreter's lock until it is done, so in a thread it would still stop
every other call. The process ends with its one check, whose steps `cost.py` bounds.
"""

import contextlib
import json
import os
import pickle
import subprocess
import sys
from collections.abc import Collection
from typing import Any

from mantlet.model import Json, Refused

_START = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as apart; apart.main()"
_NEEDED = ("SYSTEMROOT", "LD_LIBRARY_PATH")
"""The only variables that it is given. Python itself may need them to start."""


def check_apart(schema: Any, exact: Collection[str], arguments: Json) -> None:
    """Blocks, and raises what `SchemaGuard.check` would, or `OSError` if no process can start."""
    done = subprocess.run(
        [sys.executable, "-I", "-c", _START, *sys.path],
        input=pickle.dumps((schema, list(exact), arguments)),
        capture_output=True,
        env={name: os.environ[name] for name in _NEEDED if name in os.environ},
        start_new_session=True,  # a Ctrl-C is for the gateway, which may yet finish the call
        check=False,
    )
    if done.returncode:
        raise RuntimeError(f"the schema's check ended with status {done.returncode}")
    if refusal := json.loads(done.stdout):
        raise Refused(*refusal)


def main() -> None:
    """Reads what `check_apart` writes, and prints the refusal or `null`."""
    from mantlet.guards.schema.guard import SchemaGuard

    with contextlib.suppress(AttributeError, OSError):
        os.nice(10)
    schema, exact, arguments = pickle.load(sys.stdin.buffer)  # noqa: S301 - from our parent
    refusal = None
    try:
        SchemaGuard(schema, exact).check(arguments)
    except Refused as refused:
        refusal = refused.rule, refused.message, refused.detail
    json.dump(refusal, sys.stdout)
