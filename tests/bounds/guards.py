"""The arguments of one call. Each probe runs in an empty folder, which is its root."""

import os
from pathlib import Path

from mantlet.config.loading import config_of
from mantlet.config.settings import Settings
from mantlet.guards import PathJail, ShellGuard, SqlGuard, UrlGuard
from mantlet.guards.command.places import Places
from mantlet.guards.command.settings import CommandArgument
from mantlet.guards.contract import ServerScope
from mantlet.guards.name import NameGuard
from mantlet.guards.path import client_files
from mantlet.guards.record import record
from mantlet.guards.shell.files import TouchedFiles
from mantlet.guards.shell.reader import read
from mantlet.guards.shell.walk import Walker
from mantlet.guards.sql.statement import harms
from mantlet.guards.totals import Writes
from mantlet.hooks.event import Event
from mantlet.hooks.rules import survey
from mantlet.model import Resource
from tests.bounds.rows import row

STATEMENTS = "guards.sql.rules:MAX_STATEMENTS"


def fill(count):
    """Hard links, which are quicker to make than files."""
    for n in range(count):
        if n % 1000:
            os.link(str(n - n % 1000), str(n))
        else:
            Path(str(n)).touch()


def listed(form, count, joiner=","):
    return joiner.join(form.format(n) for n in range(count))


@row("Records", "Characters of a record's id", "guards.record:MAX_LENGTH", "schema.record_id")
def record_id(size):
    return record("document", "x" * size, "read")


@row("Path", "Bytes of a path", "guards.path.rules:MAX_PATH_BYTES", "path.invalid")
def path(size):
    return PathJail(".").check(("./" * size)[: size - 3] + "abc")


@row("Path", "Bytes of one name in a path", 255, "`path.invalid`. The file system sets this one")
def path_name(size):
    return PathJail(".").check("x" * size)


@row("Path", "Paths in one argument", "guards.path.rules:MAX_PATHS", "path.invalid")
def paths(count):
    return PathJail(".").check([str(n) for n in range(count)])


@row("Path", "Steps in the paths of one list together", "guards.totals:MAX_STEPS", "path.invalid")
def listed_steps(count):
    own = os.getcwd().count("/") + 1
    whole, rest = divmod(count - own, own + 500)
    return PathJail(".").check(["./" * steps + "a" for steps in [500] * whole + [rest]])


@row("Path", "Links on the way to a file", "guards.path.resolve:MAX_LINKS", "path.unresolvable")
def links(count):
    for n in range(count):
        os.symlink(str(n + 1), str(n))
    return PathJail(".").check("0")


@row(
    "Path",
    "Characters of a name in a repository",
    "guards.path.rules:MAX_PATH_BYTES",
    "path.invalid",
)
def name(size):
    return NameGuard().check("x" * size) == []


@row(
    "Files server", "Bytes of a file that is read", "guards.path.guard:MAX_BYTES", "path.too_large"
)
def file(size):
    Path("file").write_bytes(b"x" * size)
    with PathJail(".").open("file") as opened:
        return len(opened.read()) == size


@row(
    "Files server",
    "Names that a listing looks through",
    "guards.path.guard:_MAX_SCANNED",
    "Cut, and it says so",
    lowered={"_MAX_SCANNED": 50},
)
def scanned(count):
    fill(count)
    return not PathJail(".").listdir(limit=count).truncated


@row(
    "URL",
    "Characters of a URL, before or after encoding",
    "guards.url.rules:MAX_URL_LENGTH",
    "url.too_long",
)
def url(size):
    return UrlGuard().check("https://example.com/".ljust(size, "x"))


@row("URL", "Characters of a host's name", 253, "url.invalid_host")
def host(size):
    return UrlGuard().check("https://" + ("a" * 59 + ".") * 4 + ".com".rjust(size - 240, "a"))


def shell(command):
    return ShellGuard(["echo", "cat", "cd"]).check(command)


@row("Shell", "Bytes of a command", "guards.shell.rules:MAX_BYTES", "shell.too_large")
def command_bytes(size):
    return shell("echo ".ljust(size, "x"))


@row("Shell", "Words and operators", "guards.shell.rules:MAX_WORDS", "shell.too_large")
def words(count):
    return shell("echo" + " x" * (count - 1))


