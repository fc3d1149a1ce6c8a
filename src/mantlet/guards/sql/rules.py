"""The SQL guard's rule ids, messages and limits, which all dialects share."""

from mantlet.model import Refused

MAX_BYTES = 256 * 1024
MAX_DEPTH = 100
"""How far brackets and subqueries may nest. A dialect's parser may bear less."""
MAX_STATEMENTS = 100
"""Applies once `sql.multiple_statements` is lifted."""
MAX_RESOURCES = 20_000
"""Bare columns count once for each table in scope, so a short text can name very many."""

# `{what}` is the construct or name that was met. Each rule has a stand-in for it, second.
MESSAGES = {
    "sql.syntax": (
        "the text is not valid SQL for this database: {what}. Send one complete statement.",
        "it cannot be parsed",
    ),
    "sql.too_large": (
        "the statement is too large: {what}. Split the work into smaller statements.",
        f"the limit is {MAX_BYTES} bytes",
    ),
    "sql.too_deep": (
        "the statement is nested too deeply: {what}. Flatten it, with IN or VALUES lists in "
        "place of long chains, or split it.",
        "it has too many levels of brackets, subqueries or operators",
    ),
    "sql.multiple_statements": ("only one statement at a time. Send each separately.", ""),
    "sql.statement": (
        "{what} is not allowed. Send a query, such as SELECT or EXPLAIN, or INSERT, UPDATE or "
        "DELETE where the tool permits data changes.",
        "this kind of statement",
    ),
    "sql.write": (
        "{what} changes data, and this tool only reads. Send a SELECT with no data change in it.",
        "the statement",
    ),
    "sql.into": (
        "{what} stores the result somewhere. Leave out INTO, and the rows are returned.",
        "SELECT INTO",
    ),
    "sql.lock": (
        "{what} takes locks that can block others. Send the query without the locking clause.",
        "a locking clause",
    ),
    "sql.function": (
        "the function {what} is not on the list of allowed functions. Use built-in functions "
        "that only compute a value, or ask the operator to add it to allow_functions.",
        "used here",
    ),
    "sql.construct": (
        "{what} is not on the list of allowed constructs. Rewrite the statement without it, "
        "using plain expressions, joins and subqueries.",
        "a part of the statement",
    ),
    "sql.ambiguous": (
        "the database may read {what} otherwise than this check does. Write it plainly: ordinary "
        "comments and names, no space before a function's parenthesis, and a quote inside a "
        "string doubled, with no backslash before it.",
        "part of the text",
    ),
    "sql.credential_catalog": (
        "{what} can reveal credentials, privileges or other tables' contents. Catalogs that "
        "describe tables and columns are available.",
        "this catalog",
    ),
    "sql.table": ("the table {what} is not available to this tool. {remedy}", "named here"),
    "sql.column": (
        "{what} is not available to this tool. Name the other columns one by one, each with its "
        "table, and use no *, whole-row reference, NATURAL JOIN or column alias list on it.",
        "a column",
    ),
    "sql.unavailable": (
        "SQL of this dialect cannot be checked here: {what}.",
        "its parser is not installed",
    ),
}
LIFTABLE = frozenset(
    {
        "sql.ambiguous",
        "sql.credential_catalog",
        "sql.function",
        "sql.lock",
        "sql.multiple_statements",
    }
)
"""The other rules have an option of their own, or stand where we cannot tell what is touched."""

_MAX_QUOTED = 200


def refusal(
    rule: str, what: str = "", *, detail: str = "", remedy: str = "Use other tables."
) -> Refused:
    """`what` may come from the caller's text, so it is cut short and made printable."""
    message, stand_in = MESSAGES[rule]
    shown = "".join(char if char.isprintable() else "?" for char in what[:_MAX_QUOTED])
    text = message.format(what=shown or stand_in, remedy=remedy)
    return Refused(rule, text, ascii(detail[:1000]) if detail else "")
