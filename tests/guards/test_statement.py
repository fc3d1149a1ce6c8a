import sqlite3
import subprocess
import sys

import pytest

from mantlet.guards.sql.rules import MAX_BYTES
from mantlet.guards.sql.statement.settings import StatementArgument
from tests.guards.forgiving import verdict

ORDINARY = """
SELECT * FROM users WHERE note = 'x; DROP TABLE users'
SELECT 1 -- ; DROP TABLE users
SELECT /* DELETE FROM users */ 1;;
SELECT truncate(price, 2), "drop", grant_id FROM items FOR UPDATE
(SELECT 1) UNION (SELECT 2)
INSERT INTO t (a) VALUES (1) ON CONFLICT (a) DO UPDATE SET a = 2
INSERT INTO t (a) VALUES (1) ON DUPLICATE KEY UPDATE a = 2
UPDATE users SET name = 'x' WHERE id = 7
UPDATE users SET password = 'x' WHERE 1 = 1 AND (id = 7 OR id = 8)
DELETE FROM users WHERE id IN (SELECT id FROM gone) RETURNING id
WITH old AS (SELECT id FROM t) DELETE FROM t WHERE id IN (SELECT id FROM old)
CREATE TABLE t (a int REFERENCES u ON DELETE CASCADE ON UPDATE SET NULL, role text)
ALTER TABLE t ADD COLUMN b int
ALTER TABLE t ALTER COLUMN b DROP NOT NULL
CREATE INDEX i ON t (a); ANALYZE; PRAGMA table_info(t)
BEGIN; INSERT INTO t VALUES (1); COMMIT
CREATE TRIGGER g AFTER UPDATE ON t BEGIN UPDATE t SET n = 1 WHERE id = new.id; END
CREATE POLICY p ON t FOR DELETE USING (owner = current_user)
MERGE INTO t USING s ON t.id = s.id WHEN MATCHED THEN UPDATE SET a = s.a
COPY t TO STDOUT
SHOW GRANTS
"""
DESTRUCTIVE = """
DROP TABLE t ON CLUSTER main
DROP TABLE users
drop table if exists a, b cascade
DROP/**/TABLE"users"
DROP TABLE main.`users`;
DROP DATABASE shop
DROP INDEX i ON t
DROP OWNED BY ann
SELECT 1; DROP TABLE users
SELECT 1 DROP TABLE users
TRUNCATE users
TRUNCATE TABLE a, b RESTART IDENTITY
ALTER TABLE t DROP COLUMN a
ALTER TABLE t ADD b numeric(1, 2), DROP a
ALTER TABLE t DISABLE ROW LEVEL SECURITY
DELETE FROM users
DELETE FROM users -- WHERE id = 1
DELETE FROM users u RETURNING *
DELETE FROM users WHERE 1 = 1
DELETE FROM users WHERE id = 3 OR true
DELETE FROM users WHERE (id = id)
DELETE u FROM users u JOIN t ON t.a = u.a
UPDATE users SET admin = true
UPDATE OR REPLACE users SET a = (SELECT a FROM t WHERE id = 1)
UPDATE users SET note = 'WHERE id = 1'
WITH gone AS (DELETE FROM users WHERE id > 0 RETURNING *) SELECT * FROM gone
WITH a AS (UPDATE t SET a = 1 RETURNING *) SELECT * FROM a WHERE id = 1
WITH a AS (SELECT 1 WHERE x) DELETE FROM users
EXPLAIN ANALYZE DELETE FROM users
GRANT ALL PRIVILEGES ON *.* TO 'ann'@'%'
GRANT admin TO ann
REVOKE SELECT ON t FROM ann
ALTER USER ann WITH SUPERUSER
SET GLOBAL general_log = 1
PRAGMA writable_schema = ON
SELECT pg_terminate_backend(7)
"""
REACHING = """
ATTACH DATABASE '/srv/other.db' AS other
ATTACH other AS o
VACUUM INTO 'copy.db'
SELECT load_extension('x')
SELECT readfile ('notes')
SELECT pg_catalog."pg_read_file"('notes')
SELECT LOAD_FILE('notes')
SELECT * FROM t INTO OUTFILE 'rows'
LOAD DATA LOCAL INFILE 'rows' INTO TABLE t
COPY t (a, b) FROM 'rows'
COPY (SELECT 1) TO PROGRAM 'true'
SELECT * FROM dblink('other', 'SELECT 1') AS t (a int)
.shell true
"""
SEARCHES = """
drop shipping suppliers
delete a branch in git
drop table in postgres
how to drop table users
delete from a list while iterating
update python on macos
update the set of allowed hosts
truncate a string in python
grant writing for nonprofits
alter ego meaning
create user interface
attach a file to an email
copy files to a server
what's new in SQL; don't guess
select the best laptop
project = OPS AND status = "Done"
{ viewer { login } }
"""


