"""The SQLite file: making it, recognising it, upgrading it, and giving it up when it is harmed."""

import os
import random
import sqlite3
import sys
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from mantlet.model import SetupError
from mantlet.store.contract import NoState, StoreError
from mantlet.store.schema import MIGRATIONS
from mantlet.store.sqlite.folder import DAMAGED, SEEN, StateFolder
from mantlet.store.sqlite.locks import why_locked
from mantlet.store.sqlite.watch import SUFFIXES, Disturbed, FileWatch, compare_files
from mantlet.store.stopping import unstoppable

NAME = "mantlet.db"
APPLICATION_ID = int.from_bytes(b"MNTL")
PATIENCE_SECONDS = 5.0
"""How long another process may hold the lock before we give up."""
WAL_BYTES = 32 << 20
"""A write-ahead log is cut back to this size when it starts over, so a larger one is due for it."""

_FILES = (NAME, f"{NAME}-wal", f"{NAME}-shm", f"{NAME}-journal", SEEN)
_INDEX_BYTES = 32768  # the least that a `-shm` file has
_LOOKS = 5  # a gateway that starts or stops at the same moment can mislead one
_RESTART = "Stop every Mantlet process that uses this state, then start them again."
RESTORE = (
    "Stop every Mantlet process that uses this state, and move its folder aside as evidence. Then "
    "put a backup in its place, or start with a new state."
)


def connect(path: Path, mode: str = "rw") -> sqlite3.Connection:
    """A connection that never creates the file, waits for a lock or checkpoints unasked."""
    db = sqlite3.connect(
        f"{path.as_uri()}?mode={mode}",
        uri=True,
        timeout=0,
        isolation_level=None,
        check_same_thread=False,
    )
    try:
        db.execute("PRAGMA synchronous = NORMAL")
        db.execute("PRAGMA wal_autocheckpoint = 0")
        db.execute(f"PRAGMA journal_size_limit = {WAL_BYTES}")
        db.execute("PRAGMA secure_delete = ON")
        db.execute("PRAGMA trusted_schema = OFF")
    except sqlite3.Error:
        db.close()
        raise
    return db


def for_reading(db: sqlite3.Connection) -> sqlite3.Connection:
    db.execute("PRAGMA trusted_schema = OFF")
    # Damaged text must reach the audit verifier, which says where the damage is.
    db.text_factory = lambda data: data.decode(errors="surrogateescape")
    return db


def is_corrupt(error: Exception) -> bool:
    code = getattr(error, "sqlite_errorcode", 0)
    return code & 0xFF == sqlite3.SQLITE_CORRUPT or code == sqlite3.SQLITE_IOERR_SHORT_READ


def noted_damage(path: Path) -> str | None:
    """What a gateway has noted about lost records, with the remedy."""
    try:
        return _loss(path, path.with_name(DAMAGED).read_text(errors="replace")[:500].strip())
    except (OSError, ValueError):
        return None


def is_busy(error: sqlite3.Error) -> bool:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_PROTOCOL)


def pause() -> float:
    """Seconds until the next try. It never grows, or those who waited longest would lose most."""
    return random.uniform(0.001, 0.003)  # noqa: S311 - jitter


