"""Forks the kernel ahead of its first job, and becomes its watcher."""

from __future__ import annotations

import _socket  # `socket` takes milliseconds to import
import ctypes
import gc
import os
from typing import Any, NoReturn

from .kernel import Kernel
from .watch import Watcher

PR_SET_DUMPABLE = 4


def main(settings: dict[str, Any]) -> NoReturn:
    ours, theirs = _socket.socketpair()
    stdout, stderr = os.pipe(), os.pipe()
    gc.freeze()  # a collection would touch, and so copy, every page that the two share
    pid = os.fork()
    if not pid:
        ours.close()
        os.close(stdout[0])
        os.close(stderr[0])
        Kernel(settings, theirs).serve([stdout[1], stderr[1]])
    ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)  # keeps the job out of our memory
    theirs.close()
    os.close(stdout[1])
    os.close(stderr[1])
    Watcher(settings, pid, ours).serve([stdout[0], stderr[0]])
    os._exit(0)
