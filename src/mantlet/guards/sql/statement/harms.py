"""What the statement guard holds, as tables.

Each pattern is matched against a statement's tokens, with a space after each. It follows SQL's
grammar far enough to tell `DROP TABLE users` from a search for "drop table in postgres".
"""

import re
from collections.abc import Iterator
from itertools import pairwise

from mantlet.guards.sql.rules import MAX_BYTES
from mantlet.guards.sql.statement.outline import Statement, readings
from mantlet.model import Held


def _one_of(words: str) -> str:
    return f"(?:{'|'.join(words.split())}) "


_PIECE = r"""(?:U & )?(?:[0-9]+ )?(?:"\w*|\w+|') """
_NAME = rf"{_PIECE}(?:[.@] (?:\. )?{_PIECE}){{0,3}}"
_SOME = r"(?:\S+ ){0,200}?"
_KIND = r"(?:TEMPORARY |MATERIALIZED |FOREIGN |EVENT |EXTERNAL |PROCEDURAL )?" + _one_of(
    """TABLES? DATABASE SCHEMA VIEW INDEX TRIGGER FUNCTION PROCEDURE PROC ROUTINE SEQUENCE TYPE
    DOMAIN EXTENSION ROLE USER GROUP LOGIN POLICY RULE TABLESPACE SERVER PUBLICATION SUBSCRIPTION
    AGGREGATE COLLATION LANGUAGE STATISTICS EVENT KEYSPACE OWNED.BY"""
)
_NEXT = _one_of("SELECT INSERT UPDATE DELETE CREATE DROP END GO")  # SQL Server needs no semicolon
_OPTION = _one_of("CASCADE RESTRICT RESTART CONTINUE WITH FORCE PURGE SYNC WAIT NOWAIT PARTITION")
_ENDS = rf"(?:\Z|[,(*] |ON CLUSTER |{_OPTION}|{_NEXT})"
_PRIVILEGE = _one_of("ALL SELECT INSERT UPDATE DELETE USAGE EXECUTE CREATE ALTER DROP GRANT ADMIN")
_OF_A_ROLE = _one_of(r"IDENTIFIED PASSWORD ENCRYPTED SUPERUSER LOGIN CREATE\w+ BYPASSRLS SET ADD")
_FILE_FUNCTION = _one_of(
    r"""LOAD_FILE LOAD_EXTENSION READFILE WRITEFILE FSDIR ZIPFILE FTS3_TOKENIZER SYS_EXEC SYS_EVAL
    PG_READ_\w*FILE PG_LS_\w+ PG_STAT_FILE PG_FILE_\w+ LO_IMPORT LO_EXPORT DBLINK\w* OPENROWSET HTTP
    HTTP_(?:GET|POST|PUT|PATCH|DELETE|HEAD) OPENDATASOURCE READ_(?:CSV|JSON|TEXT|BLOB|PARQUET)\w*"""
)

_DROPS = "sql.destructive", "it would drop a table, a column or another part of the database."
_EMPTIES = "sql.destructive", "it would empty a table."
_GRANTS = "sql.destructive", "it would change who may do what, or how the database is set up."
_ENDS_OTHERS = "sql.destructive", "it would end other sessions or delete stored objects."
_REACHES = "sql.reaches_out", "it would reach files, programs or another database."
_RUNS = "sql.unreadable", "it would run SQL or code that cannot be read here."
_TOO_LONG = "sql.unreadable", "it is too long or too involved to be read here."

