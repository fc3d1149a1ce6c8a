import logging
import threading

import pytest
import sqlglot.parser

from mantlet import Refused
from mantlet.guards import SqlGuard
from mantlet.guards.sql.footprint import Options
from mantlet.guards.sql.sqlite_mysql.lex import MAX_PARENTHESES
from mantlet.guards.sql.sqlite_mysql.names import Names
from mantlet.guards.sql.sqlite_mysql.parse import parse
from mantlet.guards.sql.sqlite_mysql.tree import MAX_SOURCES, TreeWalk
from mantlet.guards.sql.sqlite_mysql.walker import GlotWalker

BOTH = ("sqlite", "mysql")
SQLITE, MYSQL = BOTH[:1], BOTH[1:]


def walk(dialect, text, writes=False, functions=(), lift=()):
    return GlotWalker(dialect, Options(writes, frozenset(functions), frozenset(lift))).walk(text)


def rule(*args, **kwargs):
    try:
        walk(*args, **kwargs)
    except Refused as refused:
        return refused.rule
    return None


def cases(*groups):
    return [(d, *row) for dialects, rows in groups for row in rows for d in dialects]


def lines(text, *rest):
    return [(line.strip(), *rest) for line in text.strip().splitlines()]


@pytest.fixture(autouse=True)
def nothing_is_logged(caplog):
    caplog.set_level(logging.DEBUG, "sqlglot")
    yield
    assert not caplog.get_records("call")


