"""Puts plain text on the desktop: by the session's D-Bus on Linux, and by `osascript` on macOS."""

import asyncio
import contextlib
import html
import os
import subprocess
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from functools import partial
from typing import Any

Show = Callable[[str, str, asyncio.Event], Awaitable[bool]]
"""Takes a title and a body, sets the event once they are shown, and returns whether they were
clicked."""

_SERVICE = "org.freedesktop.Notifications"
_ANSWER_SECONDS = 10
_CLICK_SECONDS = 15 * 60
_OSASCRIPT = "/usr/bin/osascript"
_SCRIPT = "on run argv\ndisplay notification (item 2 of argv) with title (item 1 of argv)\nend run"
"""The texts are its arguments, and never part of it."""


def find(environment: Mapping[str, str] = os.environ, platform: str = sys.platform) -> Show | None:
    """The way to this user's desktop, if there may be one."""
    if platform == "darwin":
        return _show_on_mac if _is_at_home(environment) else None
    if platform == "linux" and (bus := session_bus(environment)):
        return partial(_show_on_bus, bus)
    return None


def session_bus(environment: Mapping[str, str]) -> str | None:
    """Its address. Codex gives a server none of the variables that name it."""
    if address := environment.get("DBUS_SESSION_BUS_ADDRESS"):
        return address if address.startswith("unix:") else None
    if not _is_at_home(environment):
        return None
    return f"unix:path={environment.get('XDG_RUNTIME_DIR') or f'/run/user/{os.getuid()}'}/bus"


def _is_at_home(environment: Mapping[str, str]) -> bool:
    """A process that was given a home folder of its own, as in a test, has no desktop."""
    import pwd

    with contextlib.suppress(KeyError):
        home = pwd.getpwuid(os.getuid()).pw_dir
        return os.path.realpath(environment.get("HOME", home)) == os.path.realpath(home)
    return False


async def _show_on_mac(title: str, body: str, shown: asyncio.Event) -> bool:
    """macOS gives a click to Script Editor, and not to us."""
    command = [_OSASCRIPT, "-e", _SCRIPT, "--", title, body]
    run = partial(subprocess.run, stdin=subprocess.DEVNULL, capture_output=True)
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        await asyncio.to_thread(run, command, timeout=_ANSWER_SECONDS)
    shown.set()
    return False


async def _show_on_bus(bus: str, title: str, body: str, shown: asyncio.Event) -> bool:
    from jeepney import DBusAddress, HeaderFields, MatchRule, message_bus, new_method_call
    from jeepney.wrappers import unwrap_msg

    service = DBusAddress("/org/freedesktop/Notifications", _SERVICE, _SERVICE)
    signals = MatchRule(type="signal", interface=_SERVICE)
    async with asyncio.timeout(_ANSWER_SECONDS) as patience, _connected(bus) as router:
        await router.send_and_get_reply(message_bus.AddMatch(signals))
        reply = await router.send_and_get_reply(new_method_call(service, "GetCapabilities"))
        [abilities] = unwrap_msg(reply)
        text = html.escape(body, quote=False) if "body-markup" in abilities else body
        actions = ["default", "Open the console"] if "actions" in abilities else []
        hints: dict[str, object] = {}
        values = "Mantlet", 0, "dialog-warning", title, text, actions, hints, -1
        with router.filter(signals, bufsize=64) as queue:
            notify = new_method_call(service, "Notify", "susssasa{sv}i", values)
            reply = await router.send_and_get_reply(notify)
            ours = reply.header.fields[HeaderFields.sender], *unwrap_msg(reply)
            shown.set()
            patience.reschedule(asyncio.get_running_loop().time() + _CLICK_SECONDS)
            while actions:
                signal = await queue.get()
                # Any program on the bus can send a signal, so only the one that we asked counts.
                if (signal.header.fields[HeaderFields.sender], *signal.body[:1]) == ours:
                    member = signal.header.fields[HeaderFields.member]
                    if member in ("ActionInvoked", "NotificationClosed"):
                        return bool(member == "ActionInvoked")
    return False


@contextlib.asynccontextmanager
async def _connected(bus: str) -> AsyncIterator[Any]:
    """jeepney's own way fails under uvloop, which cannot dial a socket by an abstract name."""
    from jeepney import message_bus
    from jeepney.bus import get_bus
    from jeepney.io.asyncio import DBusConnection, DBusRouter
    from jeepney.io.blocking import prep_socket

    streams = await asyncio.open_unix_connection(
        sock=await asyncio.to_thread(prep_socket, get_bus(bus))
    )
    async with DBusConnection(*streams) as connection, DBusRouter(connection) as router:
        await router.send_and_get_reply(message_bus.Hello())
        yield router
