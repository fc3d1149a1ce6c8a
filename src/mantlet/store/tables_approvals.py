"""The tables of held calls."""

APPROVALS: tuple[str, ...] = (
    # `digest` is NULL once the approval is used, so no call finds it again. `about` is what the
    # audit log may know. `sealed` is what the person sees, and NULL once nobody needs to.
    # Times are in milliseconds; `expires` counts from the Unix epoch.
    """CREATE TABLE approvals (
        id TEXT NOT NULL PRIMARY KEY,
        caller TEXT NOT NULL,
        digest TEXT,
        status TEXT NOT NULL,
        expires BIGINT NOT NULL,
        lifetime BIGINT NOT NULL,
        about TEXT NOT NULL,
        sealed TEXT,
        UNIQUE (caller, digest)
    )""",
    "CREATE INDEX approvals_by_expiry ON approvals (expires)",
)