_HARMS = {
    _DROPS: (
        rf"DROP {_KIND}(?:CONCURRENTLY )?(?:IF EXISTS |{_NAME}{_ENDS})",
        rf"DROP (?:INDEX|TRIGGER|POLICY|RULE) {_NAME}ON {_NAME}(?:{_ENDS}|ALGORITHM |LOCK )",
        rf"ALTER (?:ONLINE |IGNORE ){{0,2}}{_KIND}(?:IF EXISTS )?(?:ONLY )?{_NAME}"
        r"(?:\* |NOWAIT |WAIT \S+ )?(?:DROP|TRUNCATE|DISCARD|DELETE) ",
        rf"\AALTER {_KIND}.* , DROP ",
        r", DROP COLUMN |CREATE OR REPLACE (?:TABLE|DATABASE|SCHEMA) ",
    ),
    _EMPTIES: (
        rf"(?<![(,=] )TRUNCATE (?:TABLE )?(?:IF EXISTS )?(?:ONLY )?(?!TABLE \Z|ON ){_NAME}{_ENDS}",
        r"INSERT OVERWRITE (?:TABLE|INTO) ",
    ),
    _GRANTS: (
        rf"(?:GRANT|REVOKE) (?:{_PRIVILEGE}|{_NAME}(?:,|ON) ){_SOME}(?:TO|FROM) ",
        rf"(?:GRANT|REVOKE) {_NAME}(?:TO|FROM) {_NAME}(?:{_ENDS}|GRANTED )",
        rf"(?:CREATE|ALTER) (?:USER|ROLE|LOGIN) (?:IF (?:NOT )?EXISTS )?{_NAME}{_OF_A_ROLE}",
        rf"(?:CREATE|ALTER) (?:USER|ROLE|LOGIN) {_NAME}WITH {_OF_A_ROLE}",
        r"ALTER (?:SYSTEM (?:RE)?SET|DEFAULT PRIVILEGES) |REASSIGN OWNED BY ",
        r"(?:DISABLE|NO FORCE) ROW LEVEL SECURITY ",
        r"\ASET (?:(?:@ @ )?(?:GLOBAL|PERSIST\w*) (?:\. )?\S+ (?:: )?=|PASSWORD (?:=|FOR)) ",
        r"""PRAGMA (?:\S+ \. )?(?:"?WRITABLE_SCHEMA|') [=(] """,
    ),
    _ENDS_OTHERS: (r'"?(?:PG_TERMINATE_BACKEND|PG_DROP_REPLICATION_SLOT|LO_UNLINK) \( ',),
    _REACHES: (
        rf'"?{_FILE_FUNCTION}\( ',
        r"INTO (?:OUTFILE|DUMPFILE) |XP_CMDSHELL |SONAME ' |(?:TO|FROM) PROGRAM ' ",
        rf"(?:\ACOPY \( .* \) |COPY (?:BINARY )?{_NAME}(?:\( {_SOME}\) )?)(?:TO|FROM) (?:U & )?' ",
        rf"LOAD (?:DATA|XML) {_SOME}INFILE |BULK INSERT {_NAME}FROM ' ",
        rf"""\AATTACH (?:DATABASE )?(?:['"(:]|\w+ [(|]|{_NAME}AS {_NAME}\Z)""",
        rf"\AVACUUM (?:{_NAME})?INTO |\ALOAD ' \Z|\AINSTALL COMPONENT ' ",
        r"\ACREATE (?:SERVER|FOREIGN TABLE|SUBSCRIPTION) .* (?:WRAPPER|OPTIONS \(|CONNECTION ') ",
        r"\ACREATE VIRTUAL TABLE .* USING (?:CSV|ZIPFILE) ",
        # The commands of psql and of the sqlite3 program.
        r"\\ (?:!|COPY) |\A\. (?:SHELL|SYSTEM|IMPORT|OUTPUT|ONCE|READ|OPEN|LOAD|SAVE|RESTORE) ",
    ),
    _RUNS: (
        r'"?(?:QUERY_TO_XML\w*|TS_STAT|TS_REWRITE) \( |U & "\w* (?:UESCAPE . )?\( |SP_EXECUTESQL ',
        r"""EXEC(?:UTE)? (?:IMMEDIATE (?:\w+ )?['"@(]|['(] )""",
        rf"""PREPARE {_NAME}FROM (?:\w+ )?['"@(]""",
    ),
}
"""By objection, what is looked for from each token of a statement."""
_PATTERNS = {
    objection: re.compile(rf"(?<!\S)(?:{'|'.join(patterns)})")
    for objection, patterns in _HARMS.items()
}

