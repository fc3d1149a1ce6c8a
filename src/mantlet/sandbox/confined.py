"""A command in a sandbox on the host's own kernel, whichever tier started it."""

import asyncio
import os
from collections.abc import Sequence
from typing import Protocol

from mantlet.sandbox.seccomp.listener import DenialListener
from mantlet.system.children import Child

_TRIAL_SECONDS = 20


class CommandWrapper(Protocol):
    """Whatever makes a command start inside it, such as a cgroup."""

    def wrap(self, argv: Sequence[str], /) -> Sequence[str]: ...


class Confined:
    """A command that is running in its sandbox."""

    def __init__(self, child: Child, listener: DenialListener | None) -> None:
        self.child = child
        """Its stdio and exit code are the command's. When it ends, so does all that is inside."""
        self._listener = listener

    def close(self) -> None:
        """Call this once the child has gone. Twice does no harm."""
        if self._listener:
            self._listener.close()

    async def succeed(self) -> None:
        """See a trial to its end. If it fails, raise `OSError` with what it said."""
        child = self.child
        try:
            if await child.wait(_TRIAL_SECONDS) != 0:
                await child.kill()
                said = await asyncio.to_thread(os.read, child.stderr, 2000)
                raise OSError(said.decode(errors="replace").strip() or "it gave no reason")
        finally:
            self.close()
            for fd in (child.stdin, child.stdout, child.stderr):
                os.close(fd)
            await child.kill()