@row("Shell", "Programs", "guards.shell.rules:MAX_COMMANDS", "shell.too_large")
def programs(count):
    return shell(listed("echo", count, ";"))


@row(
    "Shell",
    "Folders that a program could run in",
    "guards.shell.rules:MAX_FOLDERS",
    "shell.too_large",
)
def folders(count):
    for n in range(count):
        os.mkdir(str(n))
    return shell(listed(f"cd {os.getcwd()}/{{}};", count - 1, "") + "echo")


@row("Shell", "Nested substitutions", "guards.shell.rules:MAX_DEPTH - 2", "shell.too_large")
def nested_substitutions(count):
    return read("echo $(" * count + "ls" + ")" * count, "/", "/")


@row(
    "Shell",
    "Characters of an agent's own command",
    "guards.shell.rules:MAX_TEXT",
    "shell.too_large",
)
def agent_command(size):
    return read("echo ".ljust(size, "x"), "/", "/")


@row("Shell", "Words and operators in that", "guards.shell.rules:MAX_TOKENS", "shell.too_large")
def agent_words(count):
    return read("echo" + " x" * (count - 1), "/", "/")


@row(
    "Shell",
    "Characters handled in following loops and expansions",
    "guards.shell.rules:MAX_WORK",
    "shell.too_large",
)
def work(count):
    Walker().spend(count - Walker.step)
    return True


@row("Shell", "Characters of a glob", "guards.shell.globs:_MAX_PATTERN", "shell.glob")
def glob(size):
    Path("abc").touch()
    return shell("cat " + ("./" * size)[: size - 2 - size % 2] + "ab"[: 1 + size % 2] + "*")


@row("Shell", "Paths that a command has checked", "guards.shell.files:MAX_PATHS", "shell.too_large")
def checked_paths(count):
    files = TouchedFiles(PathJail("."))
    return all(files.admit(os.getcwd(), str(n)) for n in range(count))


@row(
    "Shell", "Steps in those paths together", "guards.shell.files:MAX_PATH_STEPS", "shell.too_large"
)
def path_steps(count):
    files, root = TouchedFiles(PathJail(".")), os.getcwd()
    own = root.count("/") + 1
    whole, rest = divmod(count - own, own + 500)
    return all(files.admit(root, "./" * steps + "a") for steps in [500] * whole + [rest])


@row(
    "Shell",
    "Names that its globs look through",
    "guards.shell.files:MAX_SCANNED",
    "shell.too_large",
    lowered={"MAX_SCANNED": 50},
)
def globbed(count):
    fill(count)
    return shell("cat 0*")


def sql(text, dialect="postgres"):
    return SqlGuard(dialect, lift=["sql.multiple_statements"]).check(text) is not None


@row("SQL", "Statements where several are allowed, in PostgreSQL", STATEMENTS, "sql.too_large")
def statements(count):
    return sql("SELECT 1;" * count)


@row("SQL", "Statements where several are allowed, in SQLite or MySQL", STATEMENTS, "sql.too_large")
def sqlite_statements(count):
    return sql("SELECT 1;" * count, "sqlite")


@row("SQL", "Bytes of a query", "guards.sql.rules:MAX_BYTES", "sql.too_large")
def query_bytes(size):
    return sql("SELECT 1 WHERE 1 IN (".ljust(size - 2, " ") + "1)")


@row(
    "SQL",
    "Columns, a bare one counting for each table in scope",
    "guards.sql.rules:MAX_RESOURCES",
    "sql.too_large",
)
def columns(count):
    return sql(f"SELECT {listed('c{}', count)} FROM t")


@row("SQL", "Levels of brackets, in PostgreSQL", "guards.sql.rules:MAX_DEPTH", "sql.too_deep")
def brackets(levels):
    return sql("SELECT " + " " * 600 + "(" * levels + "1" + ")" * levels)


@row(
    "SQL",
    "Words and operators in one chain, in PostgreSQL",
    "guards.sql.postgres.parse:MAX_STEPS",
    "sql.too_deep",
)
def chain(count):
    return sql("SELECT a" + " IS NOT NULL" * 150 + " ISNULL" * (count - 451))


@row(
    "SQL",
    "Tables and joins, in PostgreSQL",
    "guards.sql.postgres.walker:MAX_SOURCES",
    "sql.too_large",
)
def tables(count):
    return sql(f"SELECT 1 FROM {listed('t{}', count)}")


