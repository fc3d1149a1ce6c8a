"""The guard against a real PostgreSQL, whose privilege checks are the independent oracle.

A role gets exactly what the guard reported. Whatever the server then denies, the guard missed.
"""

import collections
import random

import psycopg
import pytest
from psycopg import errors, sql

from mantlet import Refused
from mantlet.guards import SqlGuard
from mantlet.guards.sql import catalogs
from mantlet.guards.sql.postgres import extensions, rules

pytestmark = pytest.mark.slow

TABLES = {
    "public.t": ("id", "a", "b"),
    "public.u": ("id", "b", "c"),
    "public.T": ("id", "c", "a"),
    "hr.t": ("id", "a", "d"),
}
SPELLINGS = ["t", "T", "u", '"T"', "public.t", "hr.t", r'U&"\0075"']
ALIASES = ["t", "u", "x", "y"]  # few, and some like tables, so that names often hide each other
COLUMNS = ["id", "id", "a", "b", "c", "d"]
FORMS = {
    "statement": [
        *["{query}"] * 8,
        "EXPLAIN ANALYZE {query}",
        "{change}",
        "{change}",
        "{change} RETURNING {item}",
        "WITH {alias} AS ({query}) {change}",
        "WITH {alias} AS ({change} RETURNING {item}) {select}",
        "EXPLAIN ANALYZE {change}",
        "{query}; {change}",
        "SELECT {item} INTO made FROM {source}",
        "{select} FOR UPDATE",
        "SELECT {effect} FROM {source}",
    ],
    "effect": ["nextval('s')", "('s'::regclass).nextval", "lo_create(0)", "(0::oid).lo_create"],
    "change": [
        "UPDATE {table} AS {alias} SET {column} = {value} WHERE {value} > 0",
        "UPDATE {table} SET {column} = {value} FROM {source}",
        "DELETE FROM {table} AS {alias} USING {source} WHERE {value} > 0",
        "INSERT INTO {table} ({column}) SELECT {value} FROM {source}",
        "INSERT INTO {table} AS {alias} VALUES (1, 2, 3) ON CONFLICT (id) "
        "DO UPDATE SET {column} = {value} + excluded.{column}",
        "MERGE INTO {table} AS {alias} USING {source} ON {value} = 1 "
        "WHEN MATCHED THEN UPDATE SET {column} = {value} WHEN NOT MATCHED THEN INSERT VALUES (9)",
    ],
    "query": [
        *["{select}"] * 5,
        "TABLE {table}",
        "WITH {alias} AS ({query}) {select}",
        "WITH {alias} AS ({query}), {alias} AS ({query}) {select}",
        "WITH RECURSIVE {alias} AS ({query}), {alias} AS ({query}) {select}",
        "SELECT {value} FROM {source} UNION ({scalar})",
    ],
    "select": [
        "SELECT {item} FROM {source}",
        "SELECT {item} FROM {source}, {source}",
        "SELECT {item} FROM {source} WHERE {value} > 0",
        "SELECT {value} AS {column} FROM {source} ORDER BY {value}",
        "SELECT count(*) AS {column} FROM {source} GROUP BY {value}",
    ],
    "scalar": ["SELECT max({value}) FROM {source}", "SELECT {value} FROM {source} LIMIT 1"],
    "item": [
        *["{value}"] * 4,
        *("*", "{alias}.*", "{alias}", "to_json({alias})", "{alias}.to_jsonb", "({alias}).*"),
    ],
    "value": [
        *("{column}", "{column}", "{alias}.{column}", "{alias}.{column}", "({alias}).{column}"),
        *("1", "{table}.{column}", "({scalar})", "({scalar})", "abs({value})"),
    ],
    "source": [
        *["{table}", "{table} {alias}"] * 4,
        "{table} {alias}(d, c)",
        "({query}) {alias}",
        "{table} {alias}, LATERAL ({query}) {alias}",
        "{table} {alias} CROSS JOIN abs({value}) {alias}",
        "{source} JOIN {table} {alias} ON {value} = 1",
        "{source} JOIN {table} {alias} USING ({column})",
        "{table} NATURAL JOIN {table} {alias}",
        "({table} {alias} JOIN {table} USING (id)) {alias}",
    ],
    "table": SPELLINGS,
    "alias": ALIASES,
    "column": COLUMNS,
}


