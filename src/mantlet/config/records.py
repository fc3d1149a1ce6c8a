"""The `[records]` tables: kinds of record, and where their attributes come from."""

import re
from typing import Annotated, Literal
from urllib.parse import urlsplit

from msgspec import Meta
from msgspec.structs import replace

from mantlet.config.errors import ConfigError, Key
from mantlet.config.expansion import existing, expand, http_url
from mantlet.config.section import Count, Seconds, Section

AttributeType = Literal["string", "integer", "boolean", "strings", "user", "users", "team", "teams"]

POSTGRES = ("postgresql://", "postgres://")

_SOURCES = ("database", "url", "function")
_NEEDS = {"query": "database", "headers": "url"}
_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_SQL_TOKEN = re.compile(
    r"""
      (?P<comment> --[^\n]* | /\*.*?\*/ )
    | (?P<id> :id\b )
    | [Ee]'(?:[^'\\]|\\.|'')*' | '[^']*' | "[^"]*" | (?P<tag>\$\w*\$).*?(?P=tag) | :: | \w+ | .
    """,
    re.VERBOSE | re.DOTALL,
)


class RecordSettings(Section, frozen=True, kw_only=True):
    """One kind of record, and where to look its attributes up."""

    attributes: dict[str, AttributeType] = {}
    """The name and type of each attribute that the policy may read, such as `{ owner = "user"
    }`."""

    database: str | None = None
    """The database to look records up in, as a `postgresql://` URL or the path of a SQLite file.
    Give exactly one of `database`, `url` and `function`."""
    url: str | None = None
    """The address to look a record up at, with `{id}` in its path or query. Give exactly one of
    `database`, `url` and `function`."""
    function: str | None = None
    """The Python function that looks a record up, as `FILE.py:NAME` or `MODULE:NAME`. Give exactly
    one of `database`, `url` and `function`."""

    query: str | None = None
    """The SQL query that finds one record in `database`. Write `:id` where the record's id
    belongs."""
    headers: dict[str, str] = {}
    """The HTTP headers to send with every request to `url`."""
    timeout_seconds: Seconds = 10
    """How many seconds Mantlet may take to look up all the records of this kind that one call
    needs."""
    concurrency: Count = 8
    """How many lookups may run at once, over all callers."""
    cache_seconds: Annotated[float, Meta(ge=0)] = 0
    """How many seconds Mantlet may reuse the answer to a lookup. Access that you revoke can last
    this long."""


class FilterSettings(Section, frozen=True, kw_only=True):
    """Where a tool's result lists records."""

    type: str
    """The kind of record in the result, which must be the name of a table under `records`."""
    items: str = ""
    """The dotted path to the list of records in the result. Leave it out if the result itself is
    the list."""
    id: str = "id"
    """The key that holds the id in each item, or a dotted path to it."""


def resolve(name: str, record: RecordSettings, folder: str) -> RecordSettings:
    key = ("records", name)
    named = {key: name} | {(*key, "attributes", word): word for word in record.attributes}
    for here, word in named.items():
        if not re.fullmatch(_NAME, word):
            raise ConfigError(
                here, 'not a legal name. Use letters, digits and "_", a letter first.'
            )
    sources = [word for word in _SOURCES if getattr(record, word) is not None]
    if not sources:
        raise ConfigError(key, "names no source. Add database and query, or url, or function.")
    if len(sources) > 1:
        raise ConfigError((*key, sources[1]), f"cannot stand beside {sources[0]}. Keep one.")
    for word, source in _NEEDS.items():
        if getattr(record, word) and sources != [source]:
            raise ConfigError((*key, word), f"applies only beside {source}. Remove it.")
    if record.database is not None:
        _check_query(record.query, key)
        return replace(record, database=_database(record.database, folder, (*key, "database")))
    if record.url is not None:
        url = _url(record.url, (*key, "url"))
        return replace(record, url=url, headers=_headers(record.headers, (*key, "headers")))
    return replace(record, function=_function(record.function or "", folder, (*key, "function")))


def around_id(query: str) -> list[str]:
    """`query` cut at each `:id` outside quotes, without its comments or a final semicolon."""
    pieces = [""]
    for token in _SQL_TOKEN.finditer(query):
        if token["id"]:
            pieces.append("")
        else:
            pieces[-1] += " " if token["comment"] else token[0]
    pieces[-1] = pieces[-1].rstrip("; \t\r\n")
    return pieces


def _check_query(query: str | None, key: Key) -> None:
    if query is None:
        raise ConfigError(key, 'has no query. Add query = "SELECT ... WHERE id = :id".')
    if len(around_id(query)) < 2:
        raise ConfigError((*key, "query"), "does not use the id. Write :id for it, without quotes.")


def _database(written: str, folder: str, key: Key) -> str:
    database = expand(written, key)
    if database.startswith(POSTGRES):
        return database
    try:
        return existing("file", database, folder, key)
    except ConfigError:
        # The text is not repeated: it may be a mistyped URL, with a password in it.
        raise ConfigError(
            key, "neither a postgresql:// URL nor an existing SQLite file. Correct it."
        ) from None


def _url(written: str, key: Key) -> str:
    url = http_url(written, key, "https://HOST/PATH/{id}")
    parts = urlsplit(url)
    if "{id}" not in url or "{id}" in parts.netloc or "{id}" in parts.fragment:
        raise ConfigError(key, "needs {id} in its path or query, and nowhere else.")
    return url


def _headers(written: dict[str, str], key: Key) -> dict[str, str]:
    headers = {name: expand(value, (*key, name)) for name, value in written.items()}
    for name, value in headers.items():
        if not re.fullmatch(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+", name):
            raise ConfigError((*key, name), 'not a legal header name. Use letters, digits and "-".')
        if not re.fullmatch(r"[\t\x20-\x7e]*", value):
            raise ConfigError(
                (*key, name), "holds a line break or a character outside ASCII. Remove it."
            )
    return headers


def _function(written: str, folder: str, key: Key) -> str:
    place, _, name = written.rpartition(":")
    if name.isidentifier() and place.endswith(".py"):
        return f"{existing('file', place, folder, key)}:{name}"
    if name.isidentifier() and all(part.isidentifier() for part in place.split(".")):
        return written
    raise ConfigError(key, 'names no function. Write "FILE.py:NAME" or "PACKAGE.MODULE:NAME".')
