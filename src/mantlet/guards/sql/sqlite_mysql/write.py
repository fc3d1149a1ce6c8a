"""INSERT, REPLACE, UPDATE and DELETE: which tables and columns change, and which are read."""

from sqlglot import exp

from mantlet.guards.sql.footprint import EVERY_COLUMN, Table
from mantlet.guards.sql.rules import refusal
from mantlet.guards.sql.sqlite_mysql.scope import FromScope
from mantlet.guards.sql.sqlite_mysql.tree import Ctes, TreeWalk, children


class WriteWalk(TreeWalk):
    """Also admits a data change, as the whole statement only."""

    def _root(self, node: exp.Expr, top: FromScope) -> None:
        if not isinstance(node, exp.Insert | exp.Update | exp.Delete):
            super()._root(node, top)
            return
        ctes = self._with(node, top, {})
        scope = self._scope(top)
        replaces = self._names.replaces or node.args.get("alternative") == "REPLACE"
        if isinstance(node, exp.Insert):
            changed = self._insert(node, scope, ctes)
        elif isinstance(node, exp.Update):
            changed = self._update(node, scope, ctes)
        else:
            changed = self._delete(node, scope, ctes)
        if not changed:
            raise refusal("sql.syntax", "it names no table to change")
        written = {table for table, _ in changed}
        self._found.tables.update((t, "write" if t in written else "read") for t in scope.own())
        for table, name in changed:
            for column in self._spellings(EVERY_COLUMN if replaces else name):
                self._found.columns.add((table, column, "write"))

    def _insert(self, node: exp.Insert, scope: FromScope, ctes: Ctes) -> set[tuple[Table, str]]:
        into, columns = node.this, []
        if isinstance(into, exp.Schema):
            into, columns = into.this, [self._name(column) for column in into.expressions]
        self._source(into, scope, ctes, target=True)
        changed = {(table, name) for table in scope.own() for name in columns or [EVERY_COLUMN]}
        # MySQL's VALUES may read the target's columns, and its upsert those of the SELECT.
        sees_target = self._dialect == "mysql" and isinstance(node.expression, exp.Values)
        tail = self._scope(scope)
        if node.expression:
            rows = self._query(node.expression, scope if sees_target else scope.outer[0], ctes)
            tail.outer += [rows] if self._dialect == "mysql" else []
        if upsert := node.args.get("conflict"):
            changed |= self._assign(upsert.expressions, scope, tail, ctes)
            self._walk(children(upsert, "expressions"), tail, ctes)
        self._walk(children(node, "with_", "this", "expression", "conflict"), scope, ctes)
        return changed

    def _update(self, node: exp.Update, scope: FromScope, ctes: Ctes) -> set[tuple[Table, str]]:
        self._source(node.this, scope, ctes, target=True)
        changed = self._assign(node.expressions, scope, scope, ctes)
        if clause := node.args.get("from_"):
            # SQLite joins the target with the rest, as if that stood in parentheses.
            self._found.tables.update((table, "read") for table in scope.own())
            self._group(clause, "", scope, ctes, target=False)
        self._walk(children(node, "with_", "this", "expressions", "from_"), scope, ctes)
        return changed

    def _delete(self, node: exp.Expr, scope: FromScope, ctes: Ctes) -> set[tuple[Table, str]]:
        sources, targets = [node.this], node.args.get("tables") or []
        if not node.this:
            raise refusal("sql.syntax", "DELETE needs FROM")
        if using := node.args.get("using"):
            joined = [join.this for join in node.this.args.get("joins") or ()]
            sources, targets = using, [node.this, *joined]
        for source in sources:
            self._source(source, scope, ctes, target=True)
        aliases = [self._column(target, "db")[1] for target in targets] or [""]
        self._walk(children(node, "with_", "this", "tables", "using"), scope, ctes)
        return {(table, EVERY_COLUMN) for alias in aliases for table in scope.own(alias)}

    def _assign(
        self, assignments: list[exp.Expr], targets: FromScope, scope: FromScope, ctes: Ctes
    ) -> set[tuple[Table, str]]:
        changed = set()
        for assignment in assignments:
            if not isinstance(assignment, exp.EQ):
                raise refusal("sql.syntax", "SET takes column = value")
            left = assignment.this.unnest()
            for column in left.expressions if isinstance(left, exp.Tuple) else [left]:
                qualifier, name = self._column(column)
                changed |= {(table, name) for table in targets.own(qualifier)}
                self._limit(len(changed))
            self._walk(iter([assignment.expression]), scope, ctes)
        return changed
