"""Reads a client's config into entries, and keeps what is needed to write the same bytes again."""

import os
import re
import stat
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from msgspec import Struct

from mantlet.admin.clients.entries import URL_KEYS, Entry, described
from mantlet.admin.clients.locations import client_of, project_of
from mantlet.admin.clients.syntax import Malformed, decode, syntax_of
from mantlet.config.errors import Key
from mantlet.config.spans import Syntax
from mantlet.config.text import unmarked_encoding
from mantlet.known_clients import CLIENTS, COMMON_KEYS, EACH_PROJECT, OTHER, Client
from mantlet.model import SetupError
from mantlet.system.text import printable

MOST_BYTES = 64 << 20
"""Claude Code keeps its history in the same file as its servers."""

_OTHER_KEYS = {key for row in CLIENTS for key in row.other_keys}
_KNOWN = 'Mantlet reads servers under "mcpServers", "servers" or [mcp_servers.NAME].'
# UTF-32 comes first, because its little-endian mark starts with that of UTF-16.
_ENCODINGS = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be", "utf-8")


class _Table(NamedTuple):
    servers: Any
    project: str
    """The folder that the file lists these servers under, if any."""


class ClientConfig(Struct, frozen=True, kw_only=True):
    """A client's config file, as entries and as text."""

    client: Client
    file: str
    entries: tuple[Entry, ...]
    syntax: Syntax
    text: str
    """With its own line endings, and without `mark`."""
    encoding: str
    mark: bytes

    def encode(self, text: str) -> bytes:
        return self.mark + text.encode(self.encoding)


def read(file: str | os.PathLike[str], client: Client | None = None) -> ClientConfig:
    """Read a config of any name. With no `client`, its path or else its content tells whose it is.

    No entries means that it has no servers: a file that cannot be understood raises `SetupError`.
    """
    file = os.path.abspath(os.path.expanduser(file))
    return parse(read_bytes(file), file, client)


def read_bytes(file: str) -> bytes:
    try:
        if not stat.S_ISREG(os.stat(file).st_mode):
            raise failure(file, "is not a file. Name the client's config file.")
        with open(file, "rb") as stream:
            data = stream.read(MOST_BYTES + 1)
    except OSError as error:
        raise failure(
            file, f"cannot be read: {error.strerror}. Check the path and permissions."
        ) from None
    if len(data) > MOST_BYTES:
        raise failure(file, f"is over {MOST_BYTES >> 20} MB. Name the client's config file.")
    return data


def parse(data: bytes, file: str, client: Client | None = None) -> ClientConfig:
    mark, encoding = _encoding(data)
    try:
        text = data[len(mark) :].decode(encoding)
        syntax = syntax_of(text)
        document = decode(text, syntax)
    except UnicodeDecodeError:
        raise failure(file, f"not valid {encoding.upper()}. Save the file as UTF-8.") from None
    except Malformed as error:
        raise failure(file, f"{error}. Correct the file.") from None
    client = client or client_of(file)
    is_general = client is not None and os.path.basename(file) == client.general_file
    client = client or _client_by_content(document, syntax)
    tables = _tables(
        document, (*COMMON_KEYS[syntax], *(client.keys if client.syntax == syntax else ()))
    )
    _check_layout(document, tables, file, is_general=is_general)
    entries = []
    for path, table in tables.items():
        project = table.project or project_of(file)
        for name, written in table.servers.items():
            if not (name.startswith(("//", "_", "$")) and isinstance(written, str)):
                at = Entry(client=client, file=file, name=name, path=(*path, name), project=project)
                entries.append(described(at, written))
    return ClientConfig(
        client=client,
        file=file,
        entries=tuple(entries),
        syntax=syntax,
        text=text,
        encoding=encoding,
        mark=mark,
    )


def failure(file: str, problem: str) -> SetupError:
    return SetupError(printable(f"{file}: {problem}"))


def _encoding(data: bytes) -> tuple[bytes, str]:
    for encoding in _ENCODINGS:
        if marks := re.match(b"(?:%s)+" % re.escape("\ufeff".encode(encoding)), data):
            return marks[0], encoding
    return b"", unmarked_encoding(data)


def _tables(document: Any, layouts: Iterable[tuple[str, ...]]) -> dict[Key, _Table]:
    tables = {}
    for keys in layouts:
        projects: Iterable[str] = [""]
        if EACH_PROJECT in keys:
            listed = _at(document, keys[: keys.index(EACH_PROJECT)])
            projects = listed if isinstance(listed, dict) else ()
        for project in projects:
            path: Key = tuple(project if key == EACH_PROJECT else key for key in keys)
            if (servers := _at(document, path)) is not None:
                tables[path] = _Table(servers, project)
    return tables


def _check_layout(document: Any, tables: dict[Key, _Table], file: str, *, is_general: bool) -> None:
    odd = [path for path, table in tables.items() if not isinstance(table.servers, dict)]
    if stray := next(iter(odd), None) or next(_strays(document, (), tables), None):
        where = ".".join(map(str, stray))
        raise failure(file, f'"{where}" is in a layout that Mantlet does not know. {_KNOWN}')
    if not isinstance(document, dict) or not (
        tables or is_general or document.keys() <= _OTHER_KEYS
    ):
        raise failure(file, f"is in a layout that Mantlet does not know. {_KNOWN}")


def _at(value: Any, path: Key) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _strays(value: Any, path: Key, known: dict[Key, Any]) -> Iterator[Key]:
    """What looks like a table of servers, in a place where none of our clients has one."""
    if path in known or len(path) > 2 or not isinstance(value, dict | list):
        return
    children = value if isinstance(value, dict) else dict(enumerate(value))
    if path and re.fullmatch(r"(?i)mcp|(.*[._-]|mcp)?servers?", str(path[-1])):
        for child in (value, *children.values()):
            if isinstance(child, dict) and not child.keys().isdisjoint(("command", *URL_KEYS)):
                yield path
    for key, child in children.items():
        yield from _strays(child, (*path, key), known)


def _client_by_content(document: Any, syntax: Syntax) -> Client:
    """The last client whose own table of servers is there, or one of its telltale keys."""
    for client in reversed(CLIENTS):
        tables = _tables(document, client.keys) if client.syntax == syntax else {}
        for path, (servers, _) in tables.items():
            entries = servers.values() if isinstance(servers, dict) else ()
            keys = {key for entry in entries if isinstance(entry, dict) for key in entry}
            if path not in OTHER.keys or keys.intersection(client.telltale_keys):
                return client
    return OTHER
