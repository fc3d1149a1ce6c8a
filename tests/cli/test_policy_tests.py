import pytest

from mantlet.cli import main

CONFIG = """\
policy = "p.cedar"
policy_tests = "t.toml"
[records.doc]
database = "docs.db"
query = "SELECT owner FROM docs WHERE id = :id"
attributes.owner = "team"
[servers.db]
command = ["never-started"]
tools.query.args.sql = { guard = "sql", dialect = "sqlite" }
tools.get.args.id = { guard = "record", type = "doc" }
"""
POLICY = """\
@id("tools")
permit (principal, action == Action::"call", resource);
@id("orders")
permit (principal in Team::"sales", action == Action::"read", resource == Table::"public.orders");
permit (principal, action == Action::"run", resource) when { context.approved };
@id("owners")
permit (principal, action, resource is doc) when { principal in resource.owner };
"""
GET = 'tool = "db/get"\nargs.id = 7\n'


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.toml").write_text(CONFIG)
    (tmp_path / "p.cedar").write_text(POLICY)
    (tmp_path / "docs.db").touch()  # it has no table, so any lookup would fail

    def check(test, expect):
        header = f'# A test.\n[tests."the one"]\nteams = ["sales"]\nexpect = "{expect}"\n'
        (tmp_path / "t.toml").write_text(header + test)
        return main(["check", "-c", "m.toml"]), *capsys.readouterr()

    return check


@pytest.mark.parametrize(
    ("test", "outcome"),
    [
        ('table = "public.orders"\nrule = "orders"', "allow"),
        ('table = "public.orders"\naction = "write"', "deny"),
        ('column = "public.orders.total"', "allow"),
        ('file = "notes.md"', "deny"),
        ('host = "example.com"\nrule = "policy.not_permitted"', "deny"),
        ('program = "ls"', "hold"),
        ('program = "ls"\napproved = true\nrule = "p.cedar:5"', "allow"),
        ('record = "doc/7"\nattributes.owner = "sales"', "allow"),
        ('record = "doc/7"\nattributes.owner = "hr"', "deny"),
        (GET + 'records."doc/7".owner = "sales"\nrule = "owners"', "allow"),
        (GET + 'records."doc/7".owner = "hr"', "deny"),
        ('tool = "db/query"\nargs = { sql = "SELECT 1", ratio = 0.5 }', "allow"),
        ('tool = "db/query"\nargs.sql = "SELECT 1; SELECT 2"', "deny"),
    ],
)
def test_only_the_true_outcome_passes(check, test, outcome):
    status, out, err = check(test, outcome)
    assert (status, err) == (0, "")
    assert "policy tests: 1 passed" in out
    wrong = "deny" if outcome == "allow" else "allow"
    status, _, err = check(test, wrong)
    assert status == 2
    assert f"t.toml:2: the one: expected {wrong}" in err
    assert f"got {outcome} by " in err


@pytest.mark.parametrize(
    ("test", "words"),
    [
        ('table = "public.pay"\nrule = "orders"', "deny by orders, got deny by policy.not_perm"),
        ('tool = "db/query"\nargs.qsl = "SELECT 1"', "got deny by schema.guarded_missing"),
        ("", "asks about nothing"),
        ('tabel = "a"', 't.toml:5: tests."the one".tabel: unknown key. Did you mean "table"?'),
        ('column = "orders.total"', "names no table"),
        ('table = "a"\nhost = "b"', "cannot stand beside"),
        ('table = "a"\nargs.x = 1', "does not apply"),
        ('host = "a"\naction = "read"', "unknown action"),
        ('tool = "dbb/query"', "unknown server"),
        ('tool = "db/query"\nargs.sql = 2026-01-01', "no dates"),
        ('record = "docs/7"', "unknown kind of record"),
        ('record = "doc/7"\nattributes.ownr = "hr"', "unknown attribute"),
        ('record = "doc/7"\nattributes.owner = 1', 'declared as "team"'),
        ('record = "doc/7"', "got deny by policy.record"),
        ('table = "orders"', "names no schema"),
        (GET, "the call touches doc/7"),
    ],
)
def test_a_slip_does_not_pass_as_a_denial(check, test, words):
    status, out, err = check(test, "deny")
    assert (status, out) == (2, "")
    assert words in err


def test_records_and_their_guards_are_shown(check):
    out = check('program = "ls"', "hold")[1]
    assert "record doc: owner (team)" in out
    assert "get(id): record guard, type=doc, access=read" in out
