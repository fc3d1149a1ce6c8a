import pytest

from mantlet import Refused
from mantlet.guards import SqlGuard
from mantlet.model import Resource

READ = SqlGuard("postgres")
WRITE = SqlGuard("postgres", mode="write")
NO_SSN = SqlGuard("postgres", mode="write", deny_columns=["users.ssn"])


def refused(guard, text):
    with pytest.raises(Refused) as caught:
        guard.check(text)
    return caught.value


def tables(text, guard=READ, access="read"):
    found = guard.check(text)
    return [item.name for item in found if item.kind == "table" and item.action == access]


@pytest.mark.parametrize(
    "text",
    [
        "SELECT now() AT TIME ZONE 'UTC'",
        "EXPLAIN (ANALYZE, BUFFERS) SELECT 1",
        "SELECT 1;",
        "-- DROP TABLE t;\nSELECT 'a; DELETE FROM t' /* ; /* nested */ ; */, $x$;$x$",
        "SHOW search_path",
        "VALUES (1, 'a'), ($1, $2)",
        "TABLE orders",
        "SELECT DISTINCT ON (a) a, b::numeric(10, 2)[], c[1:2], (d).city FROM t ORDER BY a USING <",
        "SELECT extract(year FROM d), trim(both FROM s), substring(s FROM 1 FOR 2), "
        "position('a' IN s), overlay(s PLACING 'a' FROM 1), s IS NORMALIZED, COLLATION FOR (s), "
        "(a, b) OVERLAPS (c, d), s SIMILAR TO 'a', current_date, nullif(a, b), greatest(a) FROM t",
        "SELECT sum(a) FILTER (WHERE b IS TRUE) OVER w, percentile_cont(.5) WITHIN GROUP "
        "(ORDER BY a), grouping(a) FROM t GROUP BY ROLLUP (a) WINDOW w AS (ROWS 1 PRECEDING)",
        "SELECT CASE WHEN a THEN ARRAY[1] END, coalesce(a, b), make_interval(days => 1) FROM t",
        "SELECT j->>'a', j @> '{}', JSON_OBJECT('a': 1), JSON_ARRAY(SELECT 1), JSON_ARRAYAGG(a), "
        "JSON_VALUE(j, '$.a' PASSING 1 AS x DEFAULT 1 ON ERROR), j IS JSON FROM t",
        "SELECT * FROM t, JSON_TABLE(j, '$' COLUMNS (a int PATH '$', NESTED '$' COLUMNS (b int)))",
        "SELECT xmlelement(name a), x.* FROM t, XMLTABLE('a' PASSING b COLUMNS c int PATH 'c') x",
        "SELECT * FROM t TABLESAMPLE BERNOULLI (1), jsonb_to_record(j) AS r(a int)",
        "SELECT * FROM ROWS FROM (generate_series(1, 3), unnest(ARRAY[1])) WITH ORDINALITY",
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) "
        "SEARCH DEPTH FIRST BY i SET o CYCLE i SET c USING p SELECT * FROM n LIMIT 3",
        "SELECT pg_catalog.format_type(a.atttypid, a.atttypmod) FROM pg_catalog.pg_attribute a "
        "WHERE a.attname OPERATOR(pg_catalog.~) '^a' COLLATE pg_catalog.default",
        r"SELECT E'it\'s', 'C:\', '\d+' FROM t",
        r"SELECT 1 FROM t WHERE a LIKE 'a\_%' ESCAPE '\' OR b LIKE 'b\_%' ESCAPE '\'",
        "SELECT t.count, t.lo_orderkey, updated_at FROM t",
    ],
)
def test_ordinary_reads_pass(text):
    assert {item.action for item in READ.check(text)} <= {"read"}


