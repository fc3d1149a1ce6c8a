"""Walk one parsed statement: allow its node types and functions, and collect what it touches."""

import string
import unicodedata
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

from sqlglot import exp

from mantlet.guards.sql.footprint import EVERY_COLUMN, Footprint, Options, Table
from mantlet.guards.sql.rules import refusal
from mantlet.guards.sql.sqlite_mysql import functions
from mantlet.guards.sql.sqlite_mysql.names import Names
from mantlet.guards.sql.sqlite_mysql.scope import FromScope
from mantlet.guards.sql.sqlite_mysql.words import ROW_IDS, SQLITE_SYNONYMS, Dialect, words

MAX_SOURCES = 500
MAX_COLUMNS = 100_000

# Nodes that touch nothing themselves. Their children are walked.
_PLAIN = frozenset(
    getattr(exp, name)
    for name in words("""
        Add All And Between Boolean Case Concat Distinct Div EQ Escape Exists Filter Glob Group
        Having If IgnoreNulls In IndexTableHint IntDiv Is Like Limit Literal Match
        MatchAgainst Mod Mul Neg Not Null NullSafeEQ NullSafeNEQ Offset Or Order Ordered Paren
        Partition Pos RegexpLike RespectNulls Returning Rollup Sub Tuple Where Window WindowSpec Xor
    """)
)
_QUERIES = (exp.Select, exp.SetOperation, exp.Subquery, exp.Values)
_WRITES = (exp.Insert, exp.Update, exp.Delete)
_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)

Ctes = dict[str, FromScope]


def fold(name: str, dialect: Dialect) -> str:
    if dialect == "sqlite" or name.isascii():
        return name.translate(_ASCII_LOWER)
    return "".join(character.lower()[0] for character in name)


def table_named(schema: str, name: str, dialect: Dialect) -> Table:
    name = fold(name, dialect)
    if dialect == "sqlite":
        name = SQLITE_SYNONYMS.get(name, name)
    return Table(fold(schema, dialect), name)


def children(node: exp.Expr, *handled: str) -> Iterator[exp.Expr]:
    for key, value in node.args.items():
        if value and key not in handled:
            for item in value if isinstance(value, list) else (value,):
                if isinstance(item, exp.Expr):
                    yield item


