"""The table of what has been copied to S3."""

SHIPPED: tuple[str, ...] = (
    # The bucket has acknowledged the chain up to `seq`. Verification never relies on this.
    "CREATE TABLE audit_shipped (chain TEXT NOT NULL PRIMARY KEY, seq BIGINT NOT NULL)",
)