@row(
    "SQL",
    "Mentions of a column times its possible tables, in PostgreSQL",
    "guards.sql.postgres.walker:_MAX_READS",
    "sql.too_large",
)
def reads(count):
    bare, qualified = divmod(count, 500)
    return sql(f"SELECT {listed('c', bare)}{',t0.c' * qualified} FROM {listed('t{}', 500)}")


@row("SQL", "Tokens, in SQLite or MySQL", "guards.sql.sqlite_mysql.lex:MAX_TOKENS", "sql.too_large")
def tokens(count):
    return sql("SELECT 1" + ";" * (count - 2), "sqlite")


@row(
    "SQL",
    "Levels of brackets, in SQLite or MySQL",
    "guards.sql.sqlite_mysql.lex:MAX_PARENTHESES",
    "sql.too_deep",
)
def parentheses(levels):
    return sql("SELECT " + "(" * levels + "1" + ")" * levels, "sqlite")


@row(
    "SQL",
    "Tables and subqueries, in SQLite or MySQL",
    "guards.sql.sqlite_mysql.tree:MAX_SOURCES",
    "sql.too_large",
)
def sources(count):
    return sql(f"SELECT 1 FROM {listed('t{}', count)}", "sqlite")


@row(
    "SQL",
    "Columns, counted again for each `SELECT` that names them, in SQLite or MySQL",
    "guards.sql.sqlite_mysql.tree:MAX_COLUMNS",
    "sql.too_large",
)
def glot_reads(count):
    wide, narrow = divmod(count, 250 * 40)
    select = f"SELECT {listed('c{}', 250)} FROM {listed('t{}', 40)}"
    return sql(" UNION ".join([select] * wide + ["SELECT c0 FROM t0"] * narrow), "sqlite")


@row(
    "Path",
    "Folders that are searched for a client's settings, when a folder is moved or deleted",
    "guards.path.client_files:MAX_FOLDERS",
    "The call is held, as `path.client_settings`",
)
def searched_folders(count):
    for n in range(count - 1):
        os.makedirs(f"top/{n}")
    moved = [Resource("file", os.path.abspath("top"), "write")]
    return client_files.hold([os.getcwd()], True, "move_file", moved, Writes()) is None


@row(
    "Hooks",
    "Files that a pattern matches",
    "guards.command.files:MAX_MATCHES",
    "agent.too_many_files",
)
def pattern_matches(count):
    fill(count)
    call = {"tool": "Bash", "arguments": {"command": "cat [0-9]*"}}
    event = Event(moment="before", conversation="one", cwd=os.getcwd(), **call)
    found = survey(event, Places(config_of(Settings(), None).protected), asks_if_unread=False)
    for objection in found.objections:
        raise objection
    return len(found.resources) > count


def is_passed(text):
    for harm in harms.in_text(text, "any", or_text=False):
        raise harm
    return True


@row("SQL", "Bytes for the statement guard", "guards.sql.rules:MAX_BYTES", "sql.unreadable")
def statement_bytes(size):
    return is_passed("SELECT 1".ljust(size))


@row(
    "SQL",
    "Changes in one statement, for the statement guard",
    "guards.sql.statement.harms:MAX_CHANGES",
    "sql.unreadable",
)
def statement_changes(count):
    changes = listed("c{} AS (UPDATE t SET a = 1 WHERE id = 1)", count)
    return is_passed(f"WITH {changes} SELECT 1")


@row(
    "SQL",
    "Tokens that the statement guard goes over, in all the ways that it reads a text",
    "guards.sql.statement.harms:MAX_TOKENS",
    "sql.unreadable",
)
def statement_tokens(count):
    """Each of these has 19 tokens, which are gone over five times, and costs five more."""
    statements, rest = divmod(count - 6, 100)
    text = "".join(f"SELECT {n} COPY COPY COPY COPY{',' * 13};" for n in range(statements))
    return is_passed(text + "SELECT" + "," * rest)


@row(
    "Shell",
    "Different lines, commands or paths in a text that is not shell, for the command guard",
    "guards.command.typed:MAX_PIECES",
    "shell.too_large",
)
def typed_lines(count):
    check = CommandArgument(or_text=True).checker(ServerScope())
    return bool(check("\n".join(f"f({n})" for n in range(count)), {}))
