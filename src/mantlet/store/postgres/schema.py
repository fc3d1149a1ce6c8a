"""Recognises a PostgreSQL database as a state, and brings it to the current format."""

import re
from contextlib import closing

from mantlet.model import SetupError
from mantlet.store.contract import NoState, StoreError, Transaction
from mantlet.store.postgres.connection import PostgresConnection
from mantlet.store.schema import MIGRATIONS
from mantlet.store.stopping import unstoppable

_LOCK = int.from_bytes(b"MNTL")
_MIGRATION_SECONDS = 300
# Each statement must see what the previous holder of the lock committed.
_BEGIN = f"""BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL statement_timeout = '{_MIGRATION_SECONDS}s';
    SELECT pg_advisory_xact_lock({_LOCK})"""
_EXISTS = """SELECT 1 FROM pg_catalog.pg_tables
    WHERE tablename = 'mantlet_format' AND schemaname = current_schema()"""


def prepare(url: str, *, create: bool) -> None:
    """A state in the current format is only read, so a role that may not write can open it."""
    try:
        with closing(PostgresConnection(url)) as connection:
            version = connection.transact("BEGIN READ ONLY", _version)
        if version == 0 and not create:
            raise NoState(
                "there is no state in that PostgreSQL database: no gateway has run with it. Give "
                "the same -c FILE or MANTLET_STATE as the gateway has."
            )
        if version < len(MIGRATIONS):
            with unstoppable, closing(PostgresConnection(url, _MIGRATION_SECONDS)) as connection:
                connection.transact(_BEGIN, _upgrade)
    except StoreError as error:
        raise SetupError(
            f"{error} Check `state` in the config or MANTLET_STATE: Mantlet needs a database or "
            "schema of its own, in which it may create tables."
        ) from None


def _upgrade(tx: Transaction) -> None:
    # Another replica may have got here first; only the version read under the lock counts.
    version = _version(tx)
    if version == 0:
        tx.execute("CREATE TABLE mantlet_format (version BIGINT NOT NULL PRIMARY KEY)")
    for number, migration in enumerate(MIGRATIONS[version:], version + 1):
        for statement in migration:
            # Text sorts by its bytes, as in SQLite, whatever the database's locale.
            tx.execute(re.sub(r"\bTEXT\b", 'TEXT COLLATE "C"', statement))
        tx.execute("INSERT INTO mantlet_format (version) VALUES (?)", (number,))


def _version(tx: Transaction) -> int:
    if not tx.execute(_EXISTS):
        return 0
    [(version,)] = tx.execute("SELECT coalesce(max(version), 0) FROM mantlet_format")
    if version > len(MIGRATIONS):
        raise SetupError(
            f"the state in PostgreSQL has format {version}, from a newer Mantlet; this one reads "
            f"up to {len(MIGRATIONS)}. Upgrade Mantlet, or name another database."
        )
    return int(version)
