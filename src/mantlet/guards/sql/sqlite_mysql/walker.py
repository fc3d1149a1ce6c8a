"""SQLite and MySQL: which statement is this, and what does it touch?

`lex` splits the text as the database does, `parse` has sqlglot build a tree from those
tokens, `tree` walks it, and `names` checks that the tree left no name out.
"""

import re

from sqlglot import parser as sqlglot_parser
from sqlglot.tokenizer_core import Token
from sqlglot.tokenizer_core import TokenType as T

from mantlet.guards.sql.footprint import Footprint, Options
from mantlet.guards.sql.rules import MAX_STATEMENTS, refusal
from mantlet.guards.sql.sqlite_mysql import functions
from mantlet.guards.sql.sqlite_mysql.lex import statements
from mantlet.guards.sql.sqlite_mysql.names import Names
from mantlet.guards.sql.sqlite_mysql.parse import parse, simplified, word
from mantlet.guards.sql.sqlite_mysql.tree import TreeWalk, table_named
from mantlet.guards.sql.sqlite_mysql.words import (
    MYSQL_WRITE_MODIFIERS,
    QUERIES,
    WORDS,
    WRITES,
    Dialect,
)
from mantlet.guards.sql.sqlite_mysql.write import WriteWalk


def _any(names: frozenset[str]) -> str:
    return f"(?:{'|'.join(sorted(names)).upper()})"


# These patterns are matched against an outline: each token followed by one space, with " for a
# quoted name and ' for a string. sqlglot would take most of these statements for opaque commands.
_NAME = r'(?:[\w$]+|")'
_TABLE = rf"(?:(?P<schema>{_NAME}) \. )?(?P<table>{_NAME}) "
_IN_SCHEMA = rf"(?:(?:FROM|IN) (?P<database>{_NAME}) )?"
_FILTER = r"(?:LIKE ['\"] |(?P<where>WHERE) .*)?"
_PRAGMA = rf"PRAGMA (?:(?P<schema>{_NAME}) \. )?"
_ARGUMENT = rf" (?:(?P<open>\()|=) (?P<%s>{_NAME}|') (?(open)\) )"

_DISCOVERY: dict[Dialect, list[str]] = {
    "sqlite": [
        _PRAGMA + _any(functions.PRAGMAS_WITHOUT_ARGUMENT) + " ",
        _PRAGMA + _any(functions.PRAGMAS_ON_A_TABLE) + _ARGUMENT % "table",
        _PRAGMA + _any(functions.PRAGMAS_ON_AN_INDEX) + _ARGUMENT % "index",
    ],
    "mysql": [
        rf"SHOW (?:DATABASES|SCHEMAS|CHARACTER SET|CHARSET|COLLATION) {_FILTER}",
        rf"SHOW (?:(?:FULL )?TABLES|TABLE STATUS) {_IN_SCHEMA}{_FILTER}",
        rf"SHOW (?:FULL )?(?:COLUMNS|FIELDS) (?:FROM|IN) {_TABLE}{_IN_SCHEMA}{_FILTER}",
        rf"SHOW (?:INDEX|INDEXES|KEYS) (?:FROM|IN) {_TABLE}{_IN_SCHEMA}{_FILTER}",
        rf"SHOW CREATE (?:TABLE|VIEW) {_TABLE}",
        rf"SHOW (?:CREATE (?:DATABASE|SCHEMA) {_NAME}|ENGINES|WARNINGS|ERRORS) ",
        rf"(?:DESCRIBE|DESC|EXPLAIN) (?!{_any(WORDS['mysql'].reserved)} ){_TABLE}(?:{_NAME} |' )?",
    ],
}
_EXPLAIN: dict[Dialect, str] = {
    "sqlite": r"EXPLAIN (?:QUERY PLAN )?",
    "mysql": r"(?:DESCRIBE|DESC|EXPLAIN) (?:ANALYZE |EXTENDED )?(?:FORMAT = (?:\w+|['\"]) )?",
}
_LOCK = re.compile(
    rf"(?<![^ ])(?P<clause>FOR UPDATE|FOR SHARE|LOCK IN SHARE MODE) "
    rf"(?:OF {_NAME} (?:, {_NAME} )*)?(?:NOWAIT |SKIP LOCKED )?"
)
_MARKS = {T.STRING: "'", T.IDENTIFIER: '"'}


