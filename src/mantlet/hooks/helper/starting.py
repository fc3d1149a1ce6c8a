"""Starts a helper. Everything here runs in the helper's folder."""

import contextlib
import os
import socket
import subprocess
import sys


def start(folder: str, name: str, file: str | None) -> socket.socket:
    """A connection to the helper, which is started unless another hook has just done so.

    The socket listens before the helper runs, so hooks wait in its queue and none has to poll.
    """
    import fcntl

    address = f"{name}.sock"
    with open(f"{name}.lock", "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        connection = socket.socket(socket.AF_UNIX)
        if connection.connect_ex(address) == 0:
            return connection
        connection.close()
        dismiss(name)
        with socket.socket(socket.AF_UNIX) as listener, open(f"{name}.log", "wb") as log:
            listener.bind(address)
            listener.listen(socket.SOMAXCONN)
            connection = socket.socket(socket.AF_UNIX)
            connection.connect(address)
            # -E and -P: neither PYTHONPATH nor the current folder has a say in what is imported.
            python = [sys.executable, "-E", "-P", *(["-s"] if sys.flags.no_user_site else [])]
            words = [address, str(os.stat(address).st_ino), *([] if file is None else [file])]
            helper = subprocess.Popen(
                [*python, "-m", "mantlet.hooks.helper.server", *words],
                stdin=listener.fileno(),
                stdout=log,
                stderr=log,
                cwd=folder,
                env=os.environ | {"PATH": os.defpath},
                start_new_session=True,
            )
        helper.returncode = 0  # nobody waits for it
        lock.truncate(0)
        lock.write(f"{helper.pid}\n")
    return connection


def dismiss(name: str) -> None:
    """No hook reaches this helper any more, and it ends once it notices."""
    with contextlib.suppress(FileNotFoundError):
        os.remove(f"{name}.sock")
