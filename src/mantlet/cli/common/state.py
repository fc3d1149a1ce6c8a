"""Opens the state that a command's -c names. It is made only on request."""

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


def opened_state(args: argparse.Namespace, *, create: bool = False) -> closing[Store]:
    return closing(open_store(state_location(args.config), create=create))


def with_state(
    args: argparse.Namespace,
    use: Callable[[Store, AuditLog], Awaitable[T]],
    *,
    create: bool = False,
) -> T:
    async def work() -> T:
        with opened_state(args, create=create) as store:
            return await use(store, await AuditLog.open(store))

    return asyncio.run(work())


def operator() -> str:
    """Who the audit log says has made a change."""
    return f"{local_caller('').subject} at the command line"