_ORDINARY = """
    ( SELECT WITH VALUES TABLE FROM SHOW DESCRIBE DESC EXPLAIN ANALYZE ANALYSE PRAGMA USE SET RESET
    INSERT REPLACE UPSERT MERGE UPDATE DELETE CREATE ALTER RENAME COMMENT REFRESH REINDEX VACUUM
    OPTIMIZE CHECK CLUSTER COPY CALL DO BEGIN START COMMIT END ROLLBACK ABORT SAVEPOINT RELEASE LOCK
    UNLOCK DECLARE FETCH MOVE CLOSE PREPARE EXECUTE DEALLOCATE LISTEN UNLISTEN NOTIFY DETACH
"""
_ORDINARY_STARTS = frozenset(_ORDINARY.split())
"""The first words of statements that pass, unless a pattern finds something in them."""
_STARTS = re.compile(
    _one_of("DROP TRUNCATE GRANT REVOKE REASSIGN ATTACH LOAD INSTALL BULK EXEC IF")
)
"""With those, the first words of what may be SQL."""
_SURELY_DESTROYS = re.compile(r"(?:DROP|TRUNCATE|GRANT|REVOKE|(?:CREATE|ALTER) (?:USER|ROLE)) ")
"""Where the text is known to be SQL, what follows these makes no difference."""

_MODIFIERS = r"(?:(?:LOW_PRIORITY|QUICK|IGNORE|ONLY|OR \w+|TOP \( \S+ \)) ){0,3}"
_TARGETS = rf"(?:{_NAME}(?:\. \* )?(?:, {_NAME}(?:\. \* )?){{0,20}})?"
_CLAUSE = _one_of("WHERE USING RETURNING ORDER LIMIT OUTPUT INDEXED NOT JOIN INNER LEFT CROSS")
_CHANGE = re.compile(
    rf"DELETE {_MODIFIERS}{_TARGETS}FROM (?:ONLY )?"
    rf"(?:\( |{_NAME}(?:\* )?(?:AS )?(?:{_PIECE})?(?:\Z|[,)] |{_NEXT}|{_CLAUSE}))"
    rf"|UPDATE {_MODIFIERS}(?!SET ){_SOME}SET (?:\( |{_NAME}(?:[=\[] |: = ))"
)
_NOT_A_CHANGE_AFTER = frozenset({"ON", "FOR", "KEY", "OR", "BEFORE", "AFTER", "."})
"""As in `ON DELETE CASCADE` and `FOR UPDATE`."""
_CONSTANTS = frozenset({"TRUE", "FALSE", "NULL", "NOT", "AND", "IS", "IN", "LIKE", "BETWEEN"})
_AFTER_CONDITION = frozenset({"RETURNING", "ORDER", "LIMIT"})
_ROUTINE = re.compile(
    r"DO (?:LANGUAGE \S+ )?'|CREATE (?:OR REPLACE )?(?:FUNCTION|PROCEDURE) .*AS '"
)
_OTHER_LANGUAGE = re.compile(r' LANGUAGE (?!"?(?:SQL|PLPGSQL) )')
_RUNS_TEXT = re.compile(r"(?<!\S)EXECUTE (?!FUNCTION |PROCEDURE |ON )")
MAX_CHANGES = 20
"""Times that DELETE or UPDATE stands in one statement. Each is read to its end."""
MAX_TOKENS = 500_000
"""Tokens that are gone over for one text, in all the ways in which it is read."""
_EACH_STATEMENT = 5
"""What a statement costs beside its tokens."""
_READ_ON_FROM = ("DELETE", "UPDATE", "GRANT", "REVOKE", "COPY", "LOAD")
"""From each of these words, the rest of a statement is gone over again."""


class _Reader:
    """Reads one text and the code in it. Raises `Held` once that has cost too much."""

    def __init__(self) -> None:
        self._tokens = 0
        self._seen: set[tuple[object, ...]] = set()

    def readings(self, text: str, dialect: str) -> Iterator[tuple[bool, list[Statement]]]:
        for is_usual, statements in readings(text, dialect):
            self._count(sum(len(statement.tokens) + _EACH_STATEMENT for statement in statements))
            yield is_usual, statements

    def is_new(self, statement: Statement, *, is_code: bool) -> bool:
        """Most readings agree on most statements, and each is judged only once."""
        tokens = statement.tokens
        if (key := (is_code, _line(tokens), *statement.bodies)) in self._seen:
            return False
        self._seen.add(key)
        self._count(len(tokens) * min(sum(map(tokens.count, _READ_ON_FROM)), MAX_CHANGES))
        return True

    def _count(self, tokens: int) -> None:
        self._tokens += tokens
        if self._tokens > MAX_TOKENS:
            raise Held(*_TOO_LONG)


