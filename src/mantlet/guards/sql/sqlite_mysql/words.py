"""The words of SQLite's and MySQL's grammars, as tables.

A word that is missing here is an ordinary name to the parser, and is reported or refused as one.
"""

from typing import Literal, NamedTuple

Dialect = Literal["sqlite", "mysql"]


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


class Words(NamedTuple):
    """The words that are special in one dialect."""

    keywords: frozenset[str]
    """All that sqlglot is shown as a keyword, which keeps other dialects' syntax out of reach."""
    reserved: frozenset[str]
    """Never a bare name to the database. If sqlglot takes one for a name, it has misread."""
    soft: frozenset[str]
    """Syntax in some places and a name in others."""
    constants: frozenset[str]
    """Functions that are written without parentheses."""
    literal_prefixes: frozenset[str] = frozenset()


_KEYWORDS = words("""
    ALL AND AS ASC BETWEEN CASE CROSS DELETE DESC DISTINCT ELSE END EXCEPT EXISTS FROM HAVING IN
    INNER INSERT INTERSECT INTO IS JOIN LEFT LIKE LIMIT NATURAL NOT NULL OFFSET ON OR OUTER OVER
    RANGE RECURSIVE REGEXP RETURNING RIGHT ROWS SELECT SET THEN UNION UPDATE USING VALUES WHEN WHERE
    WINDOW WITH ESCAPE
""")
_RESERVED = words("""
    ALL AND AS BETWEEN CASE COLLATE DEFAULT DELETE DISTINCT ELSE EXCEPT EXISTS FROM GROUP HAVING IN
    INDEX INSERT INTERSECT INTO IS JOIN LIMIT NOT NULL ON OR ORDER RETURNING SELECT SET TABLE THEN
    UNION UPDATE USING VALUES WHEN WHERE
""")
_SOFT = words("CURRENT END FOLLOWING OFFSET PRECEDING UNBOUNDED")
_CONSTANTS = words("CURRENT_DATE CURRENT_TIME CURRENT_TIMESTAMP")

WORDS: dict[Dialect, Words] = {
    "sqlite": Words(
        keywords=_KEYWORDS | words("FILTER FULL GLOB ISNULL MATCH NOTNULL"),
        reserved=_RESERVED | words("ESCAPE ISNULL NOTHING NOTNULL"),
        soft=_SOFT
        | words("""
            ABORT ASC CONFLICT CROSS DESC DO EXCLUDE FAIL FILTER FIRST FULL GLOB GROUPS IGNORE
            INDEXED INNER LAST LEFT LIKE MATCH MATERIALIZED NATURAL NO NULLS OTHERS OUTER OVER RANGE
            RECURSIVE REGEXP REPLACE RIGHT ROLLBACK ROW ROWS TIES WINDOW WITH
        """),
        constants=_CONSTANTS,
    ),
    "mysql": Words(
        keywords=_KEYWORDS
        | words("""
            DISTINCTROW DIV FALSE FOR FORCE IGNORE INDEX INTERVAL KEY LATERAL MOD PARTITION RLIKE
            ROLLUP SEPARATOR STRAIGHT_JOIN TABLE TRUE USE XOR
        """),
        reserved=_RESERVED
        | words("""
            ASC BINARY BOTH CROSS DELAYED DESC DISTINCTROW DIV DUAL FALSE FOR FORCE HIGH_PRIORITY
            IGNORE INNER INTERVAL KEY LATERAL LEADING LEFT LIKE LOCK LOW_PRIORITY MATCH MOD NATURAL
            OUTER OVER PARTITION PROCEDURE RANGE RECURSIVE REGEXP REPLACE RIGHT RLIKE ROW ROWS
            SEPARATOR SQL_BIG_RESULT SQL_BUFFER_RESULT SQL_CACHE SQL_CALC_FOUND_ROWS SQL_NO_CACHE
            SQL_SMALL_RESULT STRAIGHT_JOIN TRAILING TRUE USE WINDOW WITH XOR
        """),
        soft=_SOFT
        | words("""
            AGAINST BOOLEAN DUPLICATE ESCAPE EXPANSION LANGUAGE MODE NULLS QUERY RESPECT ROLLUP
            UNKNOWN VALUE
        """),
        constants=_CONSTANTS
        | words("CURRENT_USER DEFAULT LOCALTIME LOCALTIMESTAMP UTC_DATE UTC_TIME UTC_TIMESTAMP"),
        literal_prefixes=words("""
            DATE TIME TIMESTAMP _ASCII _BINARY _LATIN1 _UTF8 _UTF8MB3 _UTF8MB4
        """),
    ),
}

WRITES = words("DELETE INSERT REPLACE UPDATE")
QUERIES = words("( SELECT TABLE VALUES WITH")
MYSQL_WRITE_MODIFIERS = words("DELAYED HIGH_PRIORITY IGNORE LOW_PRIORITY")
MYSQL_UNITS = words("""
    DAY DAY_HOUR DAY_MICROSECOND DAY_MINUTE DAY_SECOND HOUR HOUR_MICROSECOND HOUR_MINUTE HOUR_SECOND
    MICROSECOND MINUTE MINUTE_MICROSECOND MINUTE_SECOND MONTH QUARTER SECOND SECOND_MICROSECOND WEEK
    YEAR YEAR_MONTH
""")
MYSQL_VARIABLES = words("""
    autocommit character_set_client character_set_connection character_set_database
    character_set_results character_set_server collation_connection collation_database
    collation_server lower_case_table_names max_allowed_packet max_connections max_execution_time
    read_only sql_mode system_time_zone time_zone transaction_isolation version version_comment
""")
"""The `@@` variables that may be read. Others hold paths, host names and even passwords."""

ROW_IDS: dict[Dialect, frozenset[str]] = {
    "sqlite": words("rowid oid _rowid_"),
    "mysql": words("_rowid"),
}
"""Other names for a table's integer key, whichever column that is."""

SQLITE_SYNONYMS = {"sqlite_schema": "sqlite_master", "sqlite_temp_schema": "sqlite_temp_master"}
