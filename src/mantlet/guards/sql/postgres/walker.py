"""The walk over a PostgreSQL syntax tree. What it accepts is in `postgres_rules`.

A node is `{"Type": fields}`; where the grammar fixes the type, the fields stand alone. Field names
start in lower case. Any field without handling of its own is walked as an expression, so that
nothing is passed over unseen.
"""

from collections.abc import Collection, Sequence
from typing import Any

from mantlet.guards.sql import names
from mantlet.guards.sql.footprint import EVERY_COLUMN, Access, Footprint, Options, Table
from mantlet.guards.sql.postgres import extensions, rules
from mantlet.guards.sql.postgres.parse import Node, parse
from mantlet.guards.sql.postgres.rules import BRANCHES, LEAVES, OPERATOR_FIELDS
from mantlet.guards.sql.postgres.scope import PostgresScope, Source
from mantlet.guards.sql.rules import MAX_RESOURCES, MAX_STATEMENTS, refusal

MAX_SOURCES = 1000
_MAX_READS = 20 * MAX_RESOURCES

_SELECT_PARTS = frozenset({"withClause", "fromClause", "larg", "rarg", "sortClause"})
_CHANGE_PARTS = frozenset(
    {"withClause", "relation", "fromClause", "usingClause", "sourceRelation", "selectStmt"}
    | {"onConflictClause", "mergeWhenClauses", "returningList"}
)


class PostgresWalker:
    """The `Walker` for PostgreSQL. It keeps no state between calls."""

    def __init__(self, options: Options) -> None:
        self.writes = options.writes
        self.lifted = options.lifted
        added = (names.split("allow_functions", entry, ("", "")) for entry in options.functions)
        self._added = names.matcher(
            [names.pattern(part, None, denies=False) for part in parts] for parts in added
        )

    def walk(self, text: str) -> Footprint:
        walk = _PostgresWalk(self)
        try:
            statements = parse(text, allow_ambiguous="sql.ambiguous" in self.lifted)
            if not statements:
                raise refusal("sql.syntax", "it holds no statement")
            if len(statements) > 1 and "sql.multiple_statements" not in self.lifted:
                raise refusal("sql.multiple_statements")
            if len(statements) > MAX_STATEMENTS:
                raise refusal("sql.too_large", f"the limit is {MAX_STATEMENTS} statements")
            for statement in statements:
                walk.statement(statement["stmt"], None)
        except RecursionError:
            raise refusal("sql.too_deep") from None
        return walk.found

    def admit_function(self, parts: list[str]) -> None:
        built_in = len(parts) == 1 or parts[-2] == "pg_catalog"
        if built_in and (parts[-1] in rules.FUNCTIONS or self._added(parts[-1])):
            return
        if parts[-1] in extensions.FUNCTIONS and extensions.SCHEMAS.issuperset(parts[-2:-1]):
            return
        if not self._added("\0".join(parts[-2:])) and "sql.function" not in self.lifted:
            raise refusal("sql.function", ".".join(parts))