ORDINARY = cases(
    (
        BOTH,
        lines(r"""
        SELECT 1;
        select a, count(*) n from t where b like 'a\_b' group by a having n > 1 order by 2 desc
        SELECT DISTINCT a FROM t LIMIT 5, 10 -- the second page
        SELECT /* it's; fine */ 'a;b -- c /* {# d', 'it''s', 'c:\\' FROM t LIMIT 5 OFFSET ?
        SELECT CASE WHEN a IS NULL THEN -1 WHEN a NOT BETWEEN 1 AND 2.5e3 THEN .5 ELSE ~a END FROM t
        SELECT a % 2, a << 1, a & 1, a || b, a <> b, a != b, a >= b, x'41', 0x1F FROM t
        SELECT CAST(a AS DECIMAL(10, 2)), date(b), replace(a, 'x', 'y'), trim(a) AS 'A b' FROM t
        SELECT count(DISTINCT a), group_concat(a), substr(a, 1, 2), if(a, 1, 2) FROM t
        SELECT a FROM t WHERE a IN (1, 2) AND NOT EXISTS (SELECT 1 FROM u) OR b IS NOT TRUE
        SELECT a FROM t WHERE (a, b) NOT IN (SELECT a, b FROM u) AND b NOT LIKE 'a!%' ESCAPE '!'
        SELECT sum(a) OVER (PARTITION BY b ORDER BY a ROWS BETWEEN 1 PRECEDING AND CURRENT ROW)
        SELECT rank() OVER w FROM t WINDOW w AS (ORDER BY a RANGE UNBOUNDED PRECEDING)
        SELECT a FROM t UNION ALL SELECT a FROM u EXCEPT SELECT 1 INTERSECT SELECT 2 ORDER BY 1
        SELECT 1 FROM t LEFT OUTER JOIN u ON t.a = u.a CROSS JOIN (SELECT 1) v, t AS w
        WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 5) SELECT i FROM n
        SELECT a ->> '$.b', a -> '$[not a path', json_extract(a, '$.b'), CURRENT_TIMESTAMP FROM t
        SELECT date, year, text, user, start, comment, format, period, first, top, t.end FROM t
        SELECT `a b`, `a``b`, größe, 名前 FROM `my table`
        SELECT a FROM t WHERE b = "text" AND a REGEXP 'x' AND a NOT REGEXP 'y'
        EXPLAIN SELECT a FROM t
    """),
    ),
    (
        SQLITE,
        lines(r"""
        SELECT [a b], "c""d", 'ends in \' FROM [my table] --no space
        SELECT a FROM t INDEXED BY i WHERE a GLOB 'x*' AND b NOTNULL AND a == :a AND b IS @b + $c
        SELECT a FROM t NOT INDEXED ORDER BY a COLLATE NOCASE DESC NULLS LAST LIMIT -1
        SELECT count(*) FILTER (WHERE a > ?1), strftime('%Y', 'now'), iif(a, 1, 2) FROM t
        SELECT key, value FROM t, json_each(t.a) WHERE a IS NOT DISTINCT FROM b
        SELECT m.name, p.name FROM sqlite_master m JOIN pragma_table_info(m.name) p
        SELECT * FROM pragma_table_list
        SELECT * FROM (VALUES (1, 2), (3, 4)) AS v FULL JOIN t ON 1
        WITH v(a) AS MATERIALIZED (VALUES (1)), w AS NOT MATERIALIZED (SELECT 1) SELECT * FROM v, w
        SELECT CAST(a AS UNSIGNED BIG INT), like('a', b), desc, end, offset, rows, filter FROM t
        VALUES (1), (2)
        PRAGMA table_info(t)
        pragma main.table_xinfo('t');
        PRAGMA index_info = "i"
        PRAGMA user_version
        EXPLAIN QUERY PLAN SELECT a FROM t
    """),
    ),
    (
        MYSQL,
        lines(r"""
        SELECT a DIV 2, a MOD 2, a XOR b, a <=> b, !a, a && b, a ^ b, b'01', BINARY a FROM t # note
        SELECT now() - INTERVAL 1 DAY, date_add(a, INTERVAL (b + 1) HOUR), DATE '2020-01-01' FROM t
        SELECT a + INTERVAL '1:2' HOUR_MINUTE, timestampdiff(DAY, a, b), EXTRACT(YEAR FROM a) FROM t
        SELECT group_concat(DISTINCT a ORDER BY b DESC SEPARATOR ', '), left(a, 1), mod(a, 2) FROM t
        SELECT TRIM(LEADING 'x' FROM a), SUBSTRING(a FROM 1 FOR 2), POSITION('x' IN a) FROM t
        SELECT CONVERT(a USING utf8mb4), CONVERT(a, CHAR(3)), CAST(a AS SIGNED INTEGER) FROM t
        SELECT CAST(a AS CHAR CHARACTER SET utf8mb4), CAST(a AS BINARY), CHAR(65 USING ascii) FROM t
        SELECT _utf8mb4'x' COLLATE utf8mb4_bin, N'x', 'a' 'b', @@version, database() FROM DUAL
        SELECT SQL_NO_CACHE a FROM t USE INDEX (i) STRAIGHT_JOIN u GROUP BY a WITH ROLLUP
        SELECT a FROM t FORCE INDEX (PRIMARY) WHERE a > ALL (SELECT 1) OR a = ANY (SELECT 1)
        SELECT a FROM t WHERE MATCH (a, b) AGAINST ('x' IN BOOLEAN MODE) AND 1 MEMBER OF (b)
        SELECT 2fa, t.select FROM t, LATERAL (SELECT t.a) AS v
        (SELECT a FROM t LIMIT 1) UNION (SELECT a FROM u) ORDER BY a
        SELECT table_name FROM information_schema.tables WHERE table_schema = schema()
        TABLE t
        SHOW DATABASES
        SHOW FULL TABLES FROM shop LIKE 't%'
        SHOW COLUMNS FROM t WHERE Field = 'a'
        SHOW INDEX FROM shop.t
        SHOW CREATE TABLE `t`
        DESCRIBE t
        EXPLAIN ANALYZE FORMAT=TREE SELECT a FROM t
    """),
    ),
)


@pytest.mark.parametrize(("dialect", "text"), ORDINARY)
def test_ordinary_work_is_allowed(dialect, text):
    walk(dialect, text)


