"""From a statement's footprint to resources, past the catalogs and the operator's lists."""

from collections.abc import Iterable
from typing import NamedTuple

from mantlet.guards.sql import catalogs, names
from mantlet.guards.sql.footprint import EVERY_COLUMN, Access, Footprint, Table
from mantlet.guards.sql.names import spell
from mantlet.guards.sql.rules import MAX_RESOURCES, refusal
from mantlet.model import Resource


class Dialect(NamedTuple):
    """How one database finds a table by its name."""

    default_schema: str
    fold: names.Fold | None
    """None where a quoted name keeps its case."""
    catalogs: catalogs.Catalogs
    searches: bool
    """Whether a bare name may be in any schema, until the operator says which."""


DIALECTS = {
    "postgres": Dialect("public", None, catalogs.POSTGRES, searches=False),
    # SQLite goes on to look in attached databases.
    "sqlite": Dialect("main", names.ascii_lower, catalogs.SQLITE, searches=True),
    # Only the connection knows MySQL's current database, so a stand-in names it.
    "mysql": Dialect("default", str.lower, catalogs.MYSQL, searches=True),
}

_TABLE_FORMS = ("table", "schema.table")
_COLUMN_FORMS = ("column", "table.column", "schema.table.column")
_ANY = "[^\0]*"
_UNKNOWN = "\0"
"""Takes the place of a schema that we cannot know. Every denial matches it."""