class _PostgresWalk:
    """The state of one walk."""

    __slots__ = ("found", "reads", "sources", "walker")

    def __init__(self, walker: PostgresWalker) -> None:
        self.walker = walker
        self.found = Footprint()
        self.sources = self.reads = 0

    def statement(self, node: Node, outer: PostgresScope | None) -> None:
        ((kind, body),) = node.items()
        if kind == "SelectStmt":
            self.select(body, outer)
        elif kind in rules.CHANGES:
            if not self.walker.writes:
                raise refusal("sql.write", rules.CHANGES[kind])
            self.change(kind, body, outer)
        elif kind == "ExplainStmt":  # its options are constants, and ANALYZE runs the statement
            self.statement(body["query"], outer)
        elif kind != "VariableShowStmt":
            raise refusal("sql.statement", rules.describe(kind))

    def select(self, body: Node, outer: PostgresScope | None) -> None:
        if "intoClause" in body:
            raise refusal("sql.into")
        if "lockingClause" in body:
            if "sql.lock" not in self.walker.lifted:
                raise refusal("sql.lock", "FOR UPDATE or FOR SHARE")
            del body["lockingClause"]  # it only repeats names from FROM
        if "withClause" in body:
            outer = self.ctes(body["withClause"], outer)
        if "larg" in body:
            self.select(body["larg"], outer)
            self.select(body["rarg"], outer)
        sources: list[Source] = []
        for item in body.get("fromClause", ()):
            sources += self.source(item, outer, sources)
        pending = _children(body, _SELECT_PARTS)
        if "sortClause" in body:
            pending += _sort_keys(body)
        self.expressions(pending, PostgresScope(outer, sources))

    def ctes(self, clause: Node, outer: PostgresScope | None) -> PostgresScope:
        """Without RECURSIVE, a CTE sees only those before it: its own name means a table."""
        ctes = [item["CommonTableExpr"] for item in clause["ctes"]]
        visible = {cte["ctename"] for cte in ctes} if clause.get("recursive") else set()
        scope = PostgresScope(outer, ctes=visible)
        for cte in ctes:
            self.statement(cte["ctequery"], scope)
            self.expressions(_children(cte, ("ctequery",)), scope)
            visible.add(cte["ctename"])
        return scope

    def change(self, kind: str, body: Node, outer: PostgresScope | None) -> None:
        if "withClause" in body:
            outer = self.ctes(body["withClause"], outer)
        self.count_source()
        relation = body["relation"]  # never a CTE
        table = Table(relation.get("schemaname", ""), relation["relname"])
        self.found.tables.add((table, "write"))
        target: Source = (relation.get("alias", {}).get("aliasname", table.name), (table,))
        sources = [target]
        merged = [body["sourceRelation"]] if "sourceRelation" in body else []
        for item in body.get("fromClause") or body.get("usingClause") or merged:
            sources += self.source(item, outer, sources)
        scope = PostgresScope(outer, sources)
        self.expressions(_children(body, _CHANGE_PARTS), scope)

        if kind != "DeleteStmt" and kind != "MergeStmt":
            self.assign(table, body.get("cols") or body.get("targetList"))
        if "selectStmt" in body:
            self.statement(body["selectStmt"], outer)
        if "onConflictClause" in body:
            self.conflict(body["onConflictClause"], target, outer)
        for item in body.get("mergeWhenClauses", ()):
            clause = item["MergeWhenClause"]
            if clause["commandType"] in ("CMD_INSERT", "CMD_UPDATE"):
                self.assign(table, clause.get("targetList"))
            self.expressions(_children(clause), scope)
        if "returningList" in body:
            versions = PostgresScope(
                outer, [("old", (table,)), ("new", (table,))]
            )  # since PostgreSQL 18
            self.expressions(list(body["returningList"]), PostgresScope(versions, sources))
        if any(of == table and access == "read" for of, _, access in self.found.columns):
            self.found.tables.add((table, "read"))

    def assign(self, table: Table, targets: list[Node] | None) -> None:
        columns = [target["ResTarget"]["name"] for target in targets or ()]
        for column in columns or [EVERY_COLUMN]:
            self.touch((table,), column, "write")

    def conflict(self, clause: Node, target: Source, outer: PostgresScope | None) -> None:
        tables = target[1]
        pending = _children(clause, ("infer",))
        if "targetList" in clause:
            self.assign(tables[0], clause["targetList"])
        infer = clause.get("infer", {})
        if "conname" in infer:  # the constraint can be on any column
            self.touch(tables, EVERY_COLUMN)
        pending += _children(infer, ("indexElems",))
        for item in infer.get("indexElems", ()):
            element = item["IndexElem"]
            if "name" in element:
                self.touch(tables, element["name"])
            pending += _children(element)
        self.expressions(pending, PostgresScope(outer, [target, ("excluded", tables)]))

    def source(self, node: Node, outer: PostgresScope | None, before: list[Source]) -> list[Source]:
        """Judge an item of FROM. Only what is lateral sees the items `before` it."""
        self.count_source()
        ((kind, body),) = node.items()
        name = ""
        tables: Sequence[Table] = ()
        if kind == "RangeVar":
            name, schema = body["relname"], body.get("schemaname", "")
            if schema or not (outer and outer.has_cte(name)):
                table = Table(schema, name)
                self.found.tables.add((table, "read"))
                tables = (table,)
        elif kind == "JoinExpr":
            joined = self.join(body, outer, before)
            if "alias" not in body:
                return joined
            tables = [table for _, some in joined for table in some]
        elif kind == "RangeSubselect":
            self.statement(
                body["subquery"], PostgresScope(outer, before) if "lateral" in body else outer
            )
        elif kind in rules.COMPUTED_SOURCES:  # lateral, whether or not they say so
            self.expressions(_children(body), PostgresScope(outer, before))
        elif kind == "RangeTableSample":
            self.walker.admit_function(_strings(body["method"]))
            self.expressions(_children(body, ("relation",)), PostgresScope(outer, before))
            return self.source(body["relation"], outer, before)
        else:
            raise refusal("sql.construct", rules.describe(kind))
        if alias := body.get("alias"):
            name = alias["aliasname"]
            if "colnames" in alias:  # renames by position, so any column may be behind a name
                self.touch(tables, EVERY_COLUMN)
        return [(name, tables)]

    def count_source(self) -> None:
        self.sources += 1
        if self.sources > MAX_SOURCES:
            raise refusal("sql.too_large", f"the limit is {MAX_SOURCES} tables and joins")

    def join(self, body: Node, outer: PostgresScope | None, before: list[Source]) -> list[Source]:
        joined = self.source(body["larg"], outer, before)
        joined += self.source(body["rarg"], outer, before + joined)
        scope = PostgresScope(outer, joined)
        if "quals" in body:
            self.expressions([body["quals"]], scope)
        elif "isNatural" in body:
            self.touch(scope.own, EVERY_COLUMN)
        for column in body.get("usingClause", ()):
            self.touch(scope.own, column["String"]["sval"])
        if "join_using_alias" in body:
            joined.append((body["join_using_alias"]["aliasname"], ()))
        return joined

    def expressions(self, pending: list[Node], scope: PostgresScope) -> None:
        for node in pending:  # the list grows as we go
            for kind in node:
                body = node[kind]
                if kind == "ColumnRef":
                    self.column(body["fields"], scope)
                    continue
                if kind in LEAVES:
                    continue
                if kind in BRANCHES:
                    pass
                elif kind in OPERATOR_FIELDS:
                    operator = body.pop(OPERATOR_FIELDS[kind], ())
                    if len(operator) > 1:
                        _admit_operator(_strings(operator))
                elif kind == "FuncCall":
                    self.walker.admit_function(_strings(body.pop("funcname")))
                elif kind == "SelectStmt":
                    self.select(body, scope)
                    continue
                elif kind == "A_Indirection":
                    for step in body["indirection"]:
                        if "String" in step:
                            self.field((), step["String"]["sval"])
                elif kind[0].islower():
                    body = {kind: body}
                else:
                    raise refusal("sql.construct", rules.describe(kind))
                for child in body.values():
                    if type(child) is dict:
                        pending.append(child)
                    elif type(child) is list:
                        pending += child

    def column(self, fields: list[Node], scope: PostgresScope) -> None:
        last = fields[-1]
        name = last["String"]["sval"] if "String" in last else EVERY_COLUMN
        if len(fields) == 1:
            self.touch(scope.tables if "String" in last else scope.own, name)
            if name in scope.named:
                self.touch(scope.named[name], EVERY_COLUMN)
            return
        qualifier = fields[-2]["String"]["sval"] if "String" in fields[-2] else EVERY_COLUMN
        if len(fields) == 2:
            tables = scope.named.get(qualifier, scope.tables)
        else:  # a schema reaches past an inner alias of the same name
            tables = [table for table in scope.tables if table.name == qualifier]
            self.reads += len(scope.tables)
        self.field(tables, name)

    def field(self, tables: Sequence[Table], name: str) -> None:
        """What follows a dot selects a column or calls a function."""
        if name in rules.ROW_FUNCTIONS:
            self.touch(tables, EVERY_COLUMN)
        if rules.has_effects(name):
            self.walker.admit_function([name])
        self.touch(tables, name)

    def touch(self, tables: Sequence[Table], column: str, access: Access = "read") -> None:
        self.reads += len(tables)
        if self.reads > _MAX_READS:
            raise refusal("sql.too_large", "it names too many columns")
        for table in tables:
            self.found.columns.add((table, column, access))


def _children(body: Node, skip: Collection[str] = ()) -> list[Node]:
    children: list[Any] = []
    for name, child in body.items():
        if type(child) is list:
            if name not in skip:
                children += child
        elif type(child) is dict and name not in skip:
            children.append(child)
    return children


def _strings(nodes: list[Node]) -> list[str]:
    return [node["String"]["sval"] for node in nodes]


def _sort_keys(select: Node) -> list[Node]:
    """ORDER BY, without the bare names that mean a result column and not a table's."""
    labels = {target["ResTarget"].get("name") for target in select.get("targetList", ())}
    keys: list[Node] = select["sortClause"]
    for key in keys:
        fields = key["SortBy"]["node"].get("ColumnRef", {}).get("fields", ())
        if len(fields) == 1 and "String" in fields[0] and fields[0]["String"]["sval"] in labels:
            del key["SortBy"]["node"]
    return keys


def _admit_operator(parts: list[str]) -> None:
    """An operator is a function by another name, so one from a user's schema can do anything."""
    if parts[-2] != "pg_catalog":
        raise refusal("sql.construct", f"OPERATOR({'.'.join(parts)})")
