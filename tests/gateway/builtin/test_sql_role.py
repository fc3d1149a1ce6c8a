"""Row-level security on real PostgreSQL. Unless a test says so, no guard stands in front."""

import asyncio

import psycopg
import pytest
from psycopg.sql import SQL, Identifier

from mantlet.gateway.builtin.sql.role import NO_ROLE, Role
from mantlet.gateway.builtin.sql.server import SqlServer
from mantlet.guards import SqlGuard
from mantlet.identity import local_caller
from mantlet.model import Caller, SetupError
from tests.support.calls import new_admission
from tests.support.clients import text_of

ODD = "rls \"o'; RESET ROLE; -- %s \\ {subject} é"
LONGEST = "r" * 63
CALLERS = ["rls-sales", "rls-hr", ODD, LONGEST]
ROLES = """
    CREATE ROLE "rls-login" LOGIN; CREATE ROLE "rls-readers"; CREATE ROLE "rls-ungranted";
    CREATE ROLE "rls-super" SUPERUSER ROLE "rls-login";
    CREATE ROLE "rls-bypass" BYPASSRLS ROLE "rls-login";
    CREATE ROLE "rls-heir" IN ROLE postgres;
"""
SCHEMA = """
    CREATE TABLE docs (id int, owner text, team text);
    INSERT INTO docs VALUES (1, 'rls-sales', 'sales'), (2, 'rls-hr', 'hr'), (3, 'guest', 'a,"b');
    ALTER TABLE docs ENABLE ROW LEVEL SECURITY;
    CREATE POLICY mine ON docs USING (
        owner IN (current_user, current_setting('mantlet.subject'))
        OR current_setting('mantlet.teams')::jsonb ? team);
    GRANT ALL ON docs TO "rls-readers";
    CREATE TABLE pay (grade int, amount int);
    GRANT SELECT (grade) ON pay TO "rls-hr";
    CREATE FUNCTION twice(int) RETURNS int RETURN $1 * 2;
"""
IDS = "SELECT id FROM docs ORDER BY id"


@pytest.fixture(scope="session")  # roles are the server's, and a worker may return to this file
def database(postgres):
    url = postgres.create_database()
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(ROLES)
        for name in CALLERS:
            create = SQL('CREATE ROLE {} IN ROLE "rls-readers" ROLE "rls-login"')
            connection.execute(create.format(Identifier(name)))
        connection.execute(SCHEMA)
    return url


@pytest.fixture
async def serve(database):
    servers = []

    def start(template="{subject}", login="rls-login", *, writes=False, functions=()):
        url = database.replace("//postgres@", f"//{login}@")
        limits = {"max_rows": 100, "max_bytes": 100_000, "timeout_seconds": 30, "writes": writes}
        role = Role(template, functions)
        servers.append(
            SqlServer(url, SqlGuard("postgres"), may_read=lambda *_: True, role=role, **limits)
        )
        return servers[-1]

    yield start
    for server in servers:
        await server.close()


async def run(server, subject, tool="query", teams=(), **arguments):
    """The first column's values, or the error's text."""
    params = {"name": tool, "arguments": arguments}
    call = new_admission(
        Caller(subject, subject, teams=frozenset(teams)), "db", "tools/call", tool, params
    )
    result = await server.handle("tools/call", params, call)
    if result["isError"]:
        return text_of(result)
    table = result["structuredContent"]
    return [row.get("table", row[table["columns"][0]]) for row in table["rows"]]


async def test_callers_who_share_connections_each_see_their_own_rows(serve):
    server = serve()
    seen = await asyncio.gather(*(run(server, it, sql=IDS) for it in CALLERS * 6))
    assert seen == [[1], [2], [], []] * 6


@pytest.mark.parametrize("subject", [ODD, LONGEST])
async def test_a_subject_is_only_a_name(serve, subject):
    server = serve()
    assert await run(server, subject, sql="SELECT current_user") == [subject]
    assert await run(server, subject, sql="SHOW mantlet.subject") == [subject]


async def test_a_template_adds_text_or_names_one_role_for_all(serve):
    assert await run(serve("rls-{subject}"), "hr", sql=IDS) == [2]
    server = serve("rls-readers")
    assert await run(server, "guest", teams=["hr"], sql=IDS) == [2, 3]
    assert await run(server, "other", teams=['a,"b'], sql=IDS) == [3]
    assert await run(server, "other", teams=['x","hr'], sql=IDS) == []
    assert await run(server, "nul\0", sql=IDS) == NO_ROLE