class Lists:
    """Names are matched as `schema NUL table`, or `schema NUL table NUL column`."""

    def __init__(
        self,
        dialect: Dialect,
        *,
        allow_tables: Iterable[str] | None,
        deny_tables: Iterable[str],
        deny_columns: Iterable[str],
        default_schema: str | None,
        lifted: frozenset[str],
    ) -> None:
        self._fold = dialect.fold
        self._catalogs = dialect.catalogs
        self._guards_catalogs = "sql.credential_catalog" not in lifted
        self._searches = dialect.searches and default_schema is None
        self.default_schema = dialect.default_schema
        if default_schema is not None:
            (part,) = names.split("default_schema", default_schema, ("one schema's name",))
            self.default_schema = names.literal(part, self._fold)

        tables = self._denials("deny_tables", deny_tables, _TABLE_FORMS)
        columns = self._denials("deny_columns", deny_columns, _COLUMN_FORMS)
        self._restricts = bool(tables or columns) or allow_tables is not None
        self._denies_table = names.matcher(tables)
        self._denies_column = names.matcher(columns)
        self._denies_some_column = names.matcher(parts[:2] for parts in columns)
        self._singles_out = names.matcher(parts[:2] for parts in columns if parts[1] != _ANY)

        listed = names.entries("allow_tables", () if allow_tables is None else allow_tables)
        allowed = [full for entry in listed for full in self._allowance(entry)]
        self._allows = None if allow_tables is None else self._allow_matcher(allowed)
        self._named = {"\0".join(names.literal(p, self._fold) for p in full) for full in allowed}
        self._remedy = "Use other tables."
        if allow_tables is not None:
            shown = ", ".join([*listed[:20], *["and more"][: len(listed) > 20]])
            self._remedy = f"It may use {shown or 'nothing'}, and catalogs that list the schema."

    def resources(self, footprint: Footprint) -> list[Resource]:
        """Tables, then columns, each sorted. Sorting first makes the refusal stable too."""
        if len(footprint.columns) > MAX_RESOURCES:
            raise refusal("sql.too_large", "it names too many columns")
        tables = set()
        places: dict[Table, list[tuple[str, str]]] = {}
        for table, access in sorted(footprint.tables):
            for key, name in places.setdefault(table, self._resolve(table)):
                self._admit_table(key, name, access)
                tables.add((name, access))
        columns = set()
        denied = []
        fold, restricts = self._fold, self._restricts
        for table, column, access in footprint.columns:
            if fold:
                column = fold(column)
            for key, name in places.get(table) or self._resolve(table):
                if restricts and self._is_denied(key, column):
                    denied.append((name, column))
                columns.add((f"{name}.{spell(column)}", access))
        if denied:
            name, column = min(denied)
            if column == EVERY_COLUMN:
                raise refusal("sql.column", f"at least one column of {name}")
            raise refusal("sql.column", f"the column {name}.{spell(column)}")
        found = [Resource("table", name, access) for name, access in sorted(tables)]
        return found + [Resource("column", name, access) for name, access in sorted(columns)]

    def _resolve(self, table: Table) -> list[tuple[str, str]]:
        """Every table that the name can mean: its key for matching, and its resource name."""
        schema, name = table.schema, table.name
        if self._fold:
            schema, name = self._fold(schema), self._fold(name)
        if schema:
            return [(f"{schema}\0{name}", f"{spell(schema)}.{spell(name)}")]
        if not self._fold and name.startswith("pg_"):
            return [(f"{s}\0{name}", f"{spell(s)}.{spell(name)}") for s in self._homes(name)]
        mark = _UNKNOWN if self._searches else ""
        return [
            (f"{mark}{self.default_schema}\0{name}", f"{spell(self.default_schema)}.{spell(name)}")
        ]

    def _homes(self, name: str) -> list[str]:
        """An unfamiliar pg_ name may be a newer catalog, an extension's or a user's table."""
        if self._fold or not name.startswith("pg_"):
            return [self.default_schema]
        return (
            ["pg_catalog"] if name in catalogs.PG_CATALOG else ["pg_catalog", self.default_schema]
        )

    def _admit_table(self, marked: str, name: str, access: Access) -> None:
        known, key = self._catalogs, marked.lstrip(_UNKNOWN)
        if known.system(key):
            if self._guards_catalogs and (known.credentials(key) or known.contents(key)):
                raise refusal("sql.credential_catalog", name)
            if access == "write":
                raise refusal("sql.statement", f"changing the catalog {name}")
        if not self._restricts:
            return
        if self._denies_table(marked):
            raise refusal("sql.table", name)
        if (known.contents(key) or known.activity(key)) and key not in self._named:
            remedy = "It can show values from tables that are closed. Query the tables themselves."
            raise refusal("sql.table", name, remedy=remedy)
        if self._allows and not (self._allows(key) or self._describes(key)):
            raise refusal("sql.table", name, remedy=self._remedy)

    def _describes(self, key: str) -> bool:
        return bool(self._catalogs.discovery(key)) and not self._catalogs.credentials(key)

    def _is_denied(self, marked: str, column: str) -> bool:
        if not self._denies_some_column(marked):
            return False
        # Denying `name` in every table is not meant to end schema discovery.
        if self._describes(marked.lstrip(_UNKNOWN)) and not self._singles_out(marked):
            return False
        return column == EVERY_COLUMN or bool(self._denies_column(f"{marked}\0{column}"))

    def _denials(
        self, option: str, values: Iterable[str], forms: tuple[str, ...]
    ) -> list[list[str]]:
        """What an entry leaves out matches anything."""
        denials = []
        for entry in names.entries(option, values):
            parts = names.split(option, entry, forms)
            given = [names.pattern(part, self._fold, denies=True) for part in parts]
            schema, *rest = [_ANY] * (len(forms) - len(parts)) + given
            denials.append([f"(?:{schema}|{_UNKNOWN}{_ANY})", *rest])
        return denials

    def _allowance(self, entry: str) -> list[list[str]]:
        """An entry without a schema allows what the same name would mean in a statement."""
        parts = names.split("allow_tables", entry, _TABLE_FORMS)
        if len(parts) == len(_TABLE_FORMS):
            return [parts]
        homes = self._homes(names.literal(parts[0], self._fold))
        return [['"' + home.replace('"', '""') + '"', *parts] for home in homes]

    def _allow_matcher(self, allowed: list[list[str]]) -> catalogs.Match:
        return names.matcher(
            [names.pattern(part, self._fold, denies=False) for part in parts] for parts in allowed
        )
