"""Opens the state that a command's -c names. None of this makes a state."""

import argparse
import asyncio
from collections.abc import Awaitable, Callable
from contextlib import closing
from typing import TypeVar

from mantlet.audit import AuditLog
from mantlet.config import state_location
from mantlet.identity.local import local_caller
from mantlet.store import Store, is_unmade, open_store

T = TypeVar("T")


def has_state(args: argparse.Namespace) -> bool:
    return not is_unmade(state_location(args.config))


def opened_state(args: argparse.Namespace) -> closing[Store]:
    return closing(open_store(state_location(args.config), create=False))


def with_state(args: argparse.Namespace, use: Callable[[Store, AuditLog], Awaitable[T]]) -> T:
    async def work() -> T:
        with opened_state(args) as store:
            return await use(store, await AuditLog.open(store))

    return asyncio.run(work())


def operator() -> str:
    """Who the audit log says has made a change."""
    return f"{local_caller('').subject} at the command line"