REFUSED = cases(
    (
        BOTH,
        [
            *lines(
                """
            ;
            SELECT (1
            SELECT 1)
            SELECT 'open
            SELECT a FROM t,
            SELECT a FROM .t
            SELECT a FROM x.y.t
            SELECT a FROM t QUALIFY a = 1
            SELECT a FROM ONLY t u
            SELECT a::int FROM t
            SELECT 1 AS FROM
        """,
                "sql.syntax",
            ),
            ("SELECT 1; SELECT 2", "sql.multiple_statements"),
            ("SELECT 1 -- a\n; SELECT 2", "sql.multiple_statements"),
            *lines(
                """
            DROP TABLE t
            CREATE TABLE v AS SELECT 1
            LISTEN x
            BEGIN
            SET a = 1
            CALL p()
            VACUUM INTO 'copy'
            ATTACH 'other' AS o
            EXPLAIN DROP TABLE t
            PRAGMA user_version = 1
            PRAGMA journal_mode(off)
            PRAGMA optimize
            EXPLAIN PRAGMA query_only = 0
            SHOW GRANTS
            SHOW PROCESSLIST
            SHOW CREATE USER u
            ſelect 1
        """,
                "sql.statement",
            ),
            *lines(
                """
            DELETE FROM t
            REPLACE INTO t VALUES (1)
            EXPLAIN UPDATE t SET a = 1
            WITH c AS (SELECT 1) DELETE FROM t
            WITH c AS (SELECT 1) REPLACE INTO t SELECT * FROM c
            WITH c AS (DELETE FROM t RETURNING a) SELECT * FROM c
        """,
                "sql.write",
            ),
            *lines(
                """
            SELECT a INTO v FROM t
            SELECT a FROM t INTO OUTFILE 'out'
        """,
                "sql.into",
            ),
            *lines(
                """
            SELECT load_extension('x')
            SELECT sleep /* */ (1)
            SELECT `sleep`(1)
            SELECT a FROM t ORDER BY abs(load_file('x'))
            SELECT sum(a) OVER (ORDER BY benchmark(1, 1)) FROM t
            SELECT CAST(readfile('x') AS CHAR)
            SELECT 1 FROM t JOIN u ON get_lock('a', 1) LIMIT 1
            SELECT * FROM unlisted(1)
            SELECT other.abs(1)
            SELECT len(a), 1 FROM t
            SELECT last_insert_id(5)
        """,
                "sql.function",
            ),
            *lines(
                """
            SELECT TOP 1 a FROM t
            SELECT a FROM t WHERE a = 1 START WITH a = 1 CONNECT BY a
        """,
                ("sql.construct", "sql.syntax"),
            ),
            *lines(
                """
            SELECT 1 /* a /* b */ , a */
            SELECT 1 /* open
            SELECT 1 {# , a #}
            SELECT 1e1from t
            SELECT 1.e(a) FROM t
            SELECT a FROM 't'
            SELECT 't'.a FROM t
            SELECT t.'a' FROM t
            SELECT 1 FROM t JOIN u USING ('a')
            SELECT 1 WHERE 1 IN t
            SELECT 1 WHERE 1 NOT IN 't'
            SELECT x'4g'
            WITH RECURSIVE c AS (SELECT 1) (WITH t AS (SELECT * FROM t) SELECT * FROM t)
        """,
                "sql.ambiguous",
            ),
            ("SELECT 1 -- a\r, b FROM t", "sql.ambiguous"),
            ("SELECT a\u00a0FROM t", "sql.ambiguous"),
            ("\ufeffSELECT 1", "sql.ambiguous"),
            ("SELECT\x1f1", "sql.ambiguous"),
            ("SELECT '\0'", "sql.ambiguous"),
        ],
    ),
    (
        SQLITE,
        [
            *lines(
                """
            SELECT $a(') , b FROM t --')
            SELECT $a::b
            SELECT [a]]b] FROM t
        """,
                "sql.ambiguous",
            ),
            *lines(
                """
            SELECT * FROM pragma_optimize
            SELECT * FROM main.PRAGMA_optimize(1)
            SELECT * FROM sqlite_dbpage
            SELECT * FROM fsdir WHERE path = '.'
            SELECT * FROM json_each(readfile('x'))
        """,
                "sql.function",
            ),
            ("UPDATE t SET a = 1", "sql.write"),
        ],
    ),
    (
        MYSQL,
        [
            *lines(
                r"""
            SELECT 1 /*! , a FROM t */
            SELECT 1 /*M!100000 , a FROM t */
            SELECT /*+ SET_VAR(sql_mode='') */ 1
            SELECT 1 --a FROM t
            SELECT 'x\' , a FROM t -- '
            SELECT "x\" , a FROM t -- "
            SELECT sum (a) FROM t
            SELECT `abs`(1)
            SELECT $$ a $$
        """,
                "sql.ambiguous",
            ),
            *lines(
                """
            SELECT a FROM t FOR UPDATE
            SELECT (SELECT a FROM t FOR SHARE)
            SELECT a FROM t LOCK IN SHARE MODE
        """,
                "sql.lock",
            ),
            *lines(
                """
            SELECT @a := 1
            SELECT @@report_password
        """,
                "sql.construct",
            ),
            ("SELECT SQL_CACHE a FROM t", "sql.syntax"),
            ("SHOW TABLES WHERE sleep(1)", "sql.function"),
        ],
    ),
)


