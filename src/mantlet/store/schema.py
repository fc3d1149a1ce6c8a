"""The tables, in SQL that SQLite and PostgreSQL both read.

A state's format version is the number of migrations that it has had. Never edit one that has been
released: add another. A process of the previous release may still be running when it is applied.
"""

_VAULT = (
    # Digests are keyed, and `expires` is in Unix milliseconds.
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
_APPROVALS = (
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
_PINS = (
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
_CHECKPOINTS = (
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
_UPLOADS = (
    # The bucket has acknowledged the chain up to `seq`. Verification never relies on this.
    "CREATE TABLE audit_shipped (chain TEXT NOT NULL PRIMARY KEY, seq BIGINT NOT NULL)",
)
_TASKS = (
    # `id` is a digest of the server and the task's id. `sealed` is the call that started it, or
    # NULL if only the process that relayed that call may know it. `expires` is in Unix seconds.
    """CREATE TABLE tasks (
        id TEXT NOT NULL PRIMARY KEY,
        caller TEXT NOT NULL,
        expires BIGINT NOT NULL,
        sealed TEXT
    )""",
    "CREATE INDEX tasks_by_expiry ON tasks (expires)",
)
_SIGN_INS = (
    # Sealed records about remote servers, such as a person's tokens. `kind` ends in the version of
    # its format, and `server` is a digest of the URL. `revision` changes with `sealed`. `lease` is
    # 0, or says until when a process is refreshing. Times are in Unix seconds.
    """CREATE TABLE sign_ins (
        kind TEXT NOT NULL,
        owner TEXT NOT NULL,
        server TEXT NOT NULL,
        sealed TEXT NOT NULL,
        revision TEXT NOT NULL,
        lease BIGINT NOT NULL,
        expires BIGINT NOT NULL,
        PRIMARY KEY (kind, owner, server)
    )""",
    "CREATE INDEX sign_ins_by_expiry ON sign_ins (expires)",
)
_API_KEYS = (
    # `digest` is the SHA-256 of the key. `about` is JSON; a new form of it needs a migration.
    """CREATE TABLE api_keys (
        id TEXT NOT NULL PRIMARY KEY,
        digest TEXT NOT NULL UNIQUE,
        about TEXT NOT NULL
    )""",
)
_SESSIONS = (
    # `id` and `topic` are digests of a secret that the client holds, which is also the key to
    # `sealed`. `stream` is the replica that last held the session's stream. Times are Unix seconds.
    """CREATE TABLE sessions (
        id TEXT NOT NULL PRIMARY KEY,
        subject TEXT NOT NULL,
        expires BIGINT NOT NULL,
        revision BIGINT NOT NULL,
        stream TEXT NOT NULL,
        sealed TEXT NOT NULL
    )""",
    "CREATE INDEX sessions_by_subject ON sessions (subject, expires)",
    "CREATE INDEX sessions_by_expiry ON sessions (expires)",
    "CREATE TABLE replicas (name TEXT NOT NULL PRIMARY KEY, expires BIGINT NOT NULL)",
    """CREATE TABLE listeners (
        topic TEXT NOT NULL,
        replica TEXT NOT NULL,
        PRIMARY KEY (topic, replica)
    )""",
    "CREATE INDEX listeners_by_replica ON listeners (replica)",
    # Messages on their way to `replica`. An empty one says that its topic has changed.
    """CREATE TABLE letters (
        replica TEXT NOT NULL,
        id TEXT NOT NULL,
        topic TEXT NOT NULL,
        size BIGINT NOT NULL,
        sealed TEXT NOT NULL,
        PRIMARY KEY (replica, id)
    )""",
)
_OPERATIONS = (
    # For `audit export --after`: so many `records` of a chain, up to `last_seq`, have the numbers
    # up to `number`. Verification never relies on this.
    """CREATE TABLE audit_numbers (
        number BIGINT NOT NULL PRIMARY KEY,
        chain TEXT NOT NULL,
        last_seq BIGINT NOT NULL,
        records BIGINT NOT NULL,
        UNIQUE (chain, last_seq)
    )""",
    # Calls under way, by the key of a limit that they count against. `expires` is in Unix seconds.
    """CREATE TABLE seats (
        caller TEXT NOT NULL,
        quota TEXT NOT NULL,
        call_id TEXT NOT NULL,
        expires BIGINT NOT NULL,
        PRIMARY KEY (caller, quota, call_id)
    )""",
)
_WEBHOOK_POSTS = (
    # What is yet to be posted of a hold. `target` is a keyed digest of the URL, and `body` is sent
    # as it is. No process sends it before `due`. Times are in Unix milliseconds.
    """CREATE TABLE webhook_posts (
        hold TEXT NOT NULL,
        target TEXT NOT NULL,
        body TEXT NOT NULL,
        attempts BIGINT NOT NULL,
        due BIGINT NOT NULL,
        expires BIGINT NOT NULL,
        PRIMARY KEY (hold, target)
    )""",
)
_CALL_IDS = (
    # `ids` is a JSON list of the ids in a stretch of records, so that a call is found quickly.
    """CREATE TABLE audit_ids (
        chain TEXT NOT NULL,
        first_seq BIGINT NOT NULL,
        last_seq BIGINT NOT NULL,
        ids TEXT NOT NULL,
        PRIMARY KEY (chain, last_seq)
    )""",
)
_VAULT_RECORDS = (
    # Many values of one caller, sealed together with a key that is made from `salt`. `size` counts
    # them. The first expires at `due` and the last at `expires`, in Unix milliseconds. `of_notes`
    # is 1 if they are notes of what the caller has sent itself.
    """CREATE TABLE vault_records (
        id TEXT NOT NULL PRIMARY KEY,
        caller TEXT NOT NULL,
        number BIGINT NOT NULL,
        of_notes BIGINT NOT NULL,
        salt TEXT NOT NULL,
        size BIGINT NOT NULL,
        due BIGINT NOT NULL,
        expires BIGINT NOT NULL
    )""",
    "CREATE INDEX vault_records_by_caller ON vault_records (caller, number)",
    # `marks` is sealed too. It says which values the record may hold.
    """CREATE TABLE vault_record_bodies (
        id TEXT NOT NULL PRIMARY KEY,
        marks TEXT NOT NULL,
        sealed TEXT NOT NULL
    )""",
)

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
    _VAULT,
    _APPROVALS,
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
    _PINS,
    _CHECKPOINTS,
    _UPLOADS,
    _TASKS,
    _SIGN_INS,
    _API_KEYS,
    _SESSIONS,
    _OPERATIONS,
    _WEBHOOK_POSTS,
    _CALL_IDS,
    _VAULT_RECORDS,
)