@pytest.mark.parametrize(
    ("text", "rule", "named"),
    [
        ("SELECT FROM WHERE", "sql.syntax", "WHERE"),
        (" -- nothing", "sql.syntax", "no statement"),
        ("SELECT 1\0; DROP TABLE t", "sql.syntax", "NUL"),
        ("SELECT 1; SELECT 2", "sql.multiple_statements", "one statement"),
        ("COMMIT; DROP TABLE t", "sql.multiple_statements", "one statement"),
        ("WITH x AS (DELETE FROM t RETURNING *) SELECT * FROM x", "sql.write", "DELETE"),
        ("SELECT (WITH x AS (UPDATE t SET a = 1) SELECT 1)", "sql.write", "UPDATE"),
        ("EXPLAIN ANALYZE INSERT INTO t VALUES (1)", "sql.write", "INSERT"),
        ("MERGE INTO t USING s ON true WHEN MATCHED THEN DELETE", "sql.write", "MERGE"),
        ("SELECT 1 INTO t UNION SELECT 2", "sql.into", "INTO"),
        ("SELECT * FROM (SELECT * FROM t FOR KEY SHARE) s", "sql.lock", "FOR UPDATE"),
        ("SELECT public.lower('a')", "sql.function", "public.lower"),
        ("SELECT \"LOWER\"('a')", "sql.function", "LOWER"),
        (r'SELECT U&"pg\005fsleep"(1)', "sql.function", "pg_sleep"),
        ("SELECT (1).pg_sleep", "sql.function", "pg_sleep"),
        ("SELECT (a).b.pg_read_file FROM t", "sql.function", "pg_read_file"),
        ("SELECT s.nextval FROM unnest(ARRAY['s'::regclass]) s", "sql.function", "nextval"),
        ("SELECT query_to_xml('TABLE t', true, true, '')", "sql.function", "query_to_xml"),
        ("SELECT set_config('role', 'a', false)", "sql.function", "set_config"),
        ("SELECT 1 FROM t TABLESAMPLE mine (1)", "sql.function", "mine"),
        ("SELECT 1 OPERATOR(public.+) 1", "sql.construct", "public.+"),
        ("SELECT 1 OPERATOR(public.=) ANY (SELECT 1)", "sql.construct", "public.="),
        ("SELECT 1 AS a ORDER BY a USING OPERATOR(public.<)", "sql.construct", "public.<"),
        (r"SELECT 'a\', '; DROP TABLE t; --'", "sql.ambiguous", "backslash"),
        (r"SELECT 'a\'' , ssn FROM users --'", "sql.ambiguous", "backslash"),
    ],
)
def test_a_refusal_names_the_construct(text, rule, named):
    refusal = refused(READ, text)
    assert refusal.rule == rule
    assert named in refusal.message


@pytest.mark.parametrize(
    "text",
    [
        *("DROP TABLE t", "TRUNCATE t", "CREATE TABLE t (a int)", "ALTER TABLE t ADD a int"),
        *("SET ROLE a", "BEGIN", "COPY t TO STDOUT", "DO $$ $$", "CALL p()", "LISTEN a"),
        *("LOCK t", "VACUUM", "PREPARE p AS SELECT 1", "DECLARE c CURSOR FOR SELECT 1"),
        *("EXPLAIN ANALYZE CREATE TABLE t AS SELECT 1", "EXPLAIN EXECUTE p"),
        *("GRANT ALL ON t TO a", "UPDATE pg_settings SET setting = ''", "DELETE FROM pg_class"),
    ],
)
def test_no_mode_changes_the_schema_or_the_session(text):
    assert refused(WRITE, text).rule == "sql.statement"


