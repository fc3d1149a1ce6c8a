"""The table of who owns which task."""

TASKS: tuple[str, ...] = ()