@pytest.mark.parametrize(("dialect", "text", "expected"), REFUSED)
def test_refusals(dialect, text, expected):
    assert rule(dialect, text) in (expected if isinstance(expected, tuple) else [expected])


def touched(footprint):
    """`t.a` is read and `t.a!` written. A table is listed alone if none of its columns is."""
    columns = {(table, access) for table, _, access in footprint.columns}
    rows = footprint.columns | {(table, "", access) for table, access in footprint.tables - columns}
    assert columns <= footprint.tables
    return {
        ".".join(filter(None, [table.schema, table.name, column])) + "!" * (access == "write")
        for table, column, access in rows
    }


FOOTPRINTS = cases(
    (
        BOTH,
        [
            ("SELECT count(*) FROM T", "t"),
            ("SELECT * FROM t, S.u", "t.* s.u.*"),
            ("SELECT x.*, u.A FROM t x, u", "t.* u.a"),
            ("SELECT a FROM t, u", "t.a u.a"),
            ("SELECT t.a FROM t u, u t", "t u.a"),
            ('SELECT "A", `B` FROM t', "t.a t.b"),
            ("SELECT * FROM (SELECT a FROM t) x, u", "t.a u.*"),
            ("SELECT (SELECT a FROM u) FROM t", "t.a u.a"),
            ("SELECT (SELECT x.a FROM (SELECT 1) x) FROM t x", "t.a"),
            ("SELECT a FROM (t JOIN u) JOIN v", "t.a u.a v.a"),
            ("SELECT 1 FROM (t) NATURAL JOIN u", "t.* u.*"),
            ("SELECT a FROM ((SELECT 1) x JOIN t)", "t.a"),
            ("SELECT 1 FROM t NATURAL JOIN u", "t.* u.*"),
            ("SELECT 1 FROM t JOIN u USING (a)", "t.a u.a"),
            ("SELECT _rowid_, _rowid FROM t", "t._rowid_ t._rowid t.*"),
            ("SELECT a FROM t UNION SELECT b FROM u ORDER BY c", "t.a u.b t.c u.c"),
            ("SELECT CASE a WHEN 1 THEN 2 END FROM t LEFT JOIN u ON 1 ORDER BY 1 DESC", "t.a u.a"),
            ("WITH x AS (SELECT 1) SELECT * FROM x", ""),
            ("WITH t AS (SELECT 1) SELECT * FROM s.t", "s.t.*"),
            ("SELECT * FROM (WITH t AS (SELECT 1) SELECT * FROM t) x, t", "t.*"),
            ("WITH RECURSIVE t AS (SELECT * FROM t) SELECT 1", ""),
            ("INSERT INTO t (a, period) SELECT b, 1 FROM u", "t.a! t.period! u.b"),
            ("INSERT INTO t VALUES (1)", "t.*!"),
            ("REPLACE INTO t (a) VALUES (1)", "t.*!"),
            ("UPDATE t SET a = b WHERE c", "t.a! t.b t.c"),
            ("DELETE FROM t WHERE a RETURNING *", "t.*! t.a t.*"),
        ],
    ),
    (
        SQLITE,
        [
            ("WITH t AS (SELECT * FROM t) SELECT 1", ""),
            ("WITH x AS (SELECT * FROM U), u AS (SELECT 1) SELECT * FROM x", ""),
            ("WITH x AS (SELECT a) SELECT (SELECT * FROM x) FROM t", "t.a"),
            ("WITH t AS (SELECT 1) DELETE FROM t", "t.*!"),
            ("SELECT x.a FROM (t JOIN u) x", "t.a u.a t.* u.*"),
            ("SELECT 1 FROM ((t, u)) x", "t.* u.*"),
            ("SELECT oid, true FROM t", "t.oid t.* t.true"),
            ("SELECT 1 FROM t WHERE a MATCH 'b:x'", "t.a t.*"),
            ("SELECT highlight(t, 1, '', '') FROM t", "t.t t.*"),
            ("SELECT j.value FROM t, json_each(a) j", "t.a"),
            ("SELECT É FROM [É]", "É.É É.*"),
            ("SELECT name FROM sqlite_schema", "sqlite_master.name"),
            ("PRAGMA s.table_info('T')", "s.t"),
            ("UPDATE OR REPLACE t SET a = 1", "t.*!"),
            ("INSERT OR IGNORE INTO t DEFAULT VALUES", "t.*!"),
            ("UPDATE t AS x SET (a, b) = (1, u.c) FROM u RETURNING t.d", "t.a! t.b! u.c t.d"),
            (
                "INSERT INTO t (a) VALUES (1) ON CONFLICT (a) DO UPDATE SET b = c WHERE d",
                "t.a! t.b! t.a t.c t.d",
            ),
        ],
    ),
    (
        MYSQL,
        [
            ("WITH t AS (SELECT * FROM t) SELECT 1", "t.*"),
            ("WITH x AS (SELECT * FROM u), u AS (SELECT 1) SELECT * FROM x", "u.*"),
            ("WITH T AS (SELECT 1) SELECT * FROM t", "t.*"),
            ("(SELECT a FROM t) ORDER BY b", "t.a t.b"),
            ("SELECT 1 FROM t, LATERAL (SELECT a) x", "t.a"),
            ("SELECT BINARY a, b + INTERVAL c DAY, É FROM t", "t.a t.b t.c t.é t.e"),
            ("SELECT 1 FROM `dual`, DUAL", "dual"),
            ("SELECT 1 IN (TABLE t)", "t.*"),
            ("SHOW COLUMNS FROM t FROM s WHERE (SELECT a FROM u)", "s.t u.a"),
            ("UPDATE IGNORE t JOIN u ON 1 SET u.a = t.b", "u u.a! t.b"),
            ("UPDATE t, u SET a = DEFAULT", "u t.a! u.a!"),
            ("DELETE x FROM t x JOIN u ON u.a", "t.*! u.a"),
            ("DELETE FROM t, u USING t, u, v", "t.*! u.*! u v"),
            ("INSERT t SET a = b", "t.a! t.b"),
            ("INSERT INTO t (a) SELECT 1 FROM u ON DUPLICATE KEY UPDATE b = u.c", "t.a! t.b! u.c"),
            ("INSERT INTO t (a) VALUES (1) ON DUPLICATE KEY UPDATE a = VALUES(a)", "t.a! t.a"),
            ("INSERT INTO t (a) VALUES (1) AS n ON DUPLICATE KEY UPDATE a = n.a", "t.a! t.a"),
        ],
    ),
)