class GlotWalker:
    """The `Walker` for SQLite and MySQL. It keeps no state between calls."""

    def __init__(self, dialect: Dialect, options: Options) -> None:
        if not sqlglot_parser.__file__.endswith((".py", ".pyc")):
            reason = "sqlglot's compiled parser cannot be bounded. Uninstall the package sqlglotc"
            raise ValueError(refusal("sql.unavailable", reason).message)
        self._dialect = dialect
        self._options = options
        self._discovery = [re.compile(pattern) for pattern in _DISCOVERY[dialect]]
        self._explain = re.compile(_EXPLAIN[dialect])

    def walk(self, text: str) -> Footprint:
        batch = statements(text, self._dialect, "sql.ambiguous" in self._options.lifted)
        if not batch:
            raise refusal("sql.syntax", "there is no statement")
        if len(batch) > 1 and "sql.multiple_statements" not in self._options.lifted:
            raise refusal("sql.multiple_statements")
        if len(batch) > MAX_STATEMENTS:
            raise refusal("sql.too_large", f"more than {MAX_STATEMENTS} statements")
        found = Footprint()
        try:
            for tokens in batch:
                self._statement(tokens, text, found)
        except RecursionError:
            raise refusal("sql.too_deep", "more nesting than the parser can follow") from None
        return found

    def _statement(self, tokens: list[Token], text: str, found: Footprint) -> None:
        if word(tokens, 0) not in QUERIES | WRITES:
            tokens = self._unwrapped(tokens, found)
            if not tokens:
                return
        if word(tokens, 0) in WRITES and not self._options.writes:
            raise refusal("sql.write", tokens[0].text)
        while self._dialect == "mysql" and word(tokens, 1) in MYSQL_WRITE_MODIFIERS:
            if word(tokens, 0) not in WRITES:
                break
            del tokens[1]
        tokens = simplified(tokens, self._dialect)
        _refuse_into(tokens)
        if self._dialect == "mysql" and any(token.text in ("FOR", "LOCK") for token in tokens):
            tokens = self._without_locks(tokens)
        tree = parse(tokens, text, self._dialect)
        names = Names(tokens, text, self._dialect)
        walk = WriteWalk if self._options.writes else TreeWalk
        walk(names, self._dialect, self._options, found).statement(tree)

    def _unwrapped(self, tokens: list[Token], found: Footprint) -> list[Token]:
        """Judge schema discovery and EXPLAIN. Return the statement inside, if there is one."""
        outline = _outline(tokens)
        for pattern in self._discovery:
            if match := pattern.fullmatch(outline):
                return self._discovered(match, tokens, found)
        if match := self._explain.match(outline):
            inner = tokens[match[0].count(" ") :]
            if word(inner, 0) in QUERIES | WRITES:
                return inner
            tokens = inner or tokens
        length = 2 if word(tokens, 0) in ("PRAGMA", "SHOW") else 1
        raise refusal("sql.statement", " ".join(token.text for token in tokens[:length]))

    def _discovered(
        self, match: re.Match[str], tokens: list[Token], found: Footprint
    ) -> list[Token]:
        at = {
            group: match.string.count(" ", 0, match.start(group))
            for group, matched in match.groupdict().items()
            if matched
        }
        if "table" in at:
            index = at.get("database", at.get("schema"))
            schema = "" if index is None else tokens[index].text
            found.tables.add((table_named(schema, tokens[at["table"]].text, self._dialect), "read"))
        if "where" not in at:
            return []
        # The condition may call functions and hold subqueries, so it is judged as a query.
        where, *condition = tokens[at["where"] :]
        return [Token(T.SELECT, "SELECT", start=where.start, end=where.end), *condition]

    def _without_locks(self, tokens: list[Token]) -> list[Token]:
        outline = _outline(tokens)
        remaining: list[Token] = []
        index = offset = 0
        for match in _LOCK.finditer(outline):
            if "sql.lock" not in self._options.lifted:
                raise refusal("sql.lock", match["clause"])
            start = index + outline.count(" ", offset, match.start())
            remaining += tokens[index:start]
            index, offset = start + match[0].count(" "), match.end()
        return remaining + tokens[index:]


def _outline(tokens: list[Token]) -> str:
    return "".join(_MARKS.get(t.token_type, t.text.replace(" ", "_")) + " " for t in tokens)


def _refuse_into(tokens: list[Token]) -> None:
    for index, token in enumerate(tokens):
        if token.token_type is T.INTO:
            verb = index - (3 if word(tokens, index - 2) == "OR" else 1)
            if verb < 0 or tokens[verb].token_type is not T.INSERT:
                raise refusal("sql.into", "INTO")
