"""What the `sql` server asks of a database, and the capped table that it gets back."""

from collections.abc import Iterable, Sequence
from typing import Any, Protocol

from mantlet.model import Admission, Json
from mantlet.protocol import strict

CONNECTIONS = 4
"""How many statements one server runs at a time."""

OUTPUT_SCHEMA = {
    "type": "object",
    "properties": {
        "columns": {"type": "array", "items": {"type": "string"}},
        "rows": {"type": "array", "items": {"type": "object"}},
        "truncated": {"type": "boolean"},
        "note": {"type": "string", "description": "Why rows were left out."},
        "rows_changed": {"type": "integer"},
    },
    "required": ["columns", "rows", "truncated"],
}


class QueryFailed(Exception):
    """The database did not run a statement. The message is fit for the model to read."""


class Rows:
    """Rows are objects, so that whatever scans a result finds each value under its column."""

    def __init__(self, max_rows: int, max_bytes: int) -> None:
        self.columns: list[str] = []
        self.rows: list[Json] = []
        self.changed: int | None = None
        self.note = ""
        self._max_rows = max_rows
        self._max_bytes = max_bytes
        self._size = 0

    def name_columns(self, names: Iterable[str]) -> None:
        self.columns = _distinct(list(names))

    def has_room(self, size: int) -> bool:
        """Whether a row of at least `size` bytes fits. After one does not, none does."""
        if self.note:
            return False
        if len(self.rows) >= self._max_rows:
            self.note = f"Results stop at {self._max_rows} rows. Filter, aggregate or page."
        elif self._size + size > self._max_bytes:
            self.note = f"Results stop at {self._max_bytes} bytes. Ask for fewer or shorter values."
        return not self.note

    def add(self, values: Iterable[Any]) -> bool:
        """Keep a row if it fits, and return whether it did."""
        row = dict(zip(self.columns, values, strict=True))
        size = len(strict.dumps(row)) + len(",")
        if not self.has_room(size):
            return False
        self._size += size
        self.rows.append(row)
        return True

    @property
    def structured(self) -> Json:
        result = {"columns": self.columns, "rows": self.rows, "truncated": bool(self.note)}
        if self.note:
            result["note"] = self.note
        return result if self.changed is None else {**result, "rows_changed": self.changed}


class SqlDatabase(Protocol):
    """What PostgreSQL and SQLite both give the server."""

    engine: str
    tables_query: str
    """Gives `schema`, `table` and `kind`."""
    columns_query: str
    """Takes a schema and a table; gives `column`, `type`, `nullable` and `primary_key`."""

    async def run(self, call: Admission, sql: str, parameters: Sequence[str], into: Rows) -> None:
        """Run one statement in a transaction of its own, or raise `QueryFailed`.

        Cancelling this stops the statement in the database.
        """

    async def close(self) -> None: ...


def _distinct(names: list[str]) -> list[str]:
    """A second `id` becomes `id_2`, unless another column has that name."""
    taken = set(names)
    numbers: dict[str, int] = {}
    keys = []
    for name in names:
        key = name
        while name in numbers and key in taken:
            numbers[name] += 1
            key = f"{name}_{numbers[name]}"
        numbers.setdefault(name, 1)
        taken.add(key)
        keys.append(key)
    return keys