@pytest.mark.parametrize("login", ["rls-login", "postgres"])
async def test_no_subject_gets_the_connections_own_rights(serve, login):
    server = serve(login=login)
    privileged = [login, "postgres", "rls-super", "rls-bypass", "rls-heir", "pg_read_all_data"]
    unknown = ["none", "NONE", "", "missing", "RLS-HR", LONGEST + "x", "rls-hr\0", "\ud800"]
    for subject in privileged + unknown:
        assert await run(server, subject, sql=IDS) == NO_ROLE, subject
        assert await run(server, subject, "list_tables") == NO_ROLE, subject
    assert await run(server, "rls-hr", sql=IDS) == [2]


async def test_a_role_must_be_granted_to_the_login(serve):
    assert await run(serve(), "rls-ungranted", sql="SELECT 1") == NO_ROLE


@pytest.mark.parametrize(
    "sql",
    [
        "SET ROLE none",
        "RESET ROLE",
        "SET SESSION AUTHORIZATION DEFAULT",
        "COMMIT",
        "DO $$ BEGIN RESET ROLE; END $$",
        "SELECT set_config('role', 'none', true)",
        "SELECT * FROM pg_catalog.set_config('mantlet.teams', '[\"hr\"]', true)",
        "SELECT query_to_xml('SELECT 1', true, true, '')",
        "SELECT ('SELECT 1'::text).ts_stat",
        "EXPLAIN ANALYZE SELECT set_config('role', 'none', true)",
        "CREATE FUNCTION pg_temp.f() RETURNS int RETURN 1",
    ],
)
async def test_a_statement_cannot_leave_the_role(serve, sql):
    assert "might leave" in await run(serve(writes=True), "rls-sales", sql=sql)


async def test_the_settings_view_offers_neither_the_role_nor_our_settings(serve):
    sql = "SELECT name FROM pg_settings WHERE name ~ '^(role$|session_authorization|mantlet|port$)'"
    assert await run(serve(), "rls-sales", sql=sql) == ["port"]


async def test_changes_and_allowed_functions_run_as_the_role(serve):
    server = serve(writes=True, functions=["twice"])
    assert await run(server, "rls-hr", sql="UPDATE docs SET id = id RETURNING twice(id)") == [4]
    forged = "INSERT INTO docs VALUES (9, 'rls-sales', 'sales')"
    assert "row-level security" in await run(server, "rls-hr", sql=forged)


async def test_listings_run_as_the_role(serve):
    server = serve()
    assert await run(server, "rls-sales", "list_tables") == ["docs"]
    assert await run(server, "rls-hr", "list_tables") == ["docs", "pay"]
    assert await run(server, "rls-hr", "describe_table", table="pay") == ["grade"]
    assert "no such table" in await run(server, "rls-sales", "describe_table", table="pay")


@pytest.mark.parametrize("function", ["set_config", "pg_catalog.*", "*", "query_to_*"])
def test_a_way_out_cannot_be_allowed(function):
    with pytest.raises(SetupError, match="leave its role"):
        Role("{subject}", [function])


@pytest.mark.parametrize("template", ["", "{user}", "{subject.id}", "{subject", "a\0"])
def test_a_mistyped_template_is_refused(template):
    with pytest.raises(SetupError, match="not a template"):
        Role(template)


@pytest.mark.slow
def test_the_role_holds_in_report_mode_with_the_rule_lifted(gateway, database):
    guard = {"guard": "sql", "dialect": "postgres", "lift": ["sql.function"]}
    tools = {"query": {"args": {"sql": guard}}}
    server = {"builtin": "sql", "database": database, "role": "rls-hr", "tools": tools}
    client = gateway({"db": server}, mode="report")
    sql = "SELECT id, current_setting('mantlet.subject') AS who FROM docs"
    rows = client.call("query", sql=sql)["structuredContent"]["rows"]
    assert rows == [{"id": 2, "who": local_caller("").subject}]
    assert "might leave" in text_of(
        client.call("query", sql="SELECT set_config('role', 'none', true)")
    )
