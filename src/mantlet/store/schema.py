"""The tables, in SQL that SQLite and PostgreSQL both read.

A state's format version is the number of migrations that it has had. Never edit one that has been
released: add another. A process of the previous release may still be running when it is applied.
"""

from mantlet.store.tables_approvals import APPROVALS
from mantlet.store.tables_chains import CHAINS
from mantlet.store.tables_pins import PINS
from mantlet.store.tables_shipped import SHIPPED
from mantlet.store.tables_tasks import TASKS
from mantlet.store.tables_vault import VAULT

MIGRATIONS: tuple[tuple[str, ...], ...] = (
    (
        "CREATE TABLE secrets (name TEXT NOT NULL PRIMARY KEY, value TEXT NOT NULL)",
        # `record` is the evidence. The other columns repeat parts of it, as an index.
        """CREATE TABLE audit (
            chain TEXT NOT NULL,
            seq BIGINT NOT NULL,
            hash TEXT NOT NULL,
            record TEXT NOT NULL,
            PRIMARY KEY (chain, seq)
        )""",
    ),
    (
        # DPoP proofs that have been used. `id` is a digest; `expires` is in Unix seconds.
        "CREATE TABLE dpop_proofs (id TEXT NOT NULL PRIMARY KEY, expires BIGINT NOT NULL)",
        "CREATE INDEX dpop_proofs_by_expiry ON dpop_proofs (expires)",
    ),
    VAULT,
    APPROVALS,
    (
        # `standing` is JSON with a version of its own; `seen` is in Unix seconds.
        """CREATE TABLE callers (
            id TEXT NOT NULL PRIMARY KEY,
            subject TEXT NOT NULL,
            client TEXT NOT NULL,
            seen BIGINT NOT NULL,
            standing TEXT NOT NULL
        )""",
    ),
    PINS,
    CHAINS,
    SHIPPED,
    TASKS,
)
