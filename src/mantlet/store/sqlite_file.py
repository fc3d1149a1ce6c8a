"""The SQLite file: making it, recognising it, upgrading it, and noticing when it is gone."""

import os
import random
import sqlite3
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from mantlet.model import SetupError
from mantlet.store.contract import StoreError
from mantlet.store.schema import MIGRATIONS

NAME = "mantlet.db"
APPLICATION_ID = int.from_bytes(b"MNTL")
PATIENCE_SECONDS = 5.0
"""How long another process may hold the lock before we give up."""
WAL_BYTES = 32 << 20
"""A write-ahead log is cut back to this size when it starts over, so a larger one is due for it."""

_FILES = (NAME, f"{NAME}-wal", f"{NAME}-shm", f"{NAME}-journal")


def connect(path: Path) -> sqlite3.Connection:
    """A connection that never creates the file, waits for a lock or checkpoints unasked."""
    db = sqlite3.connect(
        f"{path.as_uri()}?mode=rw",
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


def is_busy(error: sqlite3.Error) -> bool:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_PROTOCOL)


def pause() -> float:
    """Seconds until the next try. It never grows, or those who waited longest would lose most."""
    return random.uniform(0.001, 0.003)  # noqa: S311 - jitter


class Database:
    """An open database in the current format, with one connection to write and one to read."""

    def __init__(self, folder: Path, *, create: bool) -> None:
        self.path = folder / NAME
        self._main, self._wal = str(self.path), f"{self.path}-wal"
        try:
            if create:
                _create(self.path)
            elif not self.path.exists():
                raise _no_state(self.path)
            deadline = time.monotonic() + PATIENCE_SECONDS
            while not self._open(create, deadline):
                time.sleep(pause())
        except (OSError, ValueError, sqlite3.Error) as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_NOTADB:
                raise _not_ours(self.path) from None
            raise SetupError(
                f"cannot use {folder} as the state folder: {getattr(error, 'strerror', error)}. "
                "Mend that, or name another folder with `state` in the config or MANTLET_STATE."
            ) from None

    def _open(self, create: bool, deadline: float) -> bool:
        with ExitStack() as undo:
            try:
                self.writer = undo.enter_context(closing(connect(self.path)))
                _upgrade(self.writer, self.path, create)
                self.reader = undo.enter_context(closing(connect(self.path)))
            except sqlite3.Error as error:
                if is_busy(error) and time.monotonic() < deadline:
                    return False
                raise
            self.reader.execute("PRAGMA query_only = ON")
            # Damaged text must reach the audit verifier, which says where the damage is.
            self.reader.text_factory = lambda data: data.decode(errors="surrogateescape")
            if create:
                _make_private(self.path.parent)
            main, wal = os.stat(self._main), os.stat(self._wal)
            self._opened = main.st_dev, main.st_ino, wal.st_ino
            undo.pop_all()
        return True

    def check(self) -> int:
        """Return the size of the write-ahead log, if the files that we hold are still the state.

        SQLite itself would go on writing to a deleted file, and report success.
        """
        try:
            main, wal = os.stat(self._main), os.stat(self._wal)
            if (main.st_dev, main.st_ino, wal.st_ino) == self._opened:
                return wal.st_size
        except FileNotFoundError:
            pass
        except OSError as error:
            raise StoreError(f"cannot reach {self.path}: {error.strerror}.") from error
        raise StoreError(f"{self.path} was deleted or replaced while in use. Restart Mantlet.")

    def close(self) -> None:
        self.reader.close()
        self.writer.close()


def _create(path: Path) -> None:
    with suppress(FileExistsError):  # if it is no folder, the next step says so
        path.parent.mkdir(mode=0o700, parents=True)
    # Only a new file is opened here: closing any descriptor of a file drops the process's locks on
    # it. SQLite gives its other files the mode of this one.
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))


def _make_private(folder: Path) -> None:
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
    version = _version(db, path)
    if version == 0 and not create:
        raise _no_state(path)
    if db.execute("PRAGMA journal_mode = WAL").fetchone() != ("wal",):
        raise SetupError(f"SQLite cannot keep a write-ahead log at {path}. Use a local disk.")
    # Asking again also opens the write-ahead log, which then stays until we close.
    if _version(db, path) == len(MIGRATIONS):
        return
    db.execute("BEGIN IMMEDIATE")
    # Another process may have got here first; only the version read under the lock counts.
    for migration in MIGRATIONS[_version(db, path) :]:
        for statement in migration:
            db.execute(statement)
    db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    db.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")
    db.execute("COMMIT")


def _version(db: sqlite3.Connection, path: Path) -> int:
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


def _no_state(path: Path) -> SetupError:
    return SetupError(
        f"there is no state in {path.parent}: no gateway has run with it. Give the same -c FILE or "
        "MANTLET_STATE as the gateway has."
    )
