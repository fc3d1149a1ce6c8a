"""The path guard: which file does a path mean, and may it be touched?

The rules are tables in `rules`. `PathJail._admit` applies them, for every method alike.
"""

import errno
import io
import os
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any, BinaryIO, Literal, NamedTuple, TextIO, overload

from mantlet.guards import totals
from mantlet.guards.contract import lifted
from mantlet.guards.path import rules
from mantlet.guards.path.open import CappedFile, names_in, open_exact
from mantlet.guards.path.protected import Protected
from mantlet.guards.path.resolve import ResolvedPath, Unresolvable, contains, resolve
from mantlet.guards.path.rules import refusal
from mantlet.model import Refused, Resource

StrPath = str | os.PathLike[str]
Access = Literal["read", "write"]

MAX_BYTES = 8 * 1024 * 1024
_MAX_SCANNED = 50_000
_MODES = ("r", "rb", "w", "wb", "a", "ab", "x", "xb")


class Entry(NamedTuple):
    """One name in a folder."""

    name: str
    is_folder: bool


class Listing(NamedTuple):
    """A folder's entries, and whether a limit has cut them short."""

    entries: list[Entry]
    truncated: bool


class RemovableRoot(str):
    """A root that may be away, as on an unplugged drive. Paths in it are refused meanwhile."""


