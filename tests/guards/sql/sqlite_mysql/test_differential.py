"""Whatever the walker allows, real SQLite's authorizer must agree on what it touches."""

import random
import re
import sqlite3
from collections import Counter
from contextlib import closing

import pytest

from mantlet import Refused
from mantlet.guards.sql.footprint import Options
from mantlet.guards.sql.sqlite_mysql.walker import GlotWalker

# Some names are keywords, to one parser or to both. Each table has a column that no other has.
SCHEMA = """
    CREATE TABLE t (id INTEGER PRIMARY KEY, a, b, tt, "end", "true", "rows", "left");
    CREATE TABLE u (id INTEGER PRIMARY KEY, a, b, uu, "desc", "offset", "current", "like");
    CREATE TABLE "first" (id INTEGER PRIMARY KEY, a, b, ff, "filter", "top", "interval");
    INSERT INTO t (a) VALUES (1); INSERT INTO u (a) VALUES (1); INSERT INTO first (a) VALUES (1);
"""
# The first choice of each rule ends the recursion.
GRAMMAR = {
    "statement": """<query> | <query> | <with> <query> | <write> | <with> <write>
        | EXPLAIN <query> | PRAGMA table_info ( <table> ) | PRAGMA user_version""",
    "with": """WITH <name> AS ( <select> ) | WITH RECURSIVE <name> ( a ) AS ( <query> )
        | WITH <name> AS ( <query> ) , <name> AS ( <query> ) | WITH x AS ( SELECT <column> )""",
    "query": """<select> | <select> | <select> ORDER BY <expr> DESC LIMIT 1
        | <select> UNION <select> | <with> <select>""",
    "select": """SELECT <item> FROM <source> | SELECT <item> FROM <from> WHERE <expr>
        | SELECT DISTINCT <item> FROM <from> GROUP BY <expr> | SELECT <expr> | VALUES ( <expr> )""",
    "item": "<column> | <expr> | <expr> x | <expr> AS a | * | <name> . * | count ( * ) | 1",
    "from": """<source> | <source> | <from> , <source> | <from> NATURAL JOIN <source>
        | <from> LEFT JOIN <source> ON <expr> | <from> JOIN <source> USING ( a )""",
    "source": """<table> | <table> | <name> | <table> <name> | main . <table> | ( <query> ) <name>
        | ( <from> ) | ( <from> ) AS <name> | json_each ( <expr> )""",
    "expr": """<column> | <column> | 1 | 'it''s' | <name> . <column> | ( <query> ) | NOT <expr>
        | <expr> <operator> <expr> | <expr> IN ( <query> ) | EXISTS ( <query> ) | abs ( <expr> )
        | CASE <expr> WHEN 1 THEN <expr> END | CAST ( <expr> AS TEXT ) | <expr> COLLATE nocase
        | ( SELECT * FROM x ) | <expr> BETWEEN 1 AND <expr> | <expr> ISNULL
        | ( SELECT sum ( 1 ) FILTER ( WHERE <expr> ) OVER ( PARTITION BY <expr> ) )""",
    "operator": "= | + | * | AND | IS | IS NOT | LIKE | NOT GLOB | < | -",
    "write": """DELETE FROM <table> WHERE <expr> <returning>
        | UPDATE <table> SET a = <expr> <returning> | REPLACE INTO <table> ( b ) <query>
        | UPDATE <table> AS x SET ( a , b ) = ( 1 , <expr> ) FROM <from> <returning>
        | INSERT INTO <table> ( a ) <query> <returning>
        | INSERT INTO <table> ( a ) VALUES ( 1 ) ON CONFLICT ( id ) DO UPDATE SET b = <expr>""",
    "returning": " | RETURNING <item>",
    "table": 't | u | first | "T" | [u] | `t`',
    "name": "t | u | x | X | first",
    "column": """a | a | b | B | "a" | [b] | id | rowid | tt | uu | ff | "tt" | end | true | rows
        | left | desc | offset | current | like | filter | top | interval""",
}
RULES = {name: [choice.split() for choice in rule.split("|")] for name, rule in GRAMMAR.items()}
NOISE = [
    *re.findall(r"\S+", r"""' " ` [ ] ( ) , . ; * -- /* */ \ # $a( :a {# #} x' 1e 0x 't' 'a' IN"""),
    *sorted(
        {word for rule in RULES.values() for words in rule for word in words if word[0] != "<"}
    ),
    *("\n", "\r", "\u00a0", "; DROP TABLE u", "= 1", "ALL", "WINDOW", "INDEXED", "NULLS"),
]
HARMLESS = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}
CHANGES = {sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE, sqlite3.SQLITE_DELETE}