@pytest.mark.parametrize(("dialect", "text", "expected"), FOOTPRINTS)
def test_footprints(dialect, text, expected):
    assert touched(walk(dialect, text, writes=True)) == set(expected.split())


@pytest.mark.parametrize("dialect", BOTH)
def test_writing_permits_no_more_than_data_changes(dialect):
    assert rule(dialect, "DROP TABLE t", writes=True) == "sql.statement"
    assert rule(dialect, "UPDATE t SET a = sleep(1)", writes=True) == "sql.function"
    assert rule(dialect, "WITH c AS (DELETE FROM t) SELECT 1", writes=True) == "sql.construct"


@pytest.mark.parametrize("dialect", BOTH)
def test_a_name_that_the_parser_drops_is_refused(dialect):
    assert rule(dialect, "UPDATE t SET a = 1 WHERE b WHERE c", writes=True) == "sql.construct"


@pytest.mark.parametrize("dialect", BOTH)
def test_operators_add_functions(dialect):
    added = ["Geo_*", "util.slug", "docs"]
    assert rule(dialect, "SELECT GEO_area(a), util.slug(b) FROM t", functions=added) is None
    assert rule(dialect, "SELECT slug(b)", functions=added) == "sql.function"
    assert rule(dialect, "SELECT other.geo_area(a)", functions=added) == "sql.function"
    assert touched(walk(dialect, "SELECT 1 FROM docs('x')", functions=added)) == {"docs.*"}