class Grammar:
    """Fills each `{name}` with one of its forms, at random."""

    def __init__(self, rng, depth=0):
        self.rng, self.depth = rng, depth

    def __getitem__(self, name):
        forms = FORMS[name] if self.depth < 6 else FORMS[name][:3]
        return self.rng.choice(forms).format_map(Grammar(self.rng, self.depth + 1))


@pytest.fixture(scope="session")  # roles are the server's, and a worker may return to this file
def db(postgres):
    with psycopg.connect(postgres.create_database(), autocommit=True) as connection:
        connection.prepare_threshold = None
        connection.execute("CREATE ROLE guarded; CREATE SCHEMA hr; CREATE SEQUENCE s")
        connection.execute("GRANT USAGE ON SCHEMA hr TO guarded")
        for name, (_, second, third) in TABLES.items():
            table = quoted(name)
            connection.execute(
                f"CREATE TABLE {table} (id serial PRIMARY KEY, {second} int, {third} int);"
                f"INSERT INTO {table} VALUES (1, 2, 3);"
                f"ALTER TABLE {table} ALTER id SET DEFAULT 7, ADD spare int"
            )
        yield connection


def quoted(name):
    return sql.Identifier(*name.split(".")).as_string()


def grants(resources):
    """Columns are granted one by one. `spare`, which no statement names, serves `count(*)`."""
    tables = {(item.name, item.action) for item in resources if item.kind == "table"}
    columns = {(item.name, item.action) for item in resources if item.kind == "column"}
    for table, access in tables:
        if table not in TABLES:
            continue
        names = ", ".join(
            name
            for name in (*TABLES[table], "spare")
            if name == "spare" or {(f"{table}.{name}", access), (f"{table}.*", access)} & columns
        )
        rights = "SELECT ({0})" if access == "read" else "INSERT ({0}), UPDATE ({0}), DELETE"
        yield f"GRANT {rights.format(names)} ON {quoted(table)} TO guarded"


def outcome(db, text, resources):
    with db.transaction(force_rollback=True):
        db.execute(";".join([*grants(resources), "SET LOCAL ROLE guarded"]))
        try:
            db.execute(text)
        except errors.InsufficientPrivilege:
            return "denied"
        except psycopg.Error:
            return "invalid"
    return "ran"


def changes_something(db, text):
    """Run as the superuser. Any write or row lock takes a transaction id; `nextval` may not."""
    with db.transaction(force_rollback=True):
        before = db.execute("SELECT last_value, is_called FROM s").fetchone()
        db.execute(text)
        after = db.execute("SELECT last_value, is_called FROM s").fetchone()
        return before != after or bool(
            db.execute("SELECT txid_current_if_assigned()").fetchone()[0]
        )


@pytest.mark.parametrize(("mode", "seed"), [("read", 1), ("write", 2)])
def test_allowed_statements_touch_only_what_was_reported(db, mode, seed):
    guard, grammar = SqlGuard("postgres", mode=mode), Grammar(random.Random(seed))
    seen = collections.Counter()
    for _ in range(3000):
        text = grammar["statement"]
        try:
            resources = guard.check(text)
        except Refused:
            seen["refused"] += 1
            continue
        result = outcome(db, text, resources)
        assert result != "denied", text
        seen[result] += 1
        if result == "ran":
            writes = any(item.action == "write" for item in resources)
            seen["writes"] += writes
            assert writes or not changes_something(db, text), text
    assert seen["ran"] > 300
    assert seen["refused"] > 300
    assert seen["writes"] > 30 if mode == "write" else seen["writes"] == 0


def test_the_oracles_notice_what_is_left_out(db):
    text = "SELECT t.a FROM t, u"
    resources = SqlGuard("postgres").check(text)
    assert outcome(db, text, resources) == "ran"
    for missing in resources:
        assert outcome(db, text, [item for item in resources if item != missing]) == "denied"
    for text in ("DELETE FROM t", "TABLE t FOR UPDATE", *(f"SELECT {e}" for e in FORMS["effect"])):
        assert changes_something(db, text)


def column(db, query):
    return {row[0] for row in db.execute(query)}


BUILT_IN = "SELECT proname FROM pg_proc WHERE pronamespace = 'pg_catalog'::regnamespace"


