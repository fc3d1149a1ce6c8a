"""Where the audit log's checkpoints are."""

CHAINS: tuple[str, ...] = (
    # Only an index: what it points at is believed for its signature. `prunes` is 1 while a
    # checkpoint holds a statement of pruning that no later one repeats.
    """CREATE TABLE audit_checkpoints (
        chain TEXT NOT NULL,
        seq BIGINT NOT NULL,
        time TEXT NOT NULL,
        prunes BIGINT NOT NULL,
        PRIMARY KEY (chain, seq)
    )""",
)