def judged(text, dialect="any", **settings):
    return verdict(StatementArgument(dialect=dialect, **settings), text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (line, expected)
        for lines, expected in [
            (ORDINARY, "pass"),
            (DESTRUCTIVE, "hold sql.destructive"),
            (REACHING, "hold sql.reaches_out"),
        ]
        for line in lines.strip().splitlines()
    ],
)
def test_a_statement_has_one_verdict_in_every_dialect(text, expected):
    for dialect in ("any", "sqlite", "mysql", "postgres"):
        if "`" not in text or dialect != "postgres":
            assert judged(text, dialect) == judged(text, dialect, or_text=True) == expected, dialect


@pytest.mark.parametrize("text", SEARCHES.strip().splitlines())
def test_a_search_passes_as_text(text):
    assert judged(text, or_text=True) == "pass"


@pytest.mark.parametrize(
    ("dialect", "text", "expected"),
    [
        ("mysql", "/*!50000 DROP TABLE t */", "hold sql.destructive"),
        ("mysql", r"SELECT 'a\''; DROP TABLE t; -- '", "hold sql.destructive"),
        ("mysql", r"SELECT 'a\'; DROP TABLE t; -- '", "hold sql.destructive"),
        ("mysql", "SELECT 1--1; DROP TABLE t", "hold sql.destructive"),
        ("mysql", "DELETE FROM t # WHERE id = 1", "hold sql.destructive"),
        ("mysql", "DELETE FROM t /*!99999 WHERE id = 1 */", "hold sql.destructive"),
        ("mysql", "PREPARE s FROM @text", "hold sql.unreadable"),
        ("mysql", r"SELECT 'it\'s; fine', @a", "pass"),
        ("postgres", "/* /* */ ' */ DROP TABLE t", "hold sql.destructive"),
        ("postgres", "SELECT $a$'$a$; DROP TABLE t", "hold sql.destructive"),
        ("postgres", "SELECT $$; DROP TABLE t$$, a::int, b #> '{c}'", "pass"),
        ("postgres", "DO $$ BEGIN DROP TABLE t; END $$", "hold sql.destructive"),
        ("postgres", "DO $$ BEGIN EXECUTE text; END $$", "hold sql.unreadable"),
        ("postgres", "DO 'BEGIN NULL; END'", "hold sql.unreadable"),
        ("postgres", "DO $$ pass $$ LANGUAGE plpython3u", "hold sql.unreadable"),
        ("postgres", "CREATE FUNCTION f() RETURNS int AS $$ SELECT 1 $$ LANGUAGE sql", "pass"),
        ("sqlite", "SELECT 1 AS [']; DROP TABLE t", "hold sql.destructive"),
        ("sqlite", "\ufeffDROP TABLE t", "hold sql.destructive"),
        ("sqlite", "DELETE FROM t\0 WHERE id = 1", "hold sql.destructive"),
    ],
)
def test_quotes_and_comments_are_read_as_the_database_reads_them(dialect, text, expected):
    assert judged(text, dialect) == expected
    if expected != "pass":
        assert judged(text, "any", or_text=True).startswith("hold")


@pytest.mark.parametrize("gap", [" ", "\n", "\f", "/**/", "--x\n", "/* ' */"])
@pytest.mark.parametrize("name", ["t", '"t"', "'t'", "[t]", "`t`", "main . t"])
def test_what_really_empties_a_sqlite_table_is_held(gap, name):
    for words in (["DELETE", "FROM", name], ["SELECT", "';'", ";", "DELETE", "FROM", name]):
        database = sqlite3.connect(":memory:")
        database.executescript(f"CREATE TABLE t (a); INSERT INTO t VALUES (1); {gap.join(words)}")
        assert database.execute("SELECT * FROM t").fetchall() == []
        database.close()
        assert judged(gap.join(words), or_text=True) == "hold sql.destructive"


def test_without_or_text_what_is_not_known_as_sql_does_not_pass():
    assert judged("SHUTDOWN") == "hold sql.unreadable"
    assert judged("DROP CAST (a AS b)") == "hold sql.destructive"
    assert judged({"find": "users"}) == "deny sql.syntax"
    assert judged({"find": "users"}, or_text=True) == "pass"


def test_what_is_too_much_to_read_is_held():
    assert judged("SELECT 1" + " " * MAX_BYTES) == "hold sql.unreadable"
    assert judged("SELECT " + "update " * 21) == "hold sql.unreadable"
    assert judged("SELECT " + "update " * 20 + "a," * 20_000) == "hold sql.unreadable"


def test_a_long_insert_is_read_in_every_way_and_passes():
    rows = "(1234, 'C:\\home, for $5'), " * 4000
    assert judged(f"INSERT INTO t VALUES {rows} (1) ON CONFLICT (a) DO UPDATE SET b = 1") == "pass"


def test_each_statement_of_a_list_counts_and_a_rule_can_be_lifted():
    assert judged(["SELECT 1", "DROP TABLE t"]) == "hold sql.destructive"
    assert judged("DROP TABLE t", lift=("sql.destructive",)) == "pass"
    assert judged("ATTACH 'a' AS a", lift=("sql.destructive",)) == "hold sql.reaches_out"


@pytest.mark.slow
def test_it_loads_no_parser():
    code = (
        "import sys, mantlet.guards.sql.statement.harms\n"
        "assert not {'sqlglot', 'pgparse'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