def test_listed_functions_exist_and_the_volatile_ones_are_harmless(db):
    listed = rules.FUNCTIONS - rules.RECENT_FUNCTIONS
    assert listed - column(db, BUILT_IN) == set()
    assert listed & column(db, f"{BUILT_IN} AND provolatile = 'v'") <= {
        *("random", "gen_random_uuid", "clock_timestamp", "timeofday", "bernoulli", "system"),
        *("pg_database_size", "pg_indexes_size", "pg_relation_size", "pg_table_size"),
        *("pg_tablespace_size", "pg_total_relation_size", "pg_partition_ancestors"),
        *("pg_partition_tree", "pg_blocking_pids", "pg_is_in_recovery", "pg_current_wal_lsn"),
        *("pg_last_wal_receive_lsn", "pg_last_wal_replay_lsn", "pg_last_xact_replay_timestamp"),
    }


def test_listed_functions_of_extensions_exist_and_the_volatile_ones_are_random(postgres):
    """PostGIS and pgvector do not come with PostgreSQL, so their names are not checked."""
    volatile = set()
    with psycopg.connect(postgres.create_database(), autocommit=True) as db:
        for extension in sorted(extensions.BY_EXTENSION.keys() - {"postgis", "vector"}):
            db.execute(f'CREATE EXTENSION "{extension}"')
            listed = set(extensions.BY_EXTENSION[extension].split())
            assert listed - column(db, "SELECT proname FROM pg_proc") <= {"daitch_mokotoff"}
            volatile |= listed & column(db, "SELECT proname FROM pg_proc WHERE provolatile = 'v'")
    assert volatile == {
        *("gen_random_bytes", "gen_salt", "system_rows"),
        *("uuid_generate_v1", "uuid_generate_v1mc", "uuid_generate_v4"),
    }


def test_every_aggregate_and_window_function_is_listed(db):
    assert column(db, f"{BUILT_IN} AND prokind IN ('a', 'w')") - rules.FUNCTIONS == set()


def test_no_volatile_function_passes_as_a_field(db):
    names = column(
        db,
        f"{BUILT_IN} AND provolatile = 'v' AND pronargs >= 1 AND pronargs - pronargdefaults <= 1 "
        "AND proargtypes[0] <> 'internal'::regtype",
    )
    assert "pg_sleep" in names
    missed = {name for name in names if not rules.has_effects(name)}
    assert missed - rules.FUNCTIONS == set()


def test_every_name_that_takes_a_whole_row_is_known(db):
    takers = set()
    for name in column(db, f"{BUILT_IN} UNION SELECT typname FROM pg_type"):
        try:
            db.execute(f'PREPARE p AS SELECT t."{name}" FROM t; DEALLOCATE p')
        except psycopg.Error:
            continue
        takers.add(name)
    assert takers - rules.ROW_FUNCTIONS == {"count"}


def test_the_catalogs_that_hold_secrets_are_those_closed_to_the_public(db):
    """Whatever PostgreSQL itself keeps from ordinary roles is no part of schema discovery."""
    closed = column(
        db,
        "SELECT relname FROM pg_class WHERE relnamespace = 'pg_catalog'::regnamespace "
        "AND relkind IN ('r', 'v') AND NOT has_table_privilege('guarded', oid, 'SELECT')",
    )
    assert "pg_authid" in closed
    assert closed <= catalogs.PG_CATALOG
    assert not [name for name in closed if catalogs.POSTGRES.discovery(f"pg_catalog\0{name}")]


def test_an_allowed_backslash_hides_nothing_from_a_server_with_legacy_strings(db):
    pieces = [r"'\'", r"'a\''", "'", "''", r"E'\''", " ", ",", " || ", "--", "\n", ", a FROM t "]
    rng, guard, seen = random.Random(3), SqlGuard("postgres"), collections.Counter()
    db.execute("SET standard_conforming_strings = off")
    try:
        for _ in range(20_000):
            text = "SELECT " + "".join(rng.choices(pieces, k=rng.randint(3, 7)))
            try:
                resources = guard.check(text)
            except Refused as refused:
                seen[refused.rule] += 1
                continue
            result = outcome(db, text, resources)
            assert result != "denied", text
            seen[result] += 1
    finally:
        db.execute("RESET standard_conforming_strings")
    assert seen["ran"] > 100
    assert seen["sql.ambiguous"] > 10
