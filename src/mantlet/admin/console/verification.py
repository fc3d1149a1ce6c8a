"""Runs `mantlet audit verify` now and then, and keeps what it said.

It is the command itself, so the console claims what that claims and no more. As another process,
it slows no page however long the log is. It is given the console's state and the key, and not the
config, which may have a typo or name another state by now.
"""

import asyncio
import contextlib
import os
import sys
import time
from asyncio.subprocess import DEVNULL, PIPE, STDOUT
from typing import Literal, NamedTuple

from mantlet.admin.console.config_file import audit_key_file
from mantlet.audit.signing import Signer
from mantlet.model import SetupError

_PAUSE_SECONDS = 60
_PAUSE_FACTOR = 20
"""On a long log, the pause is this many times as long as the check."""

Outcome = Literal["intact", "tampered", "unknown"]


class AuditVerdict(NamedTuple):
    """What one run of `mantlet audit verify` said."""

    outcome: Outcome
    lines: list[str]
    started: float


class Verification:
    """Repeats the check in the background, and sooner when it is asked to."""

    def __init__(self, config: str | None, state: str) -> None:
        self.verdict: AuditVerdict | None = None
        self._config, self._state = config, state
        self._asked = asyncio.Event()
        self._is_running = False

    @property
    def is_busy(self) -> bool:
        return self._is_running or self._asked.is_set()

    def ask(self) -> None:
        self._asked.set()

    async def keep_verifying(self) -> None:
        while True:
            self._asked.clear()
            self._is_running, started, began = True, time.time(), time.monotonic()
            self.verdict = AuditVerdict(*await self._verify(), started)
            self._is_running = False
            pause = max(_PAUSE_SECONDS, _PAUSE_FACTOR * (time.monotonic() - began))
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._asked.wait(), pause)

    async def _verify(self) -> tuple[Outcome, list[str]]:
        # With -P, no file in the current folder is taken for a module.
        command = [sys.executable, "-P", "-X", "utf8", "-m", "mantlet"]
        command += ["audit", "verify", f"--config={os.devnull}"]
        env = os.environ | {"MANTLET_STATE": self._state}
        try:
            if key_file := audit_key_file(self._config):
                command.append(f"--key={Signer.from_file(key_file).public()}")
            process = await asyncio.create_subprocess_exec(
                *command, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT, env=env
            )
        except SetupError as error:
            return "unknown", [f"The log's key is not known: {error}"]
        except OSError as error:
            return "unknown", [f"The check could not be started: {error.strerror}."]
        try:
            output, _ = await process.communicate()
        except asyncio.CancelledError:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            await process.communicate()
            raise
        lines = output.decode(errors="replace").splitlines()
        if process.returncode == 0:
            return "intact", lines
        # Python also exits with 1 when it crashes.
        found = process.returncode == 1 and any(line.startswith("Tampered") for line in lines)
        return "tampered" if found else "unknown", lines
