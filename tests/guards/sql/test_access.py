import subprocess
import sys

import pytest

from mantlet import Refused
from mantlet.guards import SqlGuard
from mantlet.guards.sql.rules import MAX_BYTES, MAX_RESOURCES, MAX_STATEMENTS

DIALECTS = ["postgres", "sqlite", "mysql"]


def verdict(text, dialect="postgres", **options):
    try:
        SqlGuard(dialect, **options).check(text)
    except Refused as refused:
        return refused.rule
    return "ok"


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize(
    ("options", "text", "expected"),
    [
        ({"deny_tables": ["secrets"]}, "SELECT 1 FROM SECRETS", "sql.table"),
        ({"deny_tables": ["secrets"]}, "SELECT 1 FROM hr.secrets", "sql.table"),
        ({"deny_tables": ["secrets"]}, "SELECT 1 FROM secrets2 secrets", "ok"),
        ({"deny_tables": ["hr.*"]}, "SELECT 1 FROM hr.pay", "sql.table"),
        ({"deny_tables": ["hr.*"]}, "SELECT 1 FROM shop.pay", "ok"),
        ({"deny_tables": "audit_*"}, "SELECT 1 FROM audit_log", "sql.table"),
        ({"allow_tables": ["orders"]}, "SELECT 1 FROM orders", "ok"),
        ({"allow_tables": ["orders"]}, "SELECT 1 FROM hr.orders", "sql.table"),
        ({"allow_tables": ["orders"], "default_schema": "hr"}, "SELECT 1 FROM hr.orders", "ok"),
        ({"allow_tables": ["hr.*"], "default_schema": "hr"}, "SELECT 1 FROM pay", "ok"),
        ({"allow_tables": []}, "SELECT 1 FROM orders", "sql.table"),
        ({"allow_tables": ["*"], "deny_tables": ["pay"]}, "SELECT 1 FROM pay", "sql.table"),
        ({"deny_columns": ["ssn"]}, "SELECT SSN FROM t", "sql.column"),
        ({"deny_columns": ["ssn"]}, "SELECT * FROM t", "sql.column"),
        ({"deny_columns": ["ssn"]}, "SELECT count(*), max(id) FROM t", "ok"),
        ({"deny_columns": ["users.pass*"]}, "SELECT password FROM hr.users", "sql.column"),
        ({"deny_columns": ["users.ssn"]}, "SELECT *, ssn FROM t", "ok"),
        ({"deny_columns": ["hr.users.ssn"]}, "SELECT ssn FROM hr.users", "sql.column"),
        ({"deny_columns": ["hr.users.ssn"]}, "SELECT ssn FROM shop.users", "ok"),
    ],
)
def test_lists(dialect, options, text, expected):
    assert verdict(text, dialect, **options) == expected


@pytest.mark.parametrize("dialect", ["sqlite", "mysql"])
def test_a_bare_name_may_be_in_any_schema_until_the_default_is_named(dialect):
    assert verdict("SELECT 1 FROM pay", dialect, deny_tables=["hr.pay"]) == "sql.table"
    assert verdict("SELECT 1 FROM pay", dialect, deny_tables=["hr.pay"], default_schema="a") == "ok"


@pytest.mark.parametrize(
    ("entry", "name", "expected"),
    [
        ("pay", '"Pay"', "ok"),
        ('"Pay"', "pay", "ok"),
        ("Pay", '"Pay"', "sql.table"),
        ("Pay", "pay", "sql.table"),
        ('"a.b"', '"a.b"', "sql.table"),
        ('"a.b"', "a.b", "ok"),
        ('"a*"', "ab", "ok"),
        ("a*", '"a\nb"', "sql.table"),
        ("a" * 63, "a" * 70, "sql.table"),
        ("é" * 40, "é" * 31, "sql.table"),
    ],
)
def test_postgres_quoting_case_and_truncation(entry, name, expected):
    assert verdict(f"TABLE {name}", deny_tables=[entry]) == expected


@pytest.mark.parametrize(
    ("dialect", "name"),
    [
        ("postgres", "pg_shadow"),
        ("postgres", "PG_CATALOG.pg_authid"),
        ("postgres", "pg_user_mappings"),
        ("postgres", "information_schema.user_privileges"),
        ("postgres", "information_schema.role_table_grants"),
        ("postgres", "pg_stats"),
        ("postgres", "pg_largeobject"),
        ("postgres", "pg_toast.pg_toast_1260"),
        ("sqlite", "main.SQLITE_STAT4"),
        ("mysql", "mysql.user"),
        ("mysql", "INFORMATION_SCHEMA.USER_PRIVILEGES"),
    ],
)
def test_credential_catalogs(dialect, name):
    text, lift = f"SELECT 1 FROM {name}", ["sql.credential_catalog"]
    assert verdict(text, dialect) == "sql.credential_catalog"
    assert verdict(text, dialect, allow_tables=["*.*"]) == "sql.credential_catalog"
    assert verdict(text, dialect, lift=lift) == "ok"
    assert verdict(text, dialect, lift=lift, allow_tables=["orders"]) == "sql.table"