@pytest.mark.parametrize(
    "place",
    [
        "SELECT * FROM {}",
        "SELECT * FROM ROWS FROM (abs(1), {})",
        "SELECT 1 FROM a JOIN b ON {}",
        "SELECT 1 FROM a TABLESAMPLE SYSTEM (1) REPEATABLE ({})",
        "SELECT 1 AS a ORDER BY a, {}",
        "SELECT 1 UNION SELECT 2 LIMIT {}",
        "SELECT 1 GROUP BY CUBE ({})",
        "SELECT DISTINCT ON ({}) 1",
        "SELECT count(*) FILTER (WHERE {})",
        "SELECT count(*) OVER (ROWS {} PRECEDING)",
        "SELECT 1 WINDOW w AS (ORDER BY {})",
        "SELECT (a).b[{}:]",
        "SELECT 1::numeric({})",
        "SELECT JSON_VALUE(a, '$' DEFAULT {} ON EMPTY)",
        "SELECT JSON_ARRAYAGG(a ORDER BY {})",
        "SELECT 1 FROM XMLTABLE('a' PASSING b COLUMNS c int DEFAULT {})",
        "WITH unused AS (VALUES ({})) SELECT 1",
        "INSERT INTO t (a[{}]) VALUES (1)",
        "INSERT INTO t VALUES (1) ON CONFLICT (({})) DO NOTHING",
        "INSERT INTO t VALUES (1) ON CONFLICT (a) WHERE {} DO NOTHING",
        "INSERT INTO t VALUES (1) ON CONFLICT (a) DO UPDATE SET a = {}",
        "UPDATE t SET (a, b) = (1, {})",
        "DELETE FROM t RETURNING {}",
        "MERGE INTO t USING s ON {} WHEN MATCHED THEN DELETE",
        "MERGE INTO t USING s ON true WHEN NOT MATCHED THEN INSERT VALUES ({})",
    ],
)
def test_every_position_is_walked(place):
    WRITE.check(place.format("abs(1)"))
    assert refused(WRITE, place.format("pg_sleep(1)")).rule == "sql.function"
    assert "public.hidden" in tables(place.format("abs((TABLE hidden))"), WRITE)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("WITH x AS (SELECT 1) SELECT * FROM x", []),
        ("WITH x AS (TABLE x) TABLE x", ["public.x"]),
        ("WITH RECURSIVE x AS (SELECT 1 UNION TABLE x) TABLE x", []),
        ("WITH a AS (TABLE b), b AS (TABLE a) TABLE b", ["public.b"]),
        ("WITH RECURSIVE a AS (TABLE b), b AS (SELECT 1) TABLE a", []),
        ("WITH x AS (SELECT 1) TABLE public.x", ["public.x"]),
        ('WITH "X" AS (SELECT 1) TABLE X', ["public.x"]),
        ("SELECT * FROM (WITH x AS (SELECT 1) TABLE x) s, x", ["public.x"]),
        ("(WITH x AS (SELECT 1) TABLE x) UNION TABLE x", ["public.x"]),
        ("WITH x AS (SELECT 1) TABLE x UNION SELECT (TABLE x)", []),
        ('SELECT 1 FROM Shop.ORDERS, "Orders", db.s.t', ["public.Orders", "s.t", "shop.orders"]),
        (r'TABLE U&"s\0065crets"', ["public.secrets"]),
        ('SELECT 1 FROM "a.b".c, a."b.c", "d""e"', ['"a.b".c', 'a."b.c"', 'public."d""e"']),
        ("TABLE pg_class", ["pg_catalog.pg_class"]),
        ("TABLE pg_mine", ["pg_catalog.pg_mine", "public.pg_mine"]),
        ("TABLE pg_temp.t", ["pg_temp.t"]),
    ],
)
def test_tables(text, expected):
    assert tables(text) == expected


def test_resources_come_sorted_with_tables_first():
    assert WRITE.check("UPDATE t SET b = s.c FROM s WHERE t.a = 1") == [
        Resource("table", "public.s", "read"),
        Resource("table", "public.t", "read"),
        Resource("table", "public.t", "write"),
        Resource("column", "public.s.c", "read"),
        Resource("column", "public.t.a", "read"),
        Resource("column", "public.t.b", "write"),
    ]


def test_the_target_of_a_change_is_never_a_cte():
    assert tables("WITH t AS (SELECT 1) DELETE FROM t", WRITE, "write") == ["public.t"]


def test_a_plain_insert_reads_nothing():
    assert tables("INSERT INTO t (a) VALUES (DEFAULT)", WRITE) == []


def test_a_cursor_is_no_listed_construct():
    assert refused(WRITE, "DELETE FROM t WHERE CURRENT OF c").rule == "sql.construct"


