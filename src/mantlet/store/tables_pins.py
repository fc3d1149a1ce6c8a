"""The tables of pinned definitions."""

PINS: tuple[str, ...] = (
    # `pinned` is the trusted definition and `offered` one that is withheld, as canonical JSON.
    # `source` says why `pinned` is trusted. `seeded` is the digest that a team's file last gave.
    """CREATE TABLE pins (
        scope TEXT NOT NULL,
        server TEXT NOT NULL,
        kind TEXT NOT NULL,
        name TEXT NOT NULL,
        pinned TEXT,
        source TEXT NOT NULL,
        seeded TEXT NOT NULL,
        offered TEXT,
        findings TEXT NOT NULL,
        PRIMARY KEY (scope, server, kind, name)
    )""",
    # A row here means that first use is over, even if the server had nothing of that kind.
    """CREATE TABLE pin_baselines (
        scope TEXT NOT NULL,
        server TEXT NOT NULL,
        kind TEXT NOT NULL,
        PRIMARY KEY (scope, server, kind)
    )""",
    # Counts acceptances, so that a running gateway has one number to watch.
    "CREATE TABLE pin_revisions (scope TEXT NOT NULL PRIMARY KEY, revision BIGINT NOT NULL)",
)
