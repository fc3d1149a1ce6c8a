"""Decides every mount of a command's sandbox.

The home folder and /tmp are the command's own, kept in Mantlet's cache: one home for each project,
one /tmp for each conversation. The user's caches show through, under an overlay. So tools use
their caches as usual, and nothing outside a sandbox ever reads what they left there.
"""

import contextlib
import fcntl
import hashlib
import os
import shutil
import stat
import time
from collections.abc import Container, Iterable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from mantlet.sandbox.command import environment, rules
from mantlet.sandbox.command.git import repository_of, settle_index
from mantlet.sandbox.command.project import Survey
from mantlet.sandbox.command.reserving import placeholders, setting_aside
from mantlet.sandbox.command.toolchain import Toolchain, ignored_by_user, settings_files
from mantlet.sandbox.contract import SCRATCH, Unavailable
from mantlet.sandbox.servers.grants import Grants, follow, is_under, text_of
from mantlet.sandbox.view import outermost
from mantlet.system.cache import cache_folder

OURS = "/run/mantlet"
"""Inside, the folder with the first process's code and the proxy's socket."""
_NO_HOME = "/run/home"
_SCRATCH_SECONDS = 7 * 24 * 3600


class Mount(NamedTuple):
    """What stands at one path inside."""

    kind: Literal["read", "write", "link", "folder", "cache"]
    source: str = ""
    """The host's path, or a link's text. A `folder` is empty."""
    changes: str = ""
    """For a cache, the folder whose `upper` lies over it, and whose `work` the kernel needs."""
    keeps_changes: bool = False
    identity: tuple[int, int] | None = None
    """The device and inode to be found there, if another command could swap the path for a link."""