@pytest.mark.parametrize(
    ("dialect", "name"),
    [
        ("postgres", "pg_stats"),
        ("postgres", "pg_stat_activity"),
        ("postgres", "pg_stat_statements"),
        ("sqlite", "sqlite_stat4"),
        ("mysql", "information_schema.processlist"),
    ],
)
def test_no_catalog_gets_round_a_list_unless_it_is_named(dialect, name):
    text, lift = f"SELECT 1 FROM {name}", ["sql.credential_catalog"]
    assert verdict(text, dialect, lift=lift) == "ok"
    assert verdict(text, dialect, lift=lift, deny_columns=["users.ssn"]) == "sql.table"
    assert verdict(text, dialect, lift=lift, allow_tables=["*.*"]) == "sql.table"
    assert verdict(text, dialect, lift=lift, allow_tables=[name]) == "ok"


@pytest.mark.parametrize(
    ("dialect", "name"),
    [
        ("postgres", "information_schema.columns"),
        ("postgres", "pg_tables"),
        ("sqlite", "sqlite_master"),
        ("mysql", "information_schema.tables"),
    ],
)
def test_schema_discovery_works_unless_it_is_denied(dialect, name):
    text = f"SELECT * FROM {name}"
    assert verdict(text, dialect, allow_tables=["orders"], deny_columns=["ssn"]) == "ok"
    assert verdict(text, dialect, deny_tables=[name]) == "sql.table"
    assert verdict(text, dialect, deny_columns=[f"{name}.sql"]) == "sql.column"


def test_raw_pages_stay_closed_whatever_is_lifted():
    lift = ["sql.function", "sql.credential_catalog"]
    text = "SELECT data FROM sqlite_dbpage"
    assert verdict(text, "sqlite") != "ok"
    assert verdict(text, "sqlite", lift=lift, deny_tables=["pay"]) == "sql.table"


def test_a_refusal_lists_the_tables_that_would_be_accepted():
    with pytest.raises(Refused, match=r"public\.pay is not available.*may use orders, hr\.\*"):
        SqlGuard("postgres", allow_tables=["orders", "hr.*"]).check("TABLE pay")


@pytest.mark.parametrize("dialect", DIALECTS)
def test_only_text_of_bounded_size_is_parsed(dialect):
    for text in (None, 1, b"SELECT 1", ["SELECT 1"], "SELECT '\ud800'", "SELECT 1\0"):
        assert verdict(text, dialect) == "sql.syntax"
    assert verdict(f"SELECT '{'é' * (MAX_BYTES // 2)}'", dialect) == "sql.too_large"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dialect": "postgresql"}, "dialect must be"),
        ({"mode": "all"}, "mode must be"),
        ({"lift": ["sql.write"]}, "cannot lift"),
        ({"deny_tables": ["a.b.c"]}, "deny_tables has the malformed entry"),
        ({"deny_tables": ["a, b"]}, "malformed"),
        ({"deny_tables": None}, "must be a list"),
        ({"allow_tables": [""]}, "malformed"),
        ({"deny_columns": ['"a']}, "malformed"),
        ({"deny_columns": [1]}, "malformed"),
        ({"allow_functions": ["f()"]}, "malformed"),
        ({"default_schema": "a.b"}, "malformed"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        SqlGuard(**{"dialect": "postgres"} | options)


@pytest.mark.slow
def test_without_pgparse_only_the_postgres_guard_is_missing():
    code = """
import sys
sys.modules["pgparse"] = None  # as on a platform that has no wheel
from mantlet.guards import SqlGuard
print(SqlGuard("sqlite").check("SELECT 1"))
try:
    SqlGuard("postgres")
except ValueError as error:
    print(error)
"""
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert output.startswith("[]\n")
    assert "pgparse, is not installed" in output
    assert output.endswith("WSL.\n")


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize(("more", "expected"), [(0, "ok"), (1, "sql.too_large")])
def test_statements_are_counted_once_several_are_allowed(dialect, more, expected):
    text = "SELECT 1;" * (MAX_STATEMENTS + more)
    assert verdict(text, dialect, lift=["sql.multiple_statements"]) == expected


def test_a_short_text_may_not_name_too_many_columns():
    tables = ", ".join(f"t{n}" for n in range(200))
    columns = ", ".join(f"c{n}" for n in range(MAX_RESOURCES // 200 + 1))
    assert verdict(f"SELECT c FROM {tables}", "sqlite") == "ok"
    assert verdict(f"SELECT {columns} FROM {tables}", "sqlite") == "sql.too_large"


def test_a_star_is_refused_without_naming_the_closed_column():
    with pytest.raises(Refused, match=r"^at least one column of public\.users is not"):
        SqlGuard("postgres", deny_columns=["users.ssn"]).check("SELECT * FROM users")