class DatabaseFile:
    """An open database in the current format, with one connection to write and one to read."""

    def __init__(self, folder: Path, *, create: bool) -> None:
        self.path = folder / NAME
        self._fault: str | None = None
        self._may_checkpoint = True
        self._held = ExitStack()
        try:
            if create:
                with suppress(FileExistsError):  # if it is no folder, the next step says so
                    folder.mkdir(mode=0o700, parents=True)
            elif not self.path.exists():
                raise no_state(self.path)
            deadline, looks = time.monotonic() + PATIENCE_SECONDS, 0
            while True:
                try:
                    with unstoppable:
                        return self._open(create)
                except (Disturbed, SetupError):
                    if (looks := looks + 1) == _LOOKS:
                        raise
                except sqlite3.Error as error:
                    if not is_busy(error) or time.monotonic() > deadline:
                        raise
                time.sleep(pause())
        except Disturbed as found:
            raise SetupError(
                f"{self.path}{found.suffix} was {found} under a gateway that is still running. "
                f"{_RESTART}"
            ) from None
        except (OSError, ValueError, sqlite3.Error) as error:
            raise unusable(self.path, error) from None

    def _open(self, create: bool) -> None:
        with ExitStack() as undo:
            self._folder = undo.enter_context(closing(StateFolder(self.path.parent)))
            is_in_use = self._folder.is_in_use()
            if is_in_use and (seen := self._folder.seen()):
                compare_files(str(self.path), seen[0])
            _look_before_opening(self.path, is_in_use)
            if create:
                _create(self.path)
            self.writer = undo.enter_context(closing(connect(self.path)))
            if not is_in_use:
                _upgrade(self.writer, self.path, create)
                check_size(self.writer, self.path)
            self.reader = undo.enter_context(closing(for_reading(connect(self.path, "ro"))))
            format_of(self.reader, self.path)  # which opens the log
            self.watch = FileWatch(str(self.path), self._folder, is_gateway=create)
            undo.callback(self.watch.close)
            if is_in_use:
                self.watch.start(is_in_use=True)
                _upgrade(self.writer, self.path, create)
            else:
                if create:  # after a crash, nobody knows how far the last checkpoint came
                    self.writer.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
                self.watch.start(is_in_use=False)
            if create:
                _make_private(self.path.parent)
                self._folder.join()
            self._held = undo.pop_all()

    def check(self) -> int:
        """Return the size of the write-ahead log, if the files that we hold are still the state."""
        if self._fault is None:
            try:
                return self.watch.check()
            except Disturbed as found:
                self._give_up(found)
            except OSError as error:
                raise StoreError(f"cannot reach {self.path}: {error.strerror}.") from error
        raise StoreError(self._fault)

    def lost(self, what: str) -> StoreError:
        """Refuse from now on, and so does whoever starts, until a person has seen to it."""
        self._folder.write(DAMAGED, f"{what}\n")
        self._fault, self._may_checkpoint = _loss(self.path, what), False
        return StoreError(self._fault)

    def _give_up(self, found: Disturbed) -> None:
        what = f"{self.path}{found.suffix} was {found} while in use."
        holds = self.watch.holds
        self._fault, self._may_checkpoint = f"{what} {_RESTART}", False
        if found.suffix == "-shm":  # only an index, which the next start makes again
            return
        if found.is_moved and found.suffix == "-wal":
            # The newest records are now only in the file that we hold, so copy them out of it.
            if holds("-shm") or not os.path.exists(f"{self.path}-wal"):
                with suppress(Disturbed, OSError, sqlite3.Error), unstoppable:
                    self.watch.check_contents()
                    self.writer.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
                    self._may_checkpoint = True
                    return
        elif found.is_moved and not holds("-wal"):  # the whole state has gone
            return
        self.lost(what)

    def close(self) -> None:
        with unstoppable:
            with suppress(StoreError):
                self.check()
            self._fault = "the store is closed."
            self._folder.close()
            # The last connection to close copies the log into the database and deletes it, which
            # with a stale index would destroy records. A read-only one cannot.
            if not self._may_checkpoint:
                self.writer.close()
            self._held.close()


def _look_before_opening(path: Path, is_in_use: bool) -> None:
    """SQLite would make a missing file anew, and take an empty database for a new one."""
    if is_in_use:
        for suffix in SUFFIXES:
            if not os.path.exists(f"{path}{suffix}"):
                raise Disturbed(suffix, "deleted")
        if os.path.getsize(f"{path}-shm") < _INDEX_BYTES:
            raise Disturbed("-shm", "cut short")
    elif not path.exists():
        path.with_name(SEEN).unlink(missing_ok=True)
        return
    was_used = path.with_name(SEEN).exists() or os.path.exists(f"{path}-wal")
    if was_used and not path.stat().st_size:
        raise SetupError(f"{path} was cut short: it is empty. {RESTORE}")


