"""The process that keeps the engine open between hooks, so that each need not import it.

Start reading at `server.py`. The first hook starts it through `starting.py`, and `faults.py` says
what a client is told when there is no answer. This module holds what both ends must agree on. The
thin client imports it, so it imports only what is built into Python.

A request is `(client, event, environment)`, and the reply is the hook's output as bytes, or a
problem as text. Both are in `marshal`'s format: the two ends are one user and one Python.
"""

import _socket
import os
import sys

FOLDER = "helpers"
_PLACES = (
    *("HOME", "TMPDIR", "MANTLET_", "CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME"),
    *("XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME", "XDG_RUNTIME_DIR"),
)
"""Hooks that differ in variables that start so have other files to protect, so another helper."""
_PEER_UID = {"linux": (_socket.SOL_SOCKET, "SO_PEERCRED"), "darwin": (0, "LOCAL_PEERCRED")}
_PRIME = 2**64 - 59


class Fault(Exception):
    """Why there is no answer. The message may be shown, and gives the remedy."""


def is_supported() -> bool:
    """Whether this system has Unix sockets, and tells who is at their other end."""
    return sys.platform in _PEER_UID and hasattr(_socket, _PEER_UID[sys.platform][1])


def is_own_peer(connection: _socket.socket) -> bool:
    """Whether the other end is a process of this user."""
    level, option = _PEER_UID[sys.platform]
    credentials = connection.getsockopt(level, getattr(_socket, option), 128)
    uid = credentials[4:8]  # the second field of both `ucred` and `xucred`
    return int.from_bytes(uid, sys.byteorder) == os.geteuid()


def place_of(file: str | None) -> tuple[str, str]:
    """The folder of the helper for this config, and the name of its socket, lock and log there.

    The folder is in the default state, which is protected whichever state a config names.
    """
    state = os.environ.get("MANTLET_STATE", "")
    is_address = not os.path.isabs(state) and (":" in state or "=" in state)
    if state and not is_address:  # made absolute for the helper, which runs in another folder
        state = os.environ["MANTLET_STATE"] = os.path.abspath(os.path.expanduser(state))
    elif sys.platform == "linux":
        base = os.environ.get("XDG_STATE_HOME", "").strip()
        state = f"{base if os.path.isabs(base) else os.path.expanduser('~/.local/state')}/mantlet"
    else:
        import platformdirs

        state = platformdirs.user_state_dir("mantlet", appauthor=False)
    variables = sorted((key, os.environ[key]) for key in os.environ if key.startswith(_PLACES))
    # Hosts may share a home folder, and one user may have several copies of Mantlet.
    identity = ascii((os.uname().nodename, sys.prefix, __file__, file, variables))
    return os.path.join(state, FOLDER), f"{int.from_bytes(identity.encode()) % _PRIME:016x}"