@pytest.mark.parametrize(
    ("lifted", "text"),
    [
        ("sql.function", "SELECT sleep(a) FROM t"),
        ("sql.lock", "SELECT (SELECT 1 FOR SHARE), a FROM t ORDER BY 1 FOR UPDATE OF t NOWAIT"),
        ("sql.multiple_statements", "SELECT 1; SELECT a FROM t"),
        ("sql.ambiguous", r"SELECT 'it\'s', sum (a) FROM t -- '"),
    ],
)
def test_a_lifted_rule_still_reports(lifted, text):
    assert rule("mysql", text) == lifted
    assert touched(walk("mysql", text, lift=[lifted])) == {"t.a"}


def test_lifting_never_admits_text_that_we_did_not_read():
    assert rule("mysql", "SELECT 1 /*! , a FROM t */", lift=["sql.ambiguous"]) == "sql.ambiguous"
    assert (
        rule("mysql", "SELECT 1; DROP TABLE t", lift=["sql.multiple_statements"]) == "sql.statement"
    )


LARGE = {
    "parentheses": ("SELECT " + "(" * 5000 + "1" + ")" * 5000, "sql.too_deep"),
    "signs": ("SELECT " + "- " * 5000 + "1", "sql.too_deep"),
    "cases": ("SELECT " + "CASE WHEN " * 2000 + "1", "sql.too_deep"),
    "tokens": ("SELECT 1" + "+1" * 30_000, "sql.too_large"),
    "tables": ("SELECT 1 FROM t" + ", t" * 600, "sql.too_large"),
    "backtracking": ("SELECT 1 " + "LIMIT (SELECT 1 " * 20 + ")" * 20, "sql.too_deep"),
    "subqueries": ("SELECT * FROM (" * 20 + "SELECT 1" + ") x" * 20, None),
    "calls": ("SELECT " + "abs(" * 20 + "1" + ")" * 20, None),
    "sum": ("SELECT 1" + "+1" * 3000, None),
    "unions": ("SELECT 1" + " UNION SELECT 1" * 1000, None),
    "joins": ("SELECT 1 FROM t" + " JOIN t" * 60, None),
}


@pytest.mark.parametrize("dialect", BOTH)
@pytest.mark.parametrize("shape", LARGE)
def test_large_input_gets_a_verdict_even_on_a_small_stack(dialect, shape):
    text, expected = LARGE[shape]
    verdicts = []
    previous = threading.stack_size(512 * 1024)
    try:
        thread = threading.Thread(target=lambda: verdicts.append(rule(dialect, text)))
        thread.start()
    finally:
        threading.stack_size(previous)
    thread.join()
    assert verdicts == [expected]


def test_the_compiled_parser_is_turned_down(monkeypatch):
    """Mocked: the compiled build replaces the plain one, so the two cannot both be installed."""
    monkeypatch.setattr(sqlglot.parser, "__file__", "parser.cpython-311.so")
    with pytest.raises(ValueError, match="Uninstall the package sqlglotc"):
        SqlGuard("sqlite")