class Layout:
    """The mounts and variables of one command. What it makes on disk ends with `stack`."""

    def __init__(
        self, roots: Sequence[str], protected: Sequence[str], stack: contextlib.ExitStack
    ) -> None:
        self._stack = stack
        self._store = cache_folder() / "exec"
        home = os.path.realpath(os.path.expanduser("~"))
        self._home = _NO_HOME if home in rules.SHARED_FOLDERS else home
        self._protected = [os.path.realpath(path) for path in protected]
        self.roots = outermost(map(os.path.realpath, roots))
        self._check(protected)
        self.mounts: dict[str, Mount] = {}
        self.env = environment.variables(os.environ, self._home, self.roots)
        self._folder = ""

    def _check(self, protected: Sequence[str]) -> None:
        for root in self.roots:
            if not os.path.isdir(root):
                raise Unavailable(f"{root} is not a folder. Name the project's with --root.")
            is_system = root == "/" or is_under(root, ("/proc", "/sys", "/dev", "/etc"))
            if is_system or is_under(self._home, [root]) or is_under(root, self._protected):
                raise Unavailable(
                    f"{root} cannot be made writable, since it holds your own settings, the "
                    "system's or Mantlet's. Change to a project's folder, or name one with --root."
                )
            if os.geteuid() == 0 and (info := os.stat(root)).st_uid and not info.st_mode & 0o002:
                raise Unavailable(
                    f"{root} belongs to another user, and root has no special rights in the "
                    "sandbox. Run this as the folder's owner."
                )
        for path in protected:
            if any(is_under(link, self.roots) for link in follow(path)[1]):
                raise Unavailable(
                    f"the way to {path} is a link inside the project, which the command could "
                    "replace. Use the real path."
                )

    def kept_path(self, kind: str, *key: str) -> Path:
        """Where in the cache one thing of this kind is kept. Its parent exists."""
        os.makedirs(self._store, 0o700, exist_ok=True)
        os.makedirs(self._store / kind, 0o700, exist_ok=True)
        return self._store / kind / hashlib.sha256(os.fsencode("\0".join(key))).hexdigest()[:24]

    def fill(
        self,
        program: str,
        conversation: Sequence[str],
        folder: str,
        ours: str,
        readable: Sequence[str],
    ) -> None:
        """`folder` is empty, and lasts as long as the command. `ours` is to be seen at `OURS`.

        `readable` are patterns of paths that stay open although they look like credentials.
        """
        self._folder, cwd = folder, os.getcwd()
        survey = Survey(readable)

        # 1. The project, with git's folder if that lies outside it.
        trees = [found for root in self.roots if (found := repository_of(root, self._home))]
        trees = [(tree, git) for tree, git in trees if not is_under(git, self._protected)]
        writable = outermost([*self.roots, *(git for _, git in trees)])
        unlisted = [path for root in self.roots for path in self._reserve(root, rules.RESERVED)]
        for top in outermost([*writable, *(tree for tree, _ in trees)]):
            survey.search(top)
        for git in survey.repositories:
            if is_under(git, writable) and not os.path.exists(f"{git}/gitdir"):
                self._reserve(git, rules.RESERVED_IN_GIT)
        for path in self._protected:
            if is_under(path, writable) and not Path(path).suffix and not os.path.exists(path):
                os.makedirs(path, 0o700, exist_ok=True)
        watched = [
            path for path in (*survey.read_only, *self._protected) if is_under(path, writable)
        ]
        self._stack.enter_context(setting_aside(self.roots, watched))

        # 2. The system and the toolchain.
        grants = Grants(writable)
        for path in (*writable, *(tree for tree, _ in trees)):
            grants.grant(path)
        Toolchain(grants, self.env, writable).show(program)
        view = grants.view(writable=writable, ours=(), protected=self._protected, cwd="/")
        for path in view.paths:
            if not is_under(path, ("/usr", "/etc", "/sys", *writable)):
                survey.search(path, is_deep=False)
        shown = (*writable, *view.paths)
        self.mounts = {
            SCRATCH: Mount("write", self._scratch(conversation)),
            self._home: Mount("write", _made(self.kept_path("home", *self.roots))),
            OURS: Mount("read", ours),
            **{k: Mount("link", text) for k, text in view.links.items() if not is_under(k, shown)},
            **{path: Mount("read", path) for path in view.paths},
            **{path: Mount("write", path) for path in writable},
        }
        self._add_caches([*shown, *self._protected])
        if not any(is_under(path, [cwd]) for path in self.mounts) and not is_under(cwd, shown):
            self.mounts[cwd] = Mount("folder")

        # 3. What runs later is read-only, and settings lose their logins.
        for path in _real(survey.read_only, writable):
            if path not in writable:
                self.mounts[path] = Mount("read", path, identity=_identity(path))
        copies = {f"{self._home}/{name}": "" for name in rules.SHELL_PROFILES}
        for file in filter(os.path.isfile, settings_files(os.environ, writable)):
            text = environment.without_secrets(text_of(file), only_settings=file.endswith("npmrc"))
            copies[self._place_of(file, shown)] = text
        copies |= {k: text for file, text in survey.copies.items() for k in _real([file], shown)}
        for path, text in copies.items():
            self.mounts[path] = Mount("read", self._file(text))

        # 4. Credentials and Mantlet's own files cannot be opened.
        closed = outermost([*_real(survey.closed, shown), *view.hidden])
        self.mounts = {k: mount for k, mount in self.mounts.items() if not is_under(k, closed)}
        self.mounts |= {path: Mount("read", self._closed_like(path)) for path in closed}
        for tree, _ in trees:
            settle_index(tree, closed)
        self._tell_git([*closed, *unlisted], [tree for tree, _ in trees] or self.roots, writable)
        self._make_mount_points()

    def _reserve(self, folder: str, wanted: dict[str, str | None]) -> list[str]:
        ledger = self.kept_path("placeholders", folder)
        return self._stack.enter_context(placeholders(folder, wanted, ledger))

    def _add_caches(self, taken: Sequence[str]) -> None:
        """Only one overlay at a time may write a folder. A second command's changes do not last."""
        changes = _made(self.kept_path("changes", *self.roots))
        self._stack.callback(os.close, lock := os.open(changes, os.O_RDONLY))
        is_alone = False
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_alone = True
        for name in rules.CACHES_IN_HOME:
            real = os.path.realpath(path := f"{self._home}/{name}")
            overlaps = is_under(real, taken) or any(is_under(other, [real]) for other in taken)
            if os.path.isdir(real) and not overlaps and not is_under(path, taken):
                own = f"{changes}/{name.replace('/', '-')}"
                for part in ("upper", "work"):
                    os.makedirs(f"{own}/{part}", exist_ok=True)
                self.mounts[path] = Mount("cache", real, own, is_alone)

    def _scratch(self, conversation: Sequence[str]) -> str:
        if not conversation:
            return _made(Path(self._folder, "tmp"))
        scratch = self.kept_path("tmp", *conversation)
        if not scratch.exists():
            for old in scratch.parent.iterdir():
                with contextlib.suppress(OSError):
                    if time.time() - old.stat().st_mtime > _SCRATCH_SECONDS:
                        shutil.rmtree(old, ignore_errors=True)
        os.utime(_made(scratch))
        return str(scratch)

    def _place_of(self, file: str, shown: Sequence[str]) -> str:
        """Where a copy must stand for a tool to find it under the name `file`."""
        real = os.path.realpath(file)
        if is_under(file, shown):
            return real
        given = os.path.expanduser("~")
        return f"{self._home}/{os.path.relpath(file, given)}" if is_under(file, [given]) else file

    def _file(self, text: str) -> str:
        path = Path(self._folder, os.urandom(8).hex())
        path.write_text(text, encoding="utf-8", errors="surrogateescape")
        return str(path)

    def _closed_like(self, path: str) -> str:
        """Something that nobody inside may open, and in which git sees no change from `path`."""
        info = os.stat(path)
        if stat.S_ISDIR(info.st_mode):
            os.mkdir(closed := f"{self._folder}/{os.urandom(8).hex()}", 0)
            return closed
        os.truncate(closed := self._file(""), info.st_size)
        os.utime(closed, ns=(info.st_atime_ns, info.st_mtime_ns))
        os.chmod(closed, info.st_mode & stat.S_IXUSR)
        return closed

    def _tell_git(self, paths: list[str], trees: Sequence[str], writable: Sequence[str]) -> None:
        """`git add -A` must pass over placeholders, and over files that it cannot read."""
        names = [os.path.relpath(k, tree) for k in paths for tree in trees if is_under(k, [tree])]
        patterns = ["/" + "".join(f"\\{c}" if c in "\\*?[ " else c for c in name) for name in names]
        ignored = self._file("\n".join([ignored_by_user(os.environ, writable), *patterns, ""]))
        os.rename(ignored, f"{self.mounts[OURS].source}/ignore")
        settings = {
            "core.excludesFile": f"{OURS}/ignore",
            "core.checkStat": "minimal",
            "core.trustctime": "false",
        }
        self.env = environment.with_git_settings(self.env, settings)

    def _make_mount_points(self) -> None:
        """In the home folder and /tmp, where an earlier command may have left a link on the way."""
        for path, mount in sorted(self.mounts.items()):
            above = mount_above(path, self.mounts)
            if above is None or self.mounts[above].source in (above, ""):
                continue
            place = Path(self.mounts[above].source)
            *folders, name = Path(path).relative_to(above).parts
            for step in folders:
                _clear(place := place / step, stat.S_IFDIR)
            if mount.kind == "link":
                if not ((place / name).is_symlink() and os.readlink(place / name) == mount.source):
                    _clear(place / name, None)
                    os.symlink(mount.source, place / name)
                del self.mounts[path]
            else:
                is_folder = mount.kind == "folder" or os.path.isdir(mount.source)
                _clear(place / name, stat.S_IFDIR if is_folder else stat.S_IFREG)