def check_size(db: sqlite3.Connection, path: Path) -> None:
    """SQLite would fill a cut page with zeros. With a log, a checkpoint may yet complete it."""
    wal, [(page,)] = Path(f"{path}-wal"), db.execute("PRAGMA page_size")
    if path.stat().st_size % page and not (wal.exists() and wal.stat().st_size):
        raise SetupError(f"{path} was cut short: it ends inside a page. {RESTORE}")


def _loss(path: Path, what: str) -> str:
    return (
        f"{what or f'{path} was damaged while in use.'} Records, labels and denials may be lost. "
        f"{RESTORE} To go on with what is left instead, delete {path.with_name(DAMAGED)} once all "
        "have stopped, and run `mantlet doctor`."
    )


def unusable(path: Path, error: Exception) -> SetupError:
    if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_NOTADB:
        return _not_ours(path)
    if is_corrupt(error):
        return SetupError(f"{path} is damaged or was cut short: {error}. {RESTORE}")
    if isinstance(error, sqlite3.Error) and is_busy(error):
        return SetupError(why_locked(path, PATIENCE_SECONDS))
    return SetupError(
        f"cannot use {path.parent} as the state folder: {getattr(error, 'strerror', error)}. "
        "Mend that, or name another folder with `state` in the config or MANTLET_STATE."
    )


def _create(path: Path) -> None:
    # Only a new file is opened here: closing any descriptor of a file drops the process's locks on
    # it. SQLite gives its other files the mode of this one.
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))


def _make_private(folder: Path) -> None:
    if sys.platform == "win32":  # modes mean nothing there, and an open file refuses the change
        return
    names = set(os.listdir(folder))
    for name in names.intersection(_FILES):
        with suppress(FileNotFoundError):
            if (folder / name).stat().st_mode & 0o077:
                (folder / name).chmod(0o600)
    # A folder that holds other things, or another user's volume, is not ours to close.
    if names.issubset(_FILES):
        with suppress(PermissionError):
            folder.chmod(0o700)


def _upgrade(db: sqlite3.Connection, path: Path, create: bool) -> None:
    # Recognise the file before changing anything in it, its journal mode included.
    version = format_of(db, path)
    if version == 0 and not create:
        raise no_state(path)
    if db.execute("PRAGMA journal_mode = WAL").fetchone() != ("wal",):
        raise SetupError(f"SQLite cannot keep a write-ahead log at {path}. Use a local disk.")
    # Asking again also opens the write-ahead log, which then stays until we close.
    if format_of(db, path) == len(MIGRATIONS):
        return
    db.execute("BEGIN IMMEDIATE")
    # Another process may have got here first; only the version read under the lock counts.
    for migration in MIGRATIONS[format_of(db, path) :]:
        for statement in migration:
            db.execute(statement)
    db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    db.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")
    db.execute("COMMIT")


def format_of(db: sqlite3.Connection, path: Path) -> int:
    owner, version, tables = db.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
        "FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if (owner, version, tables) == (0, 0, 0):
        return 0
    if owner != APPLICATION_ID or version < 1:
        raise _not_ours(path)
    if version > len(MIGRATIONS):
        raise SetupError(
            f"{path} has format {version}, from a newer Mantlet; this one reads up to "
            f"{len(MIGRATIONS)}. Upgrade Mantlet, or name another state folder."
        )
    return int(version)


def _not_ours(path: Path) -> SetupError:
    return SetupError(f"{path} is not a Mantlet database. Move it, or name another state folder.")


def no_state(path: Path) -> SetupError:
    if path.exists():
        return NoState(
            f"there is no state in {path}: it is empty. If a gateway has run with it, it was cut "
            f"short. {RESTORE}"
        )
    return NoState(
        f"there is no state in {path.parent}: no gateway has run with it. Give the same -c FILE or "
        "MANTLET_STATE as the gateway has."
    )