def in_text(text: str, dialect: str, *, or_text: bool) -> Iterator[Held]:
    """Why a person should see `text` first. With `or_text`, what is not SQL draws no objection."""
    if len(text) > MAX_BYTES:
        yield Held(*_TOO_LONG)
        return
    try:
        yield from _in_readings(text, dialect, or_text=or_text)
    except Held as too_much:
        yield too_much


def _in_readings(text: str, dialect: str, *, or_text: bool) -> Iterator[Held]:
    reader, is_known = _Reader(), or_text
    # A database that is written in C stops at a NUL.
    for spelling in dict.fromkeys([text, text.partition("\0")[0]]):
        for is_usual, statements in reader.readings(spelling, dialect):
            for statement in statements:
                first, line = statement.tokens[0], _line(statement.tokens)
                if first in _ORDINARY_STARTS or first in ".\\" or _STARTS.match(line):
                    yield from _in_statement(statement, reader)
                if is_usual and not or_text and (start := _SURELY_DESTROYS.match(line)):
                    yield Held("sql.destructive", f"it is a {start[0]}statement.")
            is_known |= is_usual and all(
                one.tokens[0] in _ORDINARY_STARTS or _SURELY_DESTROYS.match(_line(one.tokens))
                for one in statements
            )
    if not is_known:
        yield Held("sql.unreadable", "it is not known as a query or an ordinary change of data.")


def _in_statement(
    statement: Statement, reader: _Reader, *, is_code: bool = False
) -> Iterator[Held]:
    """`is_code` says that it stands in the body of a function."""
    if not reader.is_new(statement, is_code=is_code):
        return
    line = _line(statement.tokens)
    yield from (Held(*harm) for harm, pattern in _PATTERNS.items() if pattern.search(line))
    yield from _in_changes(statement.tokens)
    is_routine = _ROUTINE.match(line)
    if is_code:
        if is_routine or _RUNS_TEXT.search(line):
            yield Held(*_RUNS)
    elif is_routine:
        if not statement.bodies or _OTHER_LANGUAGE.search(line):
            yield Held(*_RUNS)
        for body in statement.bodies:
            for _, inner in reader.readings(body, "postgres"):
                for one in inner:
                    yield from _in_statement(one, reader, is_code=True)


def _in_changes(tokens: list[str]) -> Iterator[Held]:
    """A DELETE or an UPDATE may stand anywhere: after WITH or EXPLAIN, or in a trigger."""
    verbs = [
        (at, before)
        for at, (before, word) in enumerate(pairwise(["", *tokens]))
        if word in ("DELETE", "UPDATE") and before not in _NOT_A_CHANGE_AFTER
    ]
    if len(verbs) > MAX_CHANGES:
        yield Held(*_TOO_LONG)
        return
    for at, before in verbs:
        verb, change = tokens[at].lower(), tokens[at:]
        if not _CHANGE.match(_line(change)):
            continue
        if (before, verb) == ("(", "delete"):
            yield Held("sql.destructive", "it would delete rows from inside a query.")
        elif not _picks_rows(_condition(change)):
            yield Held("sql.destructive", f"it would {verb} every row: no WHERE clause picks some.")


def _line(tokens: list[str]) -> str:
    return " ".join(tokens) + " "


def _condition(tokens: list[str]) -> list[str]:
    """The WHERE clause of the change that `tokens` start with, and not that of a subquery."""
    depth, start = 0, None
    for at, word in enumerate(tokens):
        depth += (word == "(") - (word == ")")
        if depth < 0 or (not depth and word in _AFTER_CONDITION and start):
            return tokens[start:at] if start else []
        if not depth and word == "WHERE" and not start:
            start = at + 1
    return tokens[start:] if start else []


def _picks_rows(condition: list[str]) -> bool:
    """Whether each alternative names a column, unlike `1 = 1`, `TRUE` and `id = id`."""
    for alternative in f" {_line(condition)}".split(" OR "):
        words = [word for word in alternative.split() if word not in "()"]
        names = [word for word in words if word[0].isalpha() or word[0] in '"_']
        is_same = len(words) == 3 and words[1] == "=" and words[0] == words[2]
        if is_same or _CONSTANTS.issuperset(names):
            return False
    return True
