"""The arguments of one call. Each probe runs in an empty folder, which is its root."""

import os
from pathlib import Path

from mantlet.guards import PathJail, ShellGuard, SqlGuard, UrlGuard
from mantlet.guards.name import NameGuard
from mantlet.guards.record import record
from mantlet.guards.shell.files import Files
from tests.bounds.rows import Row, row


def fill(count):
    """Hard links, which are quicker to make than files."""
    for n in range(count):
        if n % 1000:
            os.link(str(n - n % 1000), str(n))
        else:
            Path(str(n)).touch()


def listed(form, count, joiner=","):
    return joiner.join(form.format(n) for n in range(count))


@row("Characters of a record's id", "guards.record:MAX_LENGTH")
def record_id(size):
    return record("document", "x" * size, "read")


@row("Bytes of a path", "guards.path.rules:MAX_PATH_BYTES")
def path(size):
    return PathJail(".").check(("./" * size)[: size - 3] + "abc")


@row("Bytes of one name in a path")
def path_name(size):
    return PathJail(".").check("x" * size)


@row("Paths in one list", "guards.path.rules:MAX_PATHS")
def paths(count):
    return PathJail(".").check([str(n) for n in range(count)])


@row("Steps in the paths of one list together", "guards.path.steps:MAX_STEPS")
def listed_steps(count):
    own = os.getcwd().count("/") + 1
    whole, rest = divmod(count - own, own + 500)
    return PathJail(".").check(["./" * steps + "a" for steps in [500] * whole + [rest]])


@row("Links on the way to a file", "guards.path.resolve:MAX_LINKS")
def links(count):
    for n in range(count):
        os.symlink(str(n + 1), str(n))
    return PathJail(".").check("0")


@row("Characters of a name in a repository", "guards.path.rules:MAX_PATH_BYTES")
def name(size):
    return NameGuard().check("x" * size) == []


@row("Bytes of a file that is read", "guards.path.guard:MAX_BYTES")
def file(size):
    Path("file").write_bytes(b"x" * size)
    with PathJail(".").open("file") as opened:
        return len(opened.read()) == size


@row(
    "Names that a listing looks through",
    "guards.path.guard:_MAX_SCANNED",
    lowered={"_MAX_SCANNED": 50},
)
def scanned(count):
    fill(count)
    return not PathJail(".").listdir(limit=count).truncated


@row("Characters of a URL, before or after encoding", "guards.url.rules:MAX_URL_LENGTH")
def url(size):
    return UrlGuard().check("https://example.com/".ljust(size, "x"))


@row("Characters of a host's name")
def host(size):
    return UrlGuard().check("https://" + ("a" * 59 + ".") * 4 + ".com".rjust(size - 240, "a"))


def shell(command):
    return ShellGuard(["echo", "cat", "cd"]).check(command)


@row("Bytes of a command", "guards.shell.rules:MAX_BYTES")
def command_bytes(size):
    return shell("echo ".ljust(size, "x"))


@row("Words and operators", "guards.shell.rules:MAX_WORDS")
def words(count):
    return shell("echo" + " x" * (count - 1))


@row("Programs", "guards.shell.rules:MAX_COMMANDS")
def programs(count):
    return shell(listed("echo", count, ";"))


@row("Folders that a program could run in", "guards.shell.rules:MAX_FOLDERS")
def folders(count):
    for n in range(count):
        os.mkdir(str(n))
    return shell(listed(f"cd {os.getcwd()}/{{}};", count - 1, "") + "echo")


@row("Characters of a glob", "guards.shell.globs:_MAX_PATTERN")
def glob(size):
    Path("abc").touch()
    return shell("cat " + ("./" * size)[: size - 2 - size % 2] + "ab"[: 1 + size % 2] + "*")


@row("Paths that a command has checked", "guards.shell.files:MAX_PATHS")
def checked_paths(count):
    files = Files(PathJail("."))
    return all(files.admit(os.getcwd(), str(n)) for n in range(count))


