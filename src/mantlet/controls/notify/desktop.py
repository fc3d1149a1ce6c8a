"""Raises a notification on this machine's desktop, once for each hold or withheld tool."""

import asyncio
import contextlib
import hashlib
import logging
import shlex
import subprocess
import sys
import time
from collections.abc import Sequence
from functools import partial

from msgspec import Struct

from mantlet.config import Config
from mantlet.config.hooks import is_user_config
from mantlet.controls.approvals.stage import Pending
from mantlet.controls.notify import platforms
from mantlet.controls.notify.format import Notice, hold_notice, withheld_notice
from mantlet.controls.pins import PinEntry
from mantlet.model import Request
from mantlet.store import Store, StoreError, Transaction, notes
from mantlet.system.background import Background
from mantlet.system.text import printable

log = logging.getLogger("mantlet")

PER_MINUTE = 5
"""For all processes on one state together."""
_REMEMBERED = 512
_KEYS_PER_NOTICE = 64
_CLOSING_SECONDS = 2
_NOTE = "desktop.shown.1"


class _Shown(Struct):
    """The note in the state, by which processes agree."""

    keys: list[str] = []
    times: list[float] = []


class Desktop:
    """Decides what is shown. Unless the config asks for notifications, it does nothing."""

    def __init__(self, config: Config, store: Store, screen: "Screen") -> None:
        # With [auth], the callers sit at other machines.
        self._is_on = config.settings.desktop_notifications and config.settings.auth is None
        self._store, self._screen = store, screen
        is_named = config.file is not None and not is_user_config(config.file)
        self._console = ["console", *(["-c", str(config.file)] if is_named else [])]
        self._known: frozenset[str] = frozenset()
        self._showing = Background()

    def tell_of_hold(self, request: Request, pending: Pending) -> None:
        """For a front door whose client cannot put the question to its user."""
        if self._is_on and pending.approval.seconds_left and (call := pending.approval.details):
            hold = pending.approval.id
            self._tell([hold], hold_notice(request, hold, [found.rule for found in call.reasons]))

    def tell_of_withheld(self, entries: Sequence[PinEntry]) -> None:
        """For all that one review of a server withholds, whether it is news or not."""
        if self._is_on:
            keyed = {_key(entry): entry for entry in entries[:_KEYS_PER_NOTICE]}
            if news := [entry for key, entry in keyed.items() if key not in self._known]:
                self._tell(list(keyed), withheld_notice([*news, *entries[_KEYS_PER_NOTICE:]]))

    async def close(self) -> None:
        """A client may end its gateway right after a hold, so a notification gets a moment."""
        await self._showing.wait(_CLOSING_SECONDS)
        self._showing.cancel()
        await self._showing.wait()

    def _tell(self, keys: list[str], notice: Notice) -> None:
        if not self._known.issuperset(keys) and len(self._showing) < 2 * PER_MINUTE:
            self._showing.spawn(self._show(keys, notice))

    async def _show(self, keys: list[str], notice: Notice) -> None:
        if (show := platforms.find()) is None:
            return
        with contextlib.suppress(StoreError):  # the calls report a lasting fault
            is_ours, shown = await self._store.write(partial(_claim, keys))
            self._known = frozenset(shown.keys)
            if not is_ours:
                return
            command = printable(shlex.join(["mantlet", *self._console]))
            last = "\nNo more are shown for now." if len(shown.times) == PER_MINUTE else ""
            body = f"{notice.body}\nTo review it, run: {command}{last}"
            on_click = [*self._console, "--open", notice.page]
            await self._screen.show(show, notice.title, body, on_click)


class Screen:
    """Shows notifications, and opens the console on a click. It outlasts a reload of the config."""

    def __init__(self) -> None:
        self._waiting = Background()
        self._console: subprocess.Popen[bytes] | None = None

    async def show(self, show: platforms.Show, title: str, body: str, on_click: list[str]) -> None:
        """Return once it is shown, or cannot be. A click runs `mantlet` with `on_click`."""
        shown = asyncio.Event()

        async def until_clicked() -> None:
            try:
                if await show(title, body, shown):
                    await self._replace_console(_start(on_click))
            except Exception as error:  # as a rule there is no desktop, or nobody has clicked
                log.debug("a desktop notification has ended with %s", type(error).__name__)
            finally:
                shown.set()

        self._waiting.spawn(until_clicked())
        await shown.wait()

    async def close(self) -> None:
        """A console that nobody sees running must not stay behind."""
        self._waiting.cancel()
        await self._waiting.wait()
        await self._replace_console(None)

    async def _replace_console(self, console: subprocess.Popen[bytes] | None) -> None:
        earlier, self._console = self._console, console
        if earlier is not None:
            earlier.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                await asyncio.to_thread(earlier.wait, _CLOSING_SECONDS)


def _start(arguments: list[str]) -> subprocess.Popen[bytes]:
    # -E and -P: neither PYTHONPATH nor the current folder has a say in what is imported.
    command = [sys.executable, "-E", "-P", "-m", "mantlet", *arguments]
    # The link that it prints signs a browser in, and our own output goes to the agent's client.
    quiet = subprocess.DEVNULL
    return subprocess.Popen(
        command, stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True
    )


def _key(entry: PinEntry) -> str:
    named = ascii((entry.scope, entry.server, entry.kind, entry.name, entry.digest))
    return hashlib.sha256(named.encode()).hexdigest()[:16]


def _claim(keys: list[str], tx: Transaction) -> tuple[bool, _Shown]:
    """Whether this process is to show them: some are new, and the minute has room."""
    shown, now = notes.read(tx, _NOTE, _Shown) or _Shown(), time.time()
    new = [key for key in keys if key not in shown.keys]
    recent = [at for at in shown.times if 0 <= now - at < 60]
    if not new or len(recent) >= PER_MINUTE:
        return False, shown
    shown = _Shown([*shown.keys, *new][-_REMEMBERED:], [*recent, now])
    notes.write(tx, _NOTE, shown)
    return True, shown