@pytest.mark.parametrize(
    "text",
    [
        "SELECT SSN FROM users",
        "SELECT id FROM users ORDER BY ssn",
        "SELECT 1 AS ssn FROM users ORDER BY ssn || ''",
        "SELECT 1 AS ssn FROM users GROUP BY ssn",
        "SELECT public.users.ssn FROM users",
        "SELECT (SELECT public.users.ssn FROM orders users) FROM users",
        "SELECT * FROM users",
        "TABLE users",
        "SELECT u FROM users u",
        "SELECT to_json(u) FROM users u",
        "SELECT u.to_json FROM users u",
        "SELECT (u).concat FROM users u",
        "SELECT (u).ssn FROM users u",
        "SELECT (u).* FROM users u",
        "SELECT count(u.*) FROM users u",
        "SELECT c FROM users u(a, b, c)",
        "SELECT j.c FROM (users CROSS JOIN orders) j(a, b, c)",
        "SELECT j.ssn FROM (users CROSS JOIN orders) j",
        "SELECT j FROM (users CROSS JOIN orders) j",
        "SELECT 1 FROM users NATURAL JOIN guesses",
        "SELECT 1 FROM users JOIN guesses USING (ssn)",
        "SELECT (SELECT ssn FROM orders) FROM users",
        "SELECT x FROM users u, LATERAL (SELECT u.ssn) s(x)",
        "SELECT x FROM users u, lower(u.ssn) x",
        "SELECT (SELECT x FROM orders u, (SELECT u.ssn) s(x)) FROM users u",
        "SELECT (SELECT 1 FROM orders u, a JOIN b ON u.ssn = '') FROM users u",
        "SELECT (SELECT u.ssn FROM (orders u CROSS JOIN a) j) FROM users u",
        "SELECT (WITH c AS (SELECT u.ssn) SELECT c FROM c, orders u) FROM users u",
        "DELETE FROM users RETURNING *",
        "DELETE FROM users RETURNING old",
        "UPDATE users SET name = ssn",
        "UPDATE users SET ssn = ''",
        "INSERT INTO users VALUES (1)",
        "INSERT INTO users (id) VALUES (1) ON CONFLICT (ssn) DO NOTHING",
        "INSERT INTO users (id) VALUES (1) ON CONFLICT ON CONSTRAINT c DO NOTHING",
        "INSERT INTO users AS u (id) VALUES (1) ON CONFLICT (id) DO UPDATE SET name = u.ssn",
        "MERGE INTO orders USING users u ON true WHEN MATCHED THEN UPDATE SET note = u.ssn",
        "MERGE INTO users USING orders ON true WHEN NOT MATCHED THEN INSERT VALUES (1)",
    ],
)
def test_a_denied_column_is_found(text):
    assert refused(NO_SSN, text).rule == "sql.column"


@pytest.mark.parametrize(
    "text",
    [
        "SELECT count(*) FROM users",
        "SELECT id, 'ssn', \"SSN\", u.name FROM users u",
        "SELECT name AS ssn FROM users ORDER BY ssn",
        "SELECT count(*) AS users FROM users ORDER BY users",
        "SELECT o.*, o.ssn, u.name FROM users u JOIN orders o USING (id)",
        "SELECT * FROM (SELECT id FROM users) users",
        "SELECT id FROM users WHERE EXISTS (SELECT * FROM orders)",
        "SELECT (SELECT u.ssn FROM orders u) FROM users u",
        "SELECT id FROM users UNION SELECT ssn FROM orders",
        "WITH users AS (SELECT 1 AS ssn) SELECT ssn FROM users",
        "INSERT INTO users (name) SELECT ssn FROM orders RETURNING id",
        "DELETE FROM users WHERE id = 1",
    ],
)
def test_the_other_columns_stay_available(text):
    assert not {"public.users.ssn", "public.users.*"} & {item.name for item in NO_SSN.check(text)}


def test_functions_of_extensions_that_only_compute():
    guard = SqlGuard("postgres")
    guard.check(
        "SELECT levenshtein(a, 'b'), public.similarity(a, 'b'), extensions.unaccent(a), "
        "ST_Distance(g::geography, ST_SetSRID(ST_MakePoint(1, 2), 4326)), e <=> '[1]'::vector "
        "FROM t WHERE a % 'b'"
    )
    for name in ("other.levenshtein", "set_limit", "ST_EstimatedExtent", "crosstab", "dblink"):
        assert refused(guard, f"SELECT {name}('a')").rule == "sql.function"
    for whole_row in ("hstore(users)", "ST_AsGeoJSON(users.*)", "users.st_asgeojson"):
        assert refused(NO_SSN, f"SELECT {whole_row} FROM users").rule == "sql.column"


def test_added_functions():
    guard = SqlGuard("postgres", allow_functions=["ST_*", "geo.near", "nextval"])
    assert guard.check("SELECT ST_Area(1), geo.near(1), pg_catalog.nextval('s')") == []
    for name in ("near", "other.near", "other.st_area", "pg_sleep"):
        assert refused(guard, f"SELECT {name}(1)").rule == "sql.function"


@pytest.mark.parametrize(
    ("rule", "text"),
    [
        ("sql.multiple_statements", "SELECT 1; TABLE t"),
        ("sql.lock", "SELECT 1 FROM t u FOR UPDATE OF u"),
        ("sql.function", "SELECT mine(a) FROM t"),
        ("sql.ambiguous", r"SELECT 'a\', ' --' FROM t"),
    ],
)
def test_lifting_one_rule_leaves_the_others(rule, text):
    guard = SqlGuard("postgres", lift=[rule])
    assert refused(READ, text).rule == rule
    assert tables(text, guard) == ["public.t"]
    assert refused(guard, f"WITH x AS (DELETE FROM t) {text}").rule == "sql.write"