class PathJail:
    """Confines paths to one or more folders. A relative path starts at the first.

    `protected` names files and folders that stay out of reach whatever is lifted. `lift` names
    rules that do not apply. `max_bytes` caps the files that `open` reads and writes.
    """

    _allowed: frozenset[str] = frozenset()
    """Real paths that pass outside the roots too, and whatever they are called."""

    def __init__(
        self,
        roots: StrPath | Iterable[StrPath],
        *,
        protected: StrPath | Iterable[StrPath] = (),
        lift: Iterable[str] = (),
        max_bytes: int = MAX_BYTES,
    ) -> None:
        self._lifted = lifted(lift, rules.LIFTABLE)
        self._roots = tuple(map(_real_folder, _as_list(roots)))
        if not self._roots:
            raise ValueError("a path guard needs a root. Name at least one folder.")
        if max_bytes < 1:
            raise ValueError("max_bytes must be at least 1.")
        self._innermost_first = sorted(self._roots, key=len, reverse=True)
        self._protected = Protected(_as_list(protected))
        self._max_bytes = max_bytes

    @property
    def roots(self) -> tuple[str, ...]:
        """The roots, with links resolved."""
        return self._roots

    def check(self, paths: StrPath | Sequence[StrPath], access: Access = "read") -> list[Resource]:
        """Return the real file behind each path, in order, or raise `Refused`.

        Use the returned names in place of `paths`. The disk can change before they are used;
        only `open` and `listdir` rule that out.
        """
        if access not in ("read", "write"):
            raise ValueError(f'access must be "read" or "write", not {access!r}.')
        items = paths if isinstance(paths, list | tuple) else [paths]
        if len(items) > rules.MAX_PATHS:
            raise refusal("path.invalid")
        if len(items) == 1:
            return [self._check(_text(items[0]), access)]
        found = []
        with totals.counted_together():
            for item in items:
                with totals.naming(item):
                    found.append(self._check(_text(item), access))
        return found

    @overload
    def open(
        self, path: StrPath, mode: Literal["rb", "wb", "ab", "xb"] = "rb", *, parents: bool = False
    ) -> BinaryIO: ...
    @overload
    def open(
        self,
        path: StrPath,
        mode: Literal["r", "w", "a", "x"],
        encoding: str | None = None,
        *,
        parents: bool = False,
    ) -> TextIO: ...
    def open(
        self, path: StrPath, mode: str = "rb", encoding: str | None = None, *, parents: bool = False
    ) -> IO[Any]:
        """Open a regular file, without a race. Text is UTF-8 unless told otherwise.

        The modes mean what they do to the built-in `open`. With `parents`, writing makes the
        folders that are missing. Raises `Refused`, as does reading or writing past `max_bytes`.
        An acceptable path that cannot be opened raises the usual `OSError`.
        """
        if mode not in _MODES or ("b" in mode and encoding is not None):
            raise ValueError(f"mode must be one of {', '.join(_MODES)}. Only text has an encoding.")
        io.TextIOWrapper(io.BytesIO(), encoding or "utf-8")  # a wrong one must not cost a file
        file = self._reader(path) if "r" in mode else self._writer(path, mode[0], parents)
        return file if "b" in mode else io.TextIOWrapper(file, encoding or "utf-8")

    def listdir(self, path: StrPath = ".", *, limit: int = 1000) -> Listing:
        """List a folder by name, without a race, leaving out whatever could not be read."""
        target = self._existing(path)
        if not _is_folder(target):
            raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), target.path)
        names = names_in(target.path, _MAX_SCANNED + 1)
        entries: list[Entry] = []
        for name in sorted(names):
            try:
                child = self._admit(os.path.join(target.path, name), "read")
            except Refused:
                continue
            if len(entries) >= limit:
                return Listing(entries, truncated=True)
            entries.append(Entry(name, _is_folder(child)))
        return Listing(entries, truncated=len(names) > _MAX_SCANNED)

    def _reader(self, path: StrPath) -> BinaryIO:
        target = self._existing(path)
        if _is_folder(target):
            raise refusal("path.not_a_file", target.path)
        descriptor = open_exact(target.path)
        with _closed_on_failure(descriptor):
            if self._verify(descriptor, target).st_size > self._max_bytes:
                raise refusal("path.too_large", target.path, limit=self._max_bytes)
        return io.BufferedReader(CappedFile(descriptor, target.path, self._max_bytes))

    def _writer(self, path: StrPath, mode: str, parents: bool) -> BinaryIO:
        """Nothing is changed in a file until the rules have passed on that very file."""
        text = _text(path)
        try:
            descriptor, target = self._open_to_write(text, mode, parents)
        except (FileExistsError, FileNotFoundError):
            # Another writer may have made or removed it just now, and other rules then apply.
            descriptor, target = self._open_to_write(text, mode, parents)
        with _closed_on_failure(descriptor):
            # Its other names may lie anywhere, and a write would change them all.
            if self._verify(descriptor, target).st_nlink > 1:
                raise refusal("path.hard_link", target.path)
            if mode == "w":
                os.ftruncate(descriptor, 0)
        return io.BufferedWriter(CappedFile(descriptor, target.path, self._max_bytes, mode))

    def _open_to_write(self, text: str, mode: str, parents: bool) -> tuple[int, ResolvedPath]:
        target = self._admit(text, "write")
        if _is_folder(target):
            raise refusal("path.not_a_file", target.path)
        if target.info is None and target.passed and not stat.S_ISDIR(target.passed[-1].st_mode):
            raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), target.path)
        flags = os.O_RDWR | (os.O_APPEND if mode == "a" else 0)  # `_verify` may have to read it
        if target.info is None or mode == "x":
            flags |= os.O_CREAT | os.O_EXCL
        root = self._root_of(target.path) if parents and target.info is None else None
        return open_exact(target.path, flags, make_below=root), target

    def _check(self, text: str, access: Access) -> Resource:
        return Resource("file", self._target(text, access).path, access)

    def _target(self, text: str, access: Access) -> ResolvedPath:
        target = self._admit(text, access)
        totals.count(target.walked)
        if access == "write":
            totals.note_writes(aliases=target.aliases)
        if "path.ambiguous" not in self._lifted and self._is_ambiguous(text, target, access):
            raise refusal("path.ambiguous", text)
        return target

    def _admit(self, text: str, access: Access) -> ResolvedPath:
        # 1. Where does it lead? Whatever lies outside gets one answer, before any other rule.
        target = self._resolve(text)
        path, info, writing = target.path, target.info, access == "write"
        root = self._root_of(path)
        if root is None:
            raise self._outside(path)
        _text(path)  # a link can lead to a name that cannot be sent on
        if info is None and lies_in_missing_root(path, self._roots):
            raise refusal("path.root_missing", path)

        # 2. The rules that cannot be lifted.
        if self._protected.covers(target) or (writing and self._protected.lies_below(path)):
            raise refusal("path.protected", path)
        if rules.KERNEL_FOLDER.match(path) or (
            info and not (stat.S_ISREG(info.st_mode) or stat.S_ISDIR(info.st_mode))
        ):
            raise refusal("path.special_file", path)

        # 3. The rules on names. A link answers for its own name and for its target's.
        if path in self._allowed:
            return target
        spellings = [self._names(spelling) for spelling in (path, *target.aliases)]
        if "path.credential" not in self._lifted and (
            _is_credential(target, spellings, writing=writing)
            or (writing and _rename_hides_credential(path))
        ):
            raise refusal("path.credential", path)
        if (writing and "path.git_internals" not in self._lifted) and (
            any(rules.GIT_NAMES.intersection(names) for names in spellings)
            or _in_git_folder(path, root)
        ):
            raise refusal("path.git_internals", path)
        return target

    def _resolve(self, text: str) -> ResolvedPath:
        try:
            return resolve(self._absolute(text), self._is_known)
        except Unresolvable as error:
            if self._root_of(error.at) is None:
                raise self._outside(text) from None
            rule = "path.invalid" if error.code == errno.ENAMETOOLONG else "path.unresolvable"
            raise refusal(rule, error.at) from None

    def _absolute(self, text: str) -> str:
        if text == "~" or text.startswith(("~/", "~" + os.sep)):
            text = os.path.expanduser(text)
        return os.path.join(self._roots[0], text)

    def _is_ambiguous(self, text: str, target: ResolvedPath, access: Access) -> bool:
        if target.info is None and (rules.NOT_PLAIN.search(text) or text[-1].isspace()):
            return True
        return self._can_be_misread(target.path, access)

    def _can_be_misread(self, path: str, access: Access) -> bool:
        root = self._root_of(path) or ""
        rest = path[len(root) :]
        try:
            for reading in {reread(rest) for reread in rules.REREADINGS} - {rest}:
                self._admit(_text(root + reading), access)
        except Refused:
            return True
        return False

    def _existing(self, path: StrPath) -> ResolvedPath:
        target = self._admit(_text(path), "read")
        if target.info is None:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), target.path)
        return target

    def _verify(self, descriptor: int, target: ResolvedPath) -> os.stat_result:
        """Repeat, on the file that was opened, every rule that its name does not settle."""
        info = os.fstat(descriptor)
        if not stat.S_ISREG(info.st_mode):
            raise refusal("path.changed", target.path)
        if self._protected.covers(target._replace(info=info, passed=[info])):
            raise refusal("path.protected", target.path)
        is_open = "path.credential" in self._lifted or target.path in self._allowed
        if not is_open and (is_secret := _test_of_content(target)):
            if is_secret(os.read(descriptor, rules.KEY_SEARCH_BYTES)):
                raise refusal("path.credential", target.path)
            os.lseek(descriptor, 0, os.SEEK_SET)
        return info

    def _root_of(self, path: str) -> str | None:
        for root in self._innermost_first:
            if contains(root, path):
                return root
        return os.path.dirname(path) if path in self._allowed else None

    def _is_known(self, path: str) -> bool:
        """The caller is told the roots, and so knows the folders above them."""
        return any(contains(root, path) or contains(path, root) for root in self._roots)

    def _names(self, path: str) -> tuple[str, ...]:
        """The names from the root's own downwards. Those above it were the operator's choice."""
        root = self._root_of(path)
        return rules.folded(path[len(os.path.dirname(root)) :]) if root else ()

    def _outside(self, detail: str) -> Refused:
        roots = " or ".join(self._roots)
        return refusal("path.outside_root", detail, roots=roots, anchor=self._roots[0])