class TreeWalk:
    """Only parentheses make this recurse, and the lexer has limited those."""

    def __init__(self, names: Names, dialect: Dialect, options: Options, found: Footprint) -> None:
        self._names = names
        self._dialect = dialect
        self._options = options
        self._found = found
        self._scopes: list[FromScope] = []
        self._sources = 0
        self._reported = 0

    def statement(self, tree: exp.Expr) -> None:
        self._root(tree, self._scope())
        tables = {table for scope in self._scopes for table in scope.own()}
        for name in self._names.finish():
            for table in tables:
                self._read(table, fold(name, self._dialect))
        for scope in self._scopes:
            for table, name in scope.reads() if scope.columns else ():
                self._read(table, name)

    def _root(self, tree: exp.Expr, top: FromScope) -> None:
        if not isinstance(tree, _QUERIES + _WRITES):
            raise refusal("sql.syntax", "it is neither a query nor a data change")
        self._query(tree, top, {})

    def _query(self, node: exp.Expr, outer: FromScope, ctes: Ctes) -> FromScope:
        """Return the scope in which an ORDER BY after the query is resolved."""
        if isinstance(node, exp.SetOperation | exp.Subquery):
            return self._compound(node, outer, ctes)
        if not isinstance(node, exp.Select | exp.Values):
            raise self._unlisted(node)
        if node.args.get("joins") and not node.args.get("from_"):
            raise refusal("sql.construct", "a join at this place")
        ctes = self._with(node, outer, ctes)
        scope = self._scope(outer)
        self._alias(node)
        if clause := node.args.get("from_"):
            self._source(clause.this, scope, ctes)
        self._joins(node, scope, ctes)
        self._walk(children(node, "with_", "from_", "joins", "alias"), scope, ctes)
        return scope

    def _compound(self, root: exp.Expr, outer: FromScope, ctes: Ctes) -> FromScope:
        tail = self._scope()
        pending = [(root, ctes)]
        while pending:
            node, ctes = pending.pop()
            if not isinstance(node, exp.SetOperation | exp.Subquery):
                tail.outer.append(self._query(node, outer, ctes))
                continue
            ctes = self._with(node, outer, ctes)
            self._alias(node)
            pending += [(arm, ctes) for arm in (node.this, node.expression) if arm]
            self._walk(children(node, "with_", "this", "expression", "alias"), tail, ctes)
        return tail

    def _with(self, node: exp.Expr, outer: FromScope, ctes: Ctes) -> Ctes:
        """SQLite shows every CTE of a list to all of them. MySQL shows only the earlier ones."""
        clause = node.args.get("with_")
        if clause is None:
            return ctes
        self._names.with_clauses += 1
        self._walk(children(clause, "expressions"), outer, ctes)
        listed = [
            (self._cte_key(c.args["alias"].this), c, self._scope(outer)) for c in clause.expressions
        ]
        ctes = dict(ctes)
        if self._dialect == "sqlite":
            ctes.update((key, scope) for key, _, scope in listed)
        for key, cte, scope in listed:
            if clause.args.get("recursive"):
                ctes[key] = scope
            self._alias(cte)
            self._query(cte.this, scope, ctes)
            ctes[key] = scope
        return ctes

    def _cte_key(self, name: exp.Expr) -> str:
        # MySQL may or may not ignore case here, so a name in another case counts as a table.
        return self._name(name) if self._dialect == "sqlite" else self._names.as_written(name)

    def _joins(self, node: exp.Expr, scope: FromScope, ctes: Ctes) -> None:
        natural, shared = False, []
        for join in node.args.get("joins") or ():
            self._source(join.this, scope, ctes)
            natural |= bool(join.args.get("method"))
            shared += [self._column(column)[1] for column in join.args.get("using") or ()]
            self._walk(children(join, "this", "using"), scope, ctes)
        for name in [EVERY_COLUMN] if natural else set(shared):
            for table in scope.own():
                self._read(table, name)

    def _source(self, node: exp.Expr, scope: FromScope, ctes: Ctes, target: bool = False) -> None:
        self._sources += 1
        if self._sources > MAX_SOURCES:
            raise refusal("sql.too_large", f"more than {MAX_SOURCES} tables and subqueries")
        alias = self._alias(node)
        if isinstance(node, exp.Table):
            self._table(node, alias, scope, ctes, target)
        elif isinstance(node, exp.Lateral) and isinstance(node.this, exp.Subquery):
            self._walk(children(node, "alias"), scope, ctes)
            scope.add(alias, set())
        elif _groups_sources(node):
            self._group(node, alias, scope, ctes, target)
        elif isinstance(node, _QUERIES):
            # Joins that hang on a subquery belong to the enclosing FROM clause.
            joins = None if isinstance(node, exp.Select) else node.args.pop("joins", None)
            self._query(node, self._scope(*scope.outer), ctes)
            node.args["joins"] = joins
            scope.add(alias, set())
        else:
            raise self._unlisted(node)
        self._joins(node, scope, ctes)

    def _group(
        self, node: exp.Expr, alias: str, scope: FromScope, ctes: Ctes, target: bool
    ) -> None:
        inner = self._scope(scope)
        self._source(node.this, inner, ctes, target)
        self._walk(children(node, "this", "alias", "joins"), inner, ctes)
        # Unless it opens the FROM clause, SQLite runs a join in parentheses as SELECT * from it.
        if self._dialect == "sqlite" and _holds_join(node.this) and (alias or scope.sources):
            self._read_all(inner)
        for name, tables in [*inner.sources.items(), (alias, inner.own())]:
            scope.add(name, tables)

    def _table(
        self, node: exp.Table, alias: str, scope: FromScope, ctes: Ctes, target: bool
    ) -> None:
        this, db = node.this, node.args.get("db")
        if node.args.get("catalog") or node.alias_column_names:
            raise refusal("sql.syntax", "a table is written as name or schema.name, then an alias")
        self._walk(children(node, "this", "db", "alias", "joins"), scope, ctes)
        if isinstance(this, exp.Values):
            self._query(this, scope, ctes)
            return
        if self._dialect == "mysql" and self._names.is_bare(this, "DUAL"):
            return
        called = isinstance(this, exp.Anonymous)
        name = fold(self._names.function(this)[1], self._dialect) if called else self._name(this)
        table = table_named(self._name(db) if db else "", name, self._dialect)
        cte = None if db or called else ctes.get(self._cte_key(this))
        if cte is not None and not (target and self._dialect == "sqlite"):
            # SQLite expands a CTE where it is used, so its body sees the tables around that place.
            cte.outer += scope.outer
            scope.add(alias or name, set())
            return
        built_in = self._dialect == "sqlite" and name in functions.SQLITE_TABLE_FUNCTIONS
        if called:
            self._walk(children(this, "this"), scope, ctes)
        if built_in and (called or name.startswith("pragma_")) and not target:
            scope.add(alias or name, set())
            return
        if called or (self._dialect == "sqlite" and _runs_without_parentheses(name)):
            # What the operator allows here may be a full-text table, searched in every column.
            self._require_added(table.schema, name)
            self._read(table, EVERY_COLUMN)
        scope.add(alias or name, {table})
        if target:
            scope.add(name, {table})
        else:
            self._found.tables.add((table, "read"))

    def _walk(self, nodes: Iterator[exp.Expr], scope: FromScope, ctes: Ctes) -> None:
        pending = list(nodes)
        while pending:
            node = pending.pop()
            if isinstance(node, exp.Column):
                scope.columns.add(self._column(node))
            elif type(node) in _PLAIN:
                if node.args.get("field"):
                    raise refusal("sql.ambiguous", "IN without parentheses")
                if isinstance(node, exp.Match):  # The search text may name any column.
                    scope.columns.add(("", EVERY_COLUMN))
                pending += children(node)
            elif isinstance(node, exp.Anonymous):
                pending += self._call(node, scope)
            elif isinstance(node, exp.Dot) and isinstance(node.expression, exp.Anonymous):
                self._name(node.this)
                pending.append(node.expression)
            elif isinstance(node, exp.Star) and not any(node.args.values()):
                self._read_all(scope)
            elif isinstance(node, exp.Alias):
                self._names.label(node.args["alias"])
                pending.append(node.this)
            elif isinstance(node, exp.Var | exp.Identifier):
                self._names.label(node)
            elif isinstance(node, _QUERIES):
                self._query(node, scope, ctes)
            else:
                raise self._unlisted(node)

    def _call(self, node: exp.Anonymous, scope: FromScope) -> list[exp.Expr]:
        schema, name = (fold(part, self._dialect) for part in self._names.function(node))
        if schema or name not in functions.FUNCTIONS[self._dialect]:
            self._require_added(schema, name)
        elif self._dialect == "mysql" and "sql.ambiguous" not in self._options.lifted:
            self._names.require_built_in(node)
        return [a for a in node.expressions if not (name == "count" and isinstance(a, exp.Star))]

    def _require_added(self, schema: str, name: str) -> None:
        if "sql.function" in self._options.lifted:
            return
        for added in self._options.functions:
            in_schema, _, pattern = fold(added, self._dialect).rpartition(".")
            if fnmatchcase(schema, in_schema) and fnmatchcase(name, pattern):
                return
        raise refusal("sql.function", f"{schema}.{name}" if schema else name)

    def _column(self, node: exp.Expr, qualifier: str = "table") -> tuple[str, str]:
        if not isinstance(node, exp.Column if qualifier == "table" else exp.Table):
            raise refusal("sql.ambiguous", "a literal or an expression in the place of a name")
        parts = {key: part for key, part in node.args.items() if part and key != "joins"}
        names = {
            k: EVERY_COLUMN if type(p) is exp.Star else self._name(p) for k, p in parts.items()
        }
        return names.get(qualifier, ""), names["this"]

    def _alias(self, node: exp.Expr) -> str:
        alias = node.args.get("alias")
        if not alias:
            return ""
        for name in children(alias):
            self._names.label(name)
        return fold(alias.name, self._dialect)

    def _name(self, node: Any) -> str:
        return fold(self._names.as_written(node), self._dialect)

    def _scope(self, *outer: FromScope) -> FromScope:
        if len(self._scopes) > 4 * MAX_SOURCES:
            raise refusal("sql.too_large", "too many subqueries")
        self._scopes.append(FromScope(list(outer)))
        return self._scopes[-1]

    def _read_all(self, scope: FromScope) -> None:
        for table in scope.own():
            self._read(table, EVERY_COLUMN)

    def _read(self, table: Table, name: str) -> None:
        self._found.tables.add((table, "read"))
        for column in self._spellings(name):
            self._found.columns.add((table, column, "read"))
        if name == table.name and self._dialect == "sqlite":  # A full-text table's whole row.
            self._found.columns.add((table, EVERY_COLUMN, "read"))

    def _spellings(self, name: str) -> set[str]:
        self._reported += 1
        self._limit(self._reported)
        if name in ROW_IDS[self._dialect]:
            return {name, EVERY_COLUMN}
        if self._dialect == "sqlite" or name.isascii():
            return {name}
        # Some MySQL versions ignore accents when they look a column up.
        plain = (c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
        return {name, fold("".join(plain), "mysql")}

    @staticmethod
    def _limit(columns: int) -> None:
        if columns > MAX_COLUMNS:
            raise refusal("sql.too_large", "too many columns that could be of too many tables")

    def _unlisted(self, node: Any) -> Exception:
        kind = type(node).__name__.upper()
        if isinstance(node, _WRITES) and not self._options.writes:
            return refusal("sql.write", "REPLACE" if self._names.replaces else kind)
        return refusal("sql.construct", kind)


def _groups_sources(node: exp.Expr) -> bool:
    """Whether these are parentheses around a table or a join, rather than around a query."""
    while isinstance(node, exp.Subquery):
        node = node.this
        if isinstance(node, exp.Table):
            return True
        if node.args.get("joins") and not isinstance(node, exp.Select):
            return True
    return False


def _holds_join(node: exp.Expr) -> bool:
    while isinstance(node, exp.Subquery) and not node.args.get("joins"):
        node = node.this
    return bool(node.args.get("joins")) and not isinstance(node, exp.Select)


def _runs_without_parentheses(name: str) -> bool:
    return name.startswith("pragma_") or name in functions.SQLITE_FUNCTIONS_AS_TABLES
