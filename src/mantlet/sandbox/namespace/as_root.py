"""How root starts a sandbox whose processes are not root, and still shows it root's files.

bubblewrap runs as a stand-in user, in a mount namespace where each granted path is mounted again
within its reach. Those mounts are id-mapped: root's files appear as the stand-in's, and what the
stand-in writes is stored as root's. The host's own mounts and permissions do not change.
"""

import ctypes
import os
import struct
import subprocess
import weakref
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from mantlet.sandbox.contract import Unavailable

STAND_IN = 65531
"""A user and group id that is given to no account. Daemons that run as `nobody` share that one."""

# These are shown as any user sees them, so root's private files there stay unreadable.
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc")
_STAGE = "/tmp"  # noqa: S108 - covered by a new file system, in the new namespace only

_OPEN_TREE, _MOVE_MOUNT, _MOUNT_SETATTR = 428, 429, 442  # on every architecture
_CLONE_NEWNS, _MS_REC, _MS_SLAVE = 0x20000, 0x4000, 0x80000
_AT_FDCWD, _AT_EMPTY_PATH, _AT_RECURSIVE = -100, 0x1000, 0x8000
_OPEN_TREE_CLONE, _MOVE_FROM_FD, _ATTR_IDMAP = 1, 4, 0x100000


class StandIn:
    """The unprivileged user that root's sandboxes run as."""

    def __init__(self, unshare: str, nsenter: str) -> None:
        self._nsenter = nsenter
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._mapping = _mapping(unshare)
        weakref.finalize(self, os.close, self._mapping)

    def stage(self, paths: Sequence[str], writable: Collection[str]) -> tuple[int, dict[str, str]]:
        """A mount namespace, and where in it the paths are that have been mounted again."""
        granted = [path for path in paths if path in writable or not _is_system(path)]
        # A thread can have a mount namespace of its own, and this one ends with its task.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(self._stage, granted, writable).result()

    def wrap(self, command: Sequence[str], namespace: int) -> list[str]:
        ids = f"--setuid={STAND_IN}", f"--setgid={STAND_IN}"
        return [self._nsenter, f"--mount=/proc/self/fd/{namespace}", *ids, "--", *command]

    def _stage(self, paths: list[str], writable: Collection[str]) -> tuple[int, dict[str, str]]:
        _check(self._libc.unshare(_CLONE_NEWNS))
        _check(self._libc.mount(None, b"/", None, ctypes.c_ulong(_MS_REC | _MS_SLAVE), None))
        places = {path: f"{_STAGE}/{n}" for n, path in enumerate(paths)}
        trees: dict[str, int] = {}
        try:
            for path in paths:
                flags = _OPEN_TREE_CLONE | _AT_RECURSIVE | os.O_CLOEXEC
                trees[path] = _check(self._call(_OPEN_TREE, _AT_FDCWD, os.fsencode(path), flags))
                # Unmapped, a read-only path still shows whatever any user may read.
                if not self._map(trees[path]) and path in writable:
                    raise Unavailable(
                        f"a sandbox started by root cannot write to {path}, because its file "
                        "system has no id-mapped mounts. Run Mantlet as an ordinary user."
                    )
            _check(self._libc.mount(b"tmpfs", _STAGE.encode(), b"tmpfs", None, b"mode=755"))
            for path, tree in trees.items():
                place = places[path]
                (os.mkdir if os.path.isdir(tree) else os.mknod)(place)
                _check(self._call(_MOVE_MOUNT, tree, b"", _AT_FDCWD, place.encode(), _MOVE_FROM_FD))
        finally:
            for tree in trees.values():
                os.close(tree)
        return os.open("/proc/thread-self/ns/mnt", os.O_RDONLY), places

    def _map(self, tree: int) -> bool:
        change = struct.pack("4Q", _ATTR_IDMAP, 0, 0, self._mapping)
        flags = _AT_EMPTY_PATH | _AT_RECURSIVE
        return self._call(_MOUNT_SETATTR, tree, b"", flags, change, len(change)) == 0

    def _call(self, *arguments: int | bytes) -> int:
        words = (ctypes.c_long(word) if isinstance(word, int) else word for word in arguments)
        return int(self._libc.syscall(*words))


def _check(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _is_system(path: str) -> bool:
    return any(map(Path(path).resolve().is_relative_to, _SYSTEM))


def _mapping(unshare: str) -> int:
    """A user namespace with no process in it, which is how the kernel is given a map of ids."""
    command = [unshare, "--user", "/bin/sh", "-c", "echo; read -r _"]
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, env={}
    ) as helper:
        if helper.stdout and (complaint := helper.stdout.readline().strip()):
            raise OSError(complaint.decode(errors="replace"))
        for name in ("uid_map", "gid_map"):
            Path(f"/proc/{helper.pid}/{name}").write_text(f"0 {STAND_IN} 1\n1 1 {STAND_IN - 1}\n")
        return os.open(f"/proc/{helper.pid}/ns/user", os.O_RDONLY)