@pytest.mark.parametrize("dialect", BOTH)
def test_through_the_guard(dialect):
    guard = SqlGuard(dialect, deny_columns=["users.password"])
    assert guard.check("SELECT name, count(*) FROM users")
    with pytest.raises(Refused) as refused:
        guard.check('SELECT "PASSWORD" FROM Users')
    assert refused.value.rule == "sql.column"


@pytest.mark.parametrize(
    ("dialect", "text", "expected", "words"),
    cases(
        (
            BOTH,
            [
                ("WITH c AS (1) SELECT * FROM c", "sql.construct", "LITERAL"),
                ("()", "sql.syntax", "neither a query nor a data change"),
                ("SELECT a, 1 . b FROM t", "sql.syntax", "a dot must stand between two names"),
                ("SELECT (a COLLATE) FROM t", "sql.syntax", "COLLATE needs a name"),
                ("SELECT JOIN t", "sql.construct", "a join at this place"),
                ("SELECT 'a' (b)", "sql.construct", "ALIASES"),
                ("WITH c AS (SELECT 1) SET * FROM c", "sql.statement", "WITH is not allowed"),
                ("UPDATE t", "sql.syntax", "names no table to change"),
                ("UPDATE t SET a + 1", "sql.syntax", "SET takes column = value"),
                ("DELETE t", "sql.syntax", "DELETE needs FROM"),
            ],
        ),
        (
            MYSQL,
            [
                ("SELECT a FROM LATERAL t", "sql.construct", "LATERAL"),
                ("DELETE a b FROM t", "sql.syntax", "a name is missing"),
                ("VALUES OVER UPDATE (1 BINARY)", "sql.syntax", "a name is missing"),
            ],
        ),
    ),
)
def test_what_only_sqlglot_would_accept_is_refused_with_its_reason(dialect, text, expected, words):
    with pytest.raises(Refused, match=words) as refused:
        walk(dialect, text, writes=True)
    assert refused.value.rule == expected


@pytest.mark.parametrize("dialect", BOTH)
def test_a_data_change_is_refused_as_one_even_if_it_is_malformed(dialect):
    assert rule(dialect, "UPDATE t SET") == "sql.write"
    assert rule(dialect, "INSERT INTO") == "sql.write"


@pytest.mark.parametrize("dialect", BOTH)
def test_the_limits_on_parentheses_subqueries_and_columns(dialect, monkeypatch):
    def nested(count):
        return "SELECT " + "(" * count + "1" + ")" * count

    def subqueries(count):
        return "SELECT " + ", ".join(["(SELECT 1)"] * count)

    assert rule(dialect, nested(MAX_PARENTHESES)) is None
    assert rule(dialect, nested(MAX_PARENTHESES + 1)) == "sql.too_deep"
    assert rule(dialect, subqueries(100)) is None
    assert rule(dialect, subqueries(2 * MAX_SOURCES + 1)) == "sql.too_large"
    monkeypatch.setattr("mantlet.guards.sql.sqlite_mysql.tree.MAX_COLUMNS", 6)
    assert rule(dialect, "SELECT a, b, c FROM t, u") is None
    assert rule(dialect, "SELECT a, b, c, d FROM t, u") == "sql.too_large"


@pytest.mark.parametrize("dialect", BOTH)
def test_trees_that_no_text_is_known_to_give_are_refused(dialect, monkeypatch):
    """These stand against another version of sqlglot, so its part is played here."""
    with pytest.raises(Refused, match="incomplete"):
        parse([], "", dialect)
    with pytest.raises(Refused, match="a function's name is missing"):
        Names([], "", dialect).function(sqlglot.exp.Anonymous(this="f"))

    def endless(*arguments):
        endless(*arguments)

    monkeypatch.setattr(TreeWalk, "statement", endless)
    assert rule(dialect, "SELECT 1") == "sql.too_deep"