def lies_in_missing_root(path: str, roots: Iterable[str]) -> bool:
    """A server would otherwise make the folder anew, on another disk than the one meant."""
    holding = [root for root in roots if contains(root, path)]
    return bool(holding) and not any(map(os.path.isdir, holding))


@contextmanager
def _closed_on_failure(descriptor: int) -> Iterator[None]:
    try:
        yield
    except BaseException:
        os.close(descriptor)
        raise


def _as_list(paths: StrPath | Iterable[StrPath]) -> list[str]:
    items = [paths] if isinstance(paths, str | os.PathLike) else paths
    return [os.fspath(item) for item in items]


def _real_folder(root: str) -> str:
    if not (isinstance(root, RemovableRoot) or os.path.isdir(root)):
        raise ValueError(f"the root {root!r} is not a folder. Create it, or name another.")
    return os.path.realpath(root)


def _text(path: object) -> str:
    text = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(text, str) or "\0" in text:
        raise refusal("path.invalid")
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        raise refusal("path.invalid") from None
    if not 0 < size <= rules.MAX_PATH_BYTES:
        raise refusal("path.invalid")
    return text


def _is_folder(target: ResolvedPath) -> bool:
    return target.info is not None and stat.S_ISDIR(target.info.st_mode)


def _is_credential(
    target: ResolvedPath, spellings: list[tuple[str, ...]], *, writing: bool
) -> bool:
    if any(rules.names_credential(names, is_folder=_is_folder(target)) for names in spellings):
        if writing and rules.may_be_created(target):
            return False
        if not rules.may_hold_login(target):
            return True
    if (is_secret := _test_of_content(target)) is None:
        return False
    try:
        descriptor = open_exact(target.path)
        try:
            return is_secret(os.read(descriptor, rules.KEY_SEARCH_BYTES))
        finally:
            os.close(descriptor)
    except OSError:
        return True  # the server may be able to read what we cannot


def _test_of_content(target: ResolvedPath) -> Callable[[bytes], bool] | None:
    """For a file whose name leaves open whether it is a credential."""
    if target.info is None or _is_folder(target):
        return None
    if rules.may_hold_login(target):
        return rules.has_login
    names = (rules.fold(os.path.basename(path)) for path in (target.path, *target.aliases))
    return rules.is_private_key if any(map(rules.may_hold_key, names)) else None


def _rename_hides_credential(folder: str) -> bool:
    """Whether renaming `folder` would make a credential in it unrecognisable."""
    names = rules.CREDENTIALS_IN.get(rules.fold(os.path.basename(folder)), ())
    return any(os.path.lexists(os.path.join(folder, name)) for name in names)


def _in_git_folder(path: str, root: str) -> bool:
    """Recognise a repository by its layout: it may be bare, or what a `.git` file points to."""
    while True:
        if all(os.path.lexists(os.path.join(path, name)) for name in ("HEAD", "objects", "refs")):
            return True
        if len(path) <= len(root):
            return False
        path = os.path.dirname(path)
