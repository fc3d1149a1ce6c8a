"""The store in a PostgreSQL database, which replicas on any number of hosts may share.

Writes are SERIALIZABLE, so they behave as if they took turns although they need not. A process has
one connection for them, so it never conflicts with itself.
"""

import asyncio
import itertools
import re
import secrets
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import closing

from mantlet.store.contract import RolledBack, Row, Store, StoreError, T, Transaction, check_reached
from mantlet.store.postgres.connection import Conflict, PostgresConnection
from mantlet.store.postgres.pool import WorkerPool
from mantlet.store.postgres.schema import prepare
from mantlet.store.stopping import unstoppable

_WRITE = "BEGIN ISOLATION LEVEL SERIALIZABLE READ WRITE"
# However long its reader thinks, it holds up no writer.
_READ = """BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
    SET LOCAL idle_in_transaction_session_timeout = 0"""
_PROBE = """INSERT INTO audit (chain, seq, hash, record)
    SELECT ?, -n, '', repeat('x', 1500) FROM generate_series(1, ?::int) n"""
_SIZE = """SELECT sum(pg_total_relation_size(oid)) FROM pg_class
    WHERE relkind = 'r' AND relnamespace::regnamespace::text = quote_ident(current_schema())"""
_OWNS_THE_LOG = "SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = 'audit'::regclass"
_SHRINK_SECONDS = 3600
_PROBE_ROWS = 64
_READERS = 2
_RETRY_SECONDS = 4.0
_FAIR_TRIES = 4


class PostgresStore(Store):
    """One replica's writer and readers."""

    spans_hosts = True
    dialect = "postgres"

    def __init__(self, url: str, *, create: bool) -> None:
        prepare(url, create=create)
        host = re.sub(r"[^A-Za-z0-9-]+", "-", socket.gethostname())[:48].strip("-") or "host"
        self.replica = f"{host}-{secrets.token_hex(6)}"
        self._writer = WorkerPool(url, "mantlet-write", 1)
        self._readers = WorkerPool(url, "mantlet-read", _READERS)
        self._reached: dict[str, int] = {}
        self._has_failed = False
        self._url = url

    async def write(self, fn: Callable[[Transaction], T]) -> T:
        def tracked(tx: Transaction) -> tuple[T, dict[str, int]]:
            tx.reached = self._reached.copy()
            return fn(tx), tx.reached

        def work(connection: PostgresConnection) -> T:
            value, self._reached = _write(connection, tracked)
            return value

        try:
            return await self._writer.run(work)
        except RolledBack as error:
            raise StoreError(
                f"{error} A failover can do the same. Records, labels and denials may be lost. "
                "Review `mantlet callers` and `mantlet approvals`, then restart every replica."
            ) from None
        except StoreError:
            self._has_failed = True
            raise

    async def probe(self) -> None:
        # One row may still fit into a page on a full disk, so after a failure ask for several.
        rows, self._has_failed = _PROBE_ROWS if self._has_failed else 1, False

        def write_and_undo(tx: Transaction) -> None:
            check_reached(tx)
            tx.execute("SAVEPOINT probe")
            tx.execute(_PROBE, (self.replica, rows))
            tx.execute("ROLLBACK TO probe")

        await self.write(write_and_undo)

    async def read(self, fn: Callable[[Transaction], T]) -> T:
        return await self._readers.run(lambda connection: connection.transact(_READ, fn))

    async def look_up(self, sql: str, params: Sequence[object] = ()) -> list[Row]:
        return await self._readers.run(lambda connection: connection.run(sql, params))

    async def scrub(self, *tables: str) -> bool:
        """Free the rows' space, which is all that a client can do: the server's log keeps them."""
        for table in tables:
            await self.look_up(f"VACUUM (SKIP_LOCKED, TRUNCATE false) {table}")
        return True

    async def size(self) -> int:
        return int((await self.look_up(_SIZE))[0][0])

    async def shrink(self) -> None:
        def rewrite() -> None:
            with closing(PostgresConnection(self._url, _SHRINK_SECONDS)) as connection:
                if connection.run(_OWNS_THE_LOG) != [(True,)]:  # VACUUM would only warn
                    raise StoreError("only the role that owns the state's tables can shrink them.")
                # While it waits for its lock, every call would queue behind it.
                connection.run("SET statement_timeout = 0; SET lock_timeout = '2s'")
                connection.run("VACUUM FULL audit, audit_ids")

        await asyncio.to_thread(rewrite)

    def close(self) -> None:
        self._writer.close()
        self._readers.close()


def _write(connection: PostgresConnection, fn: Callable[[Transaction], T]) -> T:
    deadline, begin, tries = time.monotonic() + _RETRY_SECONDS, _WRITE, itertools.count(1)
    while True:
        try:
            with unstoppable:
                return connection.transact(begin, fn)
        except Conflict as conflict:
            if time.monotonic() > deadline:
                raise
            # A slower replica would lose a busy row for ever. So one that keeps losing queues for
            # that row's table, for one transaction. A row's lock would come after the snapshot.
            if next(tries) >= _FAIR_TRIES and conflict.table:
                begin = f"{_WRITE}; LOCK TABLE {conflict.table} IN SHARE ROW EXCLUSIVE MODE"
