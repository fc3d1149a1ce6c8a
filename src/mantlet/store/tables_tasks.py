"""The table of who owns which task."""

TASKS: tuple[str, ...] = (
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
