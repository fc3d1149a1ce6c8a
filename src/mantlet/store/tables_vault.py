"""The tables of the token vault. Digests are keyed, and `expires` is in Unix milliseconds."""

VAULT: tuple[str, ...] = (
    # `id` is a digest of the caller and the value, `source` one of the call that first produced
    # it. `servers` reads <one><another>, with each name percent-encoded.
    """CREATE TABLE vault_values (
        id TEXT NOT NULL PRIMARY KEY,
        token TEXT NOT NULL UNIQUE,
        sealed TEXT NOT NULL,
        caller TEXT NOT NULL,
        source TEXT NOT NULL,
        servers TEXT NOT NULL,
        expires BIGINT NOT NULL
    )""",
    "CREATE INDEX vault_values_by_caller ON vault_values (caller)",
    "CREATE INDEX vault_values_by_expiry ON vault_values (expires)",
    # What callers have sent themselves. `id` is a digest of the caller and a fingerprint.
    """CREATE TABLE vault_supplied (
        id TEXT NOT NULL PRIMARY KEY,
        caller TEXT NOT NULL,
        expires BIGINT NOT NULL
    )""",
    "CREATE INDEX vault_supplied_by_caller ON vault_supplied (caller)",
    "CREATE INDEX vault_supplied_by_expiry ON vault_supplied (expires)",
    # A row for each deletion that the database's files may still hold. It outlives a crash.
    "CREATE TABLE vault_unscrubbed (id TEXT NOT NULL PRIMARY KEY)",
)
