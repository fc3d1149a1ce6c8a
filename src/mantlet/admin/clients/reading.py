"""Reads a client's config into entries, and keeps what is needed to write the same bytes again."""

import os
import re
import stat
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from mantlet.admin.clients.entries import URL_KEYS, Entry, described
from mantlet.admin.clients.locations import Client, client_of, project_of
from mantlet.admin.clients.syntax import Malformed, decode, syntax_of
from mantlet.config.errors import Key
from mantlet.config.spans import Syntax
from mantlet.config.text import unmarked_encoding
from mantlet.model import SetupError
from mantlet.system.text import printable

MOST_BYTES = 64 << 20
"""Claude Code keeps its history in the same file as its servers."""

_TABLES: dict[Syntax, tuple[Key, ...]] = {
    "json": (("mcpServers",), ("servers",), ("mcp", "servers")),
    "toml": (("mcp_servers",),),
}
# These keep other settings in the same file, so it may well have no table of servers.
_GENERAL_FILES = re.compile(
    r"claude_desktop_config\.json|\.claude\.json|settings\.json|config\.toml"
)
_TELLTALES = {"httpUrl": Client.GEMINI, "trust": Client.GEMINI, "serverUrl": Client.WINDSURF}
_KNOWN = 'Mantlet reads servers under "mcpServers", "servers" or [mcp_servers.NAME].'
# UTF-32 comes first, because its little-endian mark starts with that of UTF-16.
_ENCODINGS = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be", "utf-8")


class ClientConfig(Struct, frozen=True, kw_only=True):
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
    tables = _tables(document, syntax, file, client)
    client = client or _client_by_content(tables, syntax)
    entries = []
    for path, table in tables.items():
        project = str(path[1]) if path[0] == "projects" else project_of(file)
        for name, written in table.items():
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


def _tables(
    document: Any, syntax: Syntax, file: str, client: Client | None
) -> dict[Key, dict[str, Any]]:
    projects = _at(document, ("projects",))
    folders = projects if isinstance(projects, dict) else {}
    paths = (*_TABLES[syntax], *(("projects", folder, "mcpServers") for folder in folders))
    tables = {path: table for path in paths if (table := _at(document, path)) is not None}
    odd = [path for path, table in tables.items() if not isinstance(table, dict)]
    if stray := next(iter(odd), None) or next(_strays(document, (), tables), None):
        where = ".".join(map(str, stray))
        raise failure(file, f'"{where}" is in a layout that Mantlet does not know. {_KNOWN}')
    general = client is not None and _GENERAL_FILES.fullmatch(os.path.basename(file))
    if not isinstance(document, dict) or not (tables or general or document.keys() <= {"inputs"}):
        raise failure(file, f"is in a layout that Mantlet does not know. {_KNOWN}")
    return tables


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


def _client_by_content(tables: dict[Key, dict[str, Any]], syntax: Syntax) -> Client:
    if syntax == "toml":
        return Client.CODEX
    for path, table in tables.items():
        if path != ("mcpServers",):
            return Client.CLAUDE_CODE if path[0] == "projects" else Client.VS_CODE
        for key, client in _TELLTALES.items():
            if any(isinstance(it, dict) and key in it for it in table.values()):
                return client
    return Client.OTHER
