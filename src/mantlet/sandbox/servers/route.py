"""A sandbox's one way out: the egress proxy, on a socket that is mounted inside."""

import contextlib
import os
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from pathlib import Path

from mantlet.egress import EgressDecision, EgressProxy
from mantlet.guards.url.guard import Target, UrlGuard
from mantlet.sandbox.servers.grants import PYTHON
from mantlet.system.children import Janitor

OnDecision = Callable[[EgressDecision], Awaitable[None]]

_SOCKET = "proxy"
_FORWARDER = Path(__file__).with_name("forwarder.py")


@contextlib.asynccontextmanager
async def route(
    guard: UrlGuard,
    on_decision: OnDecision,
    state: str,
    on_target: Callable[[Target], Awaitable[None]] | None = None,
) -> AsyncIterator[str]:
    """Yield the socket's path. It is in the state folder, out of every other sandbox's sight."""
    folder = os.path.join(state, f"egress-{secrets.token_hex(8)}")
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(Janitor(f'rm -f "$1/{_SOCKET}"; rmdir "$1"', folder).run)
        os.mkdir(folder, 0o700)
        fd = os.open(folder, os.O_RDONLY)
        stack.callback(os.close, fd)
        # A socket's address holds only 107 bytes.
        proxy = EgressProxy(
            guard, on_decision, path=f"/proc/self/fd/{fd}/{_SOCKET}", on_target=on_target
        )
        await proxy.start()
        stack.push_async_callback(proxy.close)
        # Root's sandboxes run as another user. The folder is what keeps other users out.
        os.chmod(_SOCKET, 0o666, dir_fd=fd)  # noqa: S103
        yield os.path.join(folder, _SOCKET)


def through(socket: str, command: Sequence[str]) -> list[str]:
    """`command`, with a forwarder beside it and the proxy variables that point there."""
    return [PYTHON, "-I", "-S", "-B", "-c", _FORWARDER.read_text("utf-8"), socket, *command]