def mount_above(path: str, mounts: Container[str]) -> str | None:
    """The nearest of `mounts` that `path` lies in."""
    while (path := os.path.dirname(path)) != "/":
        if path in mounts:
            return path
    return None


def _clear(path: Path, kind: int | None) -> None:
    """Leave a folder or a regular file at `path`, or nothing."""
    with contextlib.suppress(FileNotFoundError):
        found = stat.S_IFMT(path.lstat().st_mode)
        if found == kind:
            return
        (shutil.rmtree if found == stat.S_IFDIR else os.unlink)(path)
    with contextlib.suppress(FileExistsError):
        if kind == stat.S_IFDIR:
            path.mkdir()
        elif kind == stat.S_IFREG:
            os.mknod(path)


def _identity(path: str) -> tuple[int, int]:
    """Of the file at `path`. If a link is on the way by now, one that no file has."""
    fd = os.open(path, os.O_PATH)
    try:
        info = os.fstat(fd)
        return (info.st_dev, info.st_ino) if os.readlink(f"/proc/self/fd/{fd}") == path else (0, 0)
    finally:
        os.close(fd)


def _made(folder: Path) -> str:
    folder.mkdir(0o700, exist_ok=True)
    return str(folder)


def _real(paths: Iterable[str], shown: Sequence[str]) -> list[str]:
    """Where those of `paths` lead that exist and would be seen."""
    existing = map(os.path.realpath, filter(os.path.exists, paths))
    return [path for path in existing if is_under(path, shown)]