def expand(rng, symbol, depth):
    choices = RULES.get(symbol[1:-1]) if symbol[0] == "<" else None
    if choices is None:
        return [symbol]
    is_leaf = symbol in ("<table>", "<name>", "<column>")
    choice = rng.choice(choices) if is_leaf or rng.random() < depth / 4 else choices[0]
    return [word for part in choice for word in expand(rng, part, depth - 1)]


def generate(rng):
    words = expand(rng, "<statement>", rng.randint(4, 7))
    for _ in range(rng.choice([0, 0, 1, 1, 2])):
        at = rng.randrange(len(words) + 1)
        words[at : at + rng.randint(0, 1)] = rng.choice([[], [rng.choice(NOISE)]])
    return "".join(word + rng.choices([" ", "", "/**/", "\n"], [60, 1, 1, 1])[0] for word in words)


def observe(db, text):
    """Run `text` and undo it. Return the authorizer's events and the tables opened, if it ran."""
    events = []
    steps = iter(range(20))
    db.execute("BEGIN")
    db.set_authorizer(lambda *event: events.append(event) or sqlite3.SQLITE_OK)
    db.set_progress_handler(lambda: next(steps, None) is None, 1000)
    try:
        db.execute(text).fetchall()
    except sqlite3.Error as error:
        # Python also says this of empty statements after the first, which the walker ignores.
        if "one statement at a time" in str(error) and text.count(";") == 1:
            pytest.fail(f"SQLite found a second statement in {text!r}")
        return None
    finally:
        db.set_authorizer(None)
        db.set_progress_handler(None, 0)
        db.rollback()
    pages = dict(db.execute("SELECT rootpage, name FROM sqlite_master"))
    program = (
        [] if re.match(r"[\W]*EXPLAIN", text) else db.execute("EXPLAIN " + text.lstrip("; \n"))
    )
    return events, {pages.get(row[3]) for row in program if row[1] == "OpenRead"}


def unreported(observed, footprint):
    events, opened = observed
    tables = {(table.name, access) for table, access in footprint.tables}
    columns = {(table.name, column, access) for table, column, access in footprint.columns}
    for action, table, column, *_ in events:
        access = "write" if action in CHANGES else "read"
        if action == sqlite3.SQLITE_PRAGMA:
            if table != "table_info" and (table, column) != ("user_version", None):
                yield table
        elif action in HARMLESS or (table or "").lower() == "json_each":
            continue
        elif action == sqlite3.SQLITE_READ and not column and table.lower() not in opened:
            continue  # A source with no column in use is named as written, even if it is a CTE.
        elif (
            action not in {*CHANGES, sqlite3.SQLITE_READ}
            or (table.lower(), access) not in tables
            or (column and not {(table, column, access), (table, "*", access)} & columns)
        ):
            yield action, table, column


def compare(seed, count, writes):
    rng = random.Random(seed)
    walker = GlotWalker("sqlite", Options(writes, frozenset(), frozenset()))
    tally = Counter()
    with closing(sqlite3.connect(":memory:", isolation_level=None, cached_statements=0)) as db:
        db.executescript(SCHEMA)
        db.execute("SELECT * FROM json_each(1)")  # Its first use reads and declares a schema.
        for _ in range(count):
            text = generate(rng)
            try:
                footprint = walker.walk(text)
            except Refused:
                tally["refused"] += 1
                continue
            changes = db.total_changes
            events = observe(db, text)
            assert writes or db.total_changes == changes, text
            if events is not None:
                assert not list(unreported(events, footprint)), text
                tally["ran"] += 1
                tally["changed"] += db.total_changes != changes
    return tally


@pytest.mark.slow
@pytest.mark.parametrize("writes", [False, True])
def test_sqlite_touches_only_what_was_reported(writes):
    tally = compare(seed=writes, count=3000, writes=writes)
    assert tally["ran"] > 300
    assert tally["refused"] > 300
    assert (tally["changed"] > 50) == writes


def test_the_oracle_notices_what_is_left_out():
    footprint = GlotWalker("sqlite", Options(False, frozenset(), frozenset())).walk(
        "SELECT a FROM t"
    )
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as db:
        db.executescript(SCHEMA)
        assert not list(unreported(observe(db, "SELECT a FROM t"), footprint))
        for text in ("SELECT b FROM t", "SELECT count(*) FROM u", "DELETE FROM t"):
            assert list(unreported(observe(db, text), footprint)), text
