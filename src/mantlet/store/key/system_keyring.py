"""The system's keyring. It is asked in a child process, since a locked one may never answer."""

import asyncio
import contextlib
import os
import sys
from pathlib import Path

import platformdirs

_PATIENCE_SECONDS = 3
_SERVICE = "Mantlet"
_ASK = """
import sys, keyring
service, entry = sys.argv[1:]
if secret := sys.stdin.read():
    keyring.set_password(service, entry, secret)
found = keyring.get_password(service, entry)
if not found and keyring.get_keyring().priority <= 0:  # a disabled keyring finds nothing
    sys.exit(1)
print(found or "")
"""


def serves(folder: str | None) -> bool:
    """Only the account's default state: any other folder may be moved to another machine."""
    if folder != platformdirs.user_state_dir("mantlet", appauthor=False):
        return False
    if sys.platform == "win32":
        return True
    import pwd

    try:  # A keyring belongs to the account, whatever HOME says.
        return Path(folder).is_relative_to(pwd.getpwuid(os.getuid()).pw_dir)
    except KeyError:
        return False


async def read(entry: str) -> bytes | None:
    """The entry's secret: empty if there is none, and `None` if the keyring is absent or locked."""
    return await _ask(entry, b"")


async def write(entry: str, secret: str) -> bool:
    """Whether the keyring took the secret, and gives it back."""
    return await _ask(entry, secret.encode()) == secret.encode()


def _environment() -> dict[str, str]:
    """MCP clients start a server with few variables, and Linux's keyring is found by one."""
    env = dict(os.environ)
    if sys.platform == "linux" and os.path.exists(bus := f"/run/user/{os.getuid()}/bus"):
        env.setdefault("DBUS_SESSION_BUS_ADDRESS", f"unix:path={bus}")
    return env


async def _ask(entry: str, secret: bytes) -> bytes | None:
    pipe, nowhere = asyncio.subprocess.PIPE, asyncio.subprocess.DEVNULL
    # -P, or a module in the working folder, which an agent may write, would be imported.
    argv = sys.executable, "-P", "-c", _ASK, _SERVICE, entry
    try:
        child = await asyncio.create_subprocess_exec(
            *argv, stdin=pipe, stdout=pipe, stderr=nowhere, env=_environment()
        )
    except OSError:
        return None
    try:
        async with asyncio.timeout(_PATIENCE_SECONDS):
            answer, _ = await child.communicate(secret)
            return answer.strip() if child.returncode == 0 else None
    except TimeoutError:
        return None
    finally:
        with contextlib.suppress(ProcessLookupError):
            child.kill()
        await child.wait()