@row("Steps in those paths together", "guards.shell.files:MAX_PATH_STEPS")
def path_steps(count):
    files, root = Files(PathJail(".")), os.getcwd()
    own = root.count("/") + 1
    whole, rest = divmod(count - own, own + 500)
    return all(files.admit(root, "./" * steps + "a") for steps in [500] * whole + [rest])


@row(
    "Names that its globs look through",
    "guards.shell.files:MAX_SCANNED",
    lowered={"MAX_SCANNED": 50},
)
def globbed(count):
    fill(count)
    return shell("cat 0*")


def sql(text, dialect="postgres"):
    return SqlGuard(dialect, lift=["sql.multiple_statements"]).check(text) is not None


def in_both(what, source, text):
    """The dialects have two parsers between them."""
    return [
        Row(f"{what}, in {name}", source, lambda count, dialect=dialect: sql(text(count), dialect))
        for name, dialect in [("PostgreSQL", "postgres"), ("SQLite or MySQL", "sqlite")]
    ]


ROWS = [
    *in_both(
        "Statements where several are allowed",
        "guards.sql.rules:MAX_STATEMENTS",
        lambda n: "SELECT 1;" * n,
    ),
]


@row("Bytes of a query", "guards.sql.rules:MAX_BYTES")
def query_bytes(size):
    return sql("SELECT 1 WHERE 1 IN (".ljust(size - 2, " ") + "1)")


@row("Columns, a bare one counting for each table in scope", "guards.sql.rules:MAX_RESOURCES")
def columns(count):
    return sql(f"SELECT {listed('c{}', count)} FROM t")


@row("Levels of brackets, in PostgreSQL", "guards.sql.rules:MAX_DEPTH")
def brackets(levels):
    return sql("SELECT " + " " * 600 + "(" * levels + "1" + ")" * levels)


@row("Words and operators in one chain, in PostgreSQL", "guards.sql.postgres.parse:MAX_STEPS")
def chain(count):
    return sql("SELECT a" + " IS NOT NULL" * 150 + " ISNULL" * (count - 451))


@row("Tables and joins, in PostgreSQL", "guards.sql.postgres.walker:MAX_SOURCES")
def tables(count):
    return sql(f"SELECT 1 FROM {listed('t{}', count)}")


@row(
    "Mentions of a column times its possible tables, in PostgreSQL",
    "guards.sql.postgres.walker:_MAX_READS",
)
def reads(count):
    bare, qualified = divmod(count, 500)
    return sql(f"SELECT {listed('c', bare)}{',t0.c' * qualified} FROM {listed('t{}', 500)}")


@row("Tokens, in SQLite or MySQL", "guards.sql.sqlite_mysql.lex:MAX_TOKENS")
def tokens(count):
    return sql("SELECT 1" + ";" * (count - 2), "sqlite")


@row("Levels of brackets, in SQLite or MySQL", "guards.sql.sqlite_mysql.lex:MAX_PARENTHESES")
def parentheses(levels):
    return sql("SELECT " + "(" * levels + "1" + ")" * levels, "sqlite")


@row("Tables and subqueries, in SQLite or MySQL", "guards.sql.sqlite_mysql.tree:MAX_SOURCES")
def sources(count):
    return sql(f"SELECT 1 FROM {listed('t{}', count)}", "sqlite")


@row(
    "Columns, counted again for each `SELECT` that names them, in SQLite or MySQL",
    "guards.sql.sqlite_mysql.tree:MAX_COLUMNS",
)
def glot_reads(count):
    wide, narrow = divmod(count, 250 * 40)
    select = f"SELECT {listed('c{}', 250)} FROM {listed('t{}', 40)}"
    return sql(" UNION ".join([select] * wide + ["SELECT c0 FROM t0"] * narrow), "sqlite")
