"""What it takes for git to work in the sandbox. git itself is never run outside it."""

import os
import stat
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from mantlet.sandbox.command import rules
from mantlet.sandbox.command.toolchain import git_setting
from mantlet.sandbox.servers.grants import is_under, text_of


def repository_of(root: str, home: str) -> tuple[str, str] | None:
    """The work tree that `root` is in and git's folder for it, which may both lie outside it."""
    for tree in (Path(root), *Path(root).parents):
        if Path(home).is_relative_to(tree) or str(tree) in rules.SHARED_FOLDERS:
            break
        with suppress(OSError):
            if stat.S_ISDIR(os.lstat(tree / ".git").st_mode):
                return str(tree), str(tree / ".git")
            # An earlier command may have written this pointer, so it counts only if the
            # repository points back.
            own = _own_folder(tree)
            back = text_of(own / "gitdir").strip().replace("\0", "")
            if own.parent.name == "worktrees" and os.path.normpath(own / back) == f"{tree}/.git":
                is_repository = (own.parent.parent / "objects").is_dir()
                return (str(tree), str(own.parent.parent)) if is_repository else None
            is_module = str(tree) in git_setting(f"{own}/config", "worktree")
            return (str(tree), str(own)) if is_module else None
    return None


def settle_index(tree: str, closed: Sequence[str]) -> None:
    """Spare git from reading a closed file that it tracks.

    It reads those that are from the same second as its index, as after a clone, in case they have
    changed since. If no tracked file has, the index can be dated a second later.
    """
    with suppress(OSError):
        info = os.lstat(index := _own_folder(Path(tree)) / "index")
        written, next_second = info.st_mtime, int(info.st_mtime) + 1
        times = (os.stat(path).st_mtime for path in closed if is_under(path, [tree]))
        if not stat.S_ISREG(info.st_mode) or not any(
            next_second - 1 <= changed <= written for changed in times
        ):
            return
        time.sleep(min(1, max(0, next_second - time.time())))
        listed = index.read_bytes()
        for folder, below, files in os.walk(tree):
            below[:] = set(below) - {".git", *rules.NOT_SEARCHED}
            for path in (Path(folder, name) for name in files):
                is_newer = written < path.lstat().st_mtime < next_second
                if is_newer and _may_list(listed, os.fsencode(path.relative_to(tree))):
                    return
        if os.lstat(index).st_mtime == written:
            os.utime(index, (next_second, next_second), follow_symlinks=False)


def _may_list(index: bytes, name: bytes) -> bool:
    """An entry has its name's length before the name, unless the index is of a rarer version."""
    return index[7:8] != b"\2" or bytes([len(name) % 256]) + name + b"\0" in index


def _own_folder(tree: Path) -> Path:
    named = text_of(tree / ".git").removeprefix("gitdir:").strip().replace("\0", "")
    return Path(os.path.realpath(tree / (named or ".git")))
