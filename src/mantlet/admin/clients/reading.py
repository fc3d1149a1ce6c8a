"""Reads a client's config into entries, and keeps what is needed to write the same bytes again."""

import json
import os
import re
import stat
import tomllib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from mantlet.admin.clients.entries import ClientEntry, described, names_a_server
from mantlet.admin.clients.locations import client_of, project_of
from mantlet.config.errors import Key
from mantlet.config.spans import JSON_COMMENT, JSON_STRING, Syntax
from mantlet.config.text import unmarked_encoding
from mantlet.known_clients import CLIENTS, COMMON_KEYS, EACH_PROJECT, OTHER, KnownClient
from mantlet.model import SetupError
from mantlet.system.text import printable

MOST_BYTES = 64 << 20
"""Claude Code keeps its history in the same file as its servers."""

_OTHER_KEYS = {key for row in CLIENTS for key in row.other_keys}
_KNOWN = 'Mantlet reads servers under "mcpServers", "servers" or [mcp_servers.NAME].'
# UTF-32 comes first, because its little-endian mark starts with that of UTF-16.
_ENCODINGS = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be", "utf-8")
_COMMENTS = re.compile(rf"({JSON_STRING})|{JSON_COMMENT}", re.DOTALL)
_LAST_COMMAS = re.compile(rf"({JSON_STRING}|[\[{{]\s*+,)|,(?=\s*+[\]}}])", re.DOTALL)
_REMARK = re.compile(r"//.*|[_$]?comments?")
"""Keys that stand in for comments, and so are repeated."""


class Malformed(ValueError):
    """Its message quotes no value."""


class _Table(NamedTuple):
    servers: Any
    project: str
    """The folder that the file lists these servers under, if any."""


class ClientConfig(Struct, frozen=True, kw_only=True):
    """A client's config file, as entries and as text."""

    client: KnownClient
    file: str
    entries: tuple[ClientEntry, ...]
    syntax: Syntax
    text: str
    """With its own line endings, and without `mark`."""
    encoding: str
    mark: bytes
    exists: bool = True

    def encode(self, text: str) -> bytes:
        return self.mark + text.encode(self.encoding)


def read(file: str | os.PathLike[str], client: KnownClient | None = None) -> ClientConfig:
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


def read_settings(file: str, client: KnownClient) -> ClientConfig:
    """Read a file in which no servers are looked for. One that is missing is empty."""
    exists = os.path.exists(file)
    config, _ = _without_entries(read_bytes(file) if exists else b"", file)
    return replace(config, client=client, exists=exists)


def _without_entries(data: bytes, file: str) -> tuple[ClientConfig, Any]:
    mark, encoding = _encoding(data)
    try:
        text = data[len(mark) :].decode(encoding)
        syntax = syntax_of(text)
        document = decode(text, syntax)
    except UnicodeDecodeError:
        raise failure(file, f"not valid {encoding.upper()}. Save the file as UTF-8.") from None
    except Malformed as error:
        raise failure(file, f"{error}. Correct the file.") from None
    config = ClientConfig(
        client=OTHER, file=file, entries=(), syntax=syntax, text=text, encoding=encoding, mark=mark
    )
    return config, document


def parse(data: bytes, file: str, client: KnownClient | None = None) -> ClientConfig:
    config, document = _without_entries(data, file)
    syntax = config.syntax
    client = client or client_of(file)
    is_general = client is not None and os.path.basename(file) in client.general_file.split()
    client = client or _client_by_content(document, syntax)
    tables = _tables(
        document, (*COMMON_KEYS[syntax], *(client.keys if client.syntax == syntax else ()))
    )
    _check_layout(document, tables, file, client, is_general=is_general)
    entries = []
    for path, table in tables.items():
        project = table.project or project_of(file)
        has_settings = any(other[:-1] == path for other in tables)
        for name, written in table.servers.items():
            is_remark = name.startswith(("//", "_", "$")) and isinstance(written, str)
            if not is_remark and (names_a_server(written) or not has_settings):
                at = ClientEntry(
                    client=client, file=file, name=name, path=(*path, name), project=project
                )
                entries.append(described(at, written))
    return replace(config, client=client, entries=tuple(entries))


def failure(file: str, problem: str) -> SetupError:
    return SetupError(printable(f"{file}: {problem}"))


def _encoding(data: bytes) -> tuple[bytes, str]:
    for encoding in _ENCODINGS:
        if marks := re.match(b"(?:%s)+" % re.escape("\ufeff".encode(encoding)), data):
            return marks[0], encoding
    return b"", unmarked_encoding(data)


def syntax_of(text: str) -> Syntax:
    return "json" if re.match(r'\s*+(?:[{/]|\[\s*+[{\]]|"\w+"\s*:|\Z)', text) else "toml"


def decode(text: str, syntax: Syntax) -> Any:
    if text.lstrip().startswith("```"):
        raise Malformed("starts with the ``` of a Markdown page")
    try:
        if syntax == "toml":
            return tomllib.loads(text)
        plain = _LAST_COMMAS.sub(_blank, _COMMENTS.sub(_blank, text))
        return json.loads(plain, object_pairs_hook=_once) if plain.strip() else {}
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        raise Malformed(
            f"not valid JSON: {cause} (at line {error.lineno}, column {error.colno})"
        ) from None
    except tomllib.TOMLDecodeError as error:
        raise Malformed(f"not valid TOML: {error}") from None
    except RecursionError:
        raise Malformed("nested too deeply") from None
    except Malformed:
        raise
    except ValueError:
        raise Malformed("holds a number that is too long") from None


def _blank(match: re.Match[str]) -> str:
    if match[1] is not None:
        return match[1]
    if match[0].startswith("/*") and not match[0][2:].endswith("*/"):
        return match[0]
    return re.sub(r"[^\r\n]", " ", match[0])


def _once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in pairs:
        if key in table and not (_REMARK.fullmatch(key) and isinstance(value, str)):
            raise Malformed(f'the key "{key[:64]}" is given twice, so one of them is ignored')
        table[key] = value
    return table


def _tables(document: Any, layouts: Iterable[tuple[str, ...]]) -> dict[Key, _Table]:
    tables = {}
    for keys in layouts:
        projects: Iterable[str] = [""]
        if EACH_PROJECT in keys:
            listed = value_at(document, keys[: keys.index(EACH_PROJECT)])
            projects = listed if isinstance(listed, dict) else ()
        for project in projects:
            path: Key = tuple(project if key == EACH_PROJECT else key for key in keys)
            if (servers := value_at(document, path)) is not None:
                tables[path] = _Table(servers, project)
    # In a table of servers, "servers" may be the name of one.
    return {
        path: table
        for path, table in tables.items()
        if not (path[:-1] in tables and isinstance(value_at(table.servers, ("type",)), str))
    }


def _check_layout(
    document: Any, tables: dict[Key, _Table], file: str, client: KnownClient, *, is_general: bool
) -> None:
    odd = [path for path, table in tables.items() if not isinstance(table.servers, dict)]
    known: set[Key] = {*tables, *((key,) for key in client.other_keys)}
    if stray := next(iter(odd), None) or next(_strays(document, (), known), None):
        where = ".".join(map(str, stray))
        raise failure(file, f'"{where}" is in a layout that Mantlet does not know. {_KNOWN}')
    if not isinstance(document, dict) or not (
        tables or is_general or document.keys() <= _OTHER_KEYS
    ):
        raise failure(file, f"is in a layout that Mantlet does not know. {_KNOWN}")


def value_at(value: Any, path: Key) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _strays(value: Any, path: Key, known: set[Key]) -> Iterator[Key]:
    """What looks like a table of servers, in a place where none of our clients has one."""
    if path in known or len(path) > 2 or not isinstance(value, dict | list):
        return
    children = value if isinstance(value, dict) else dict(enumerate(value))
    if path and re.fullmatch(r"(?i)mcp|(.*[._-]|mcp)?servers?", str(path[-1])):
        for child in (value, *children.values()):
            if names_a_server(child):
                yield path
    for key, child in children.items():
        yield from _strays(child, (*path, key), known)


def _client_by_content(document: Any, syntax: Syntax) -> KnownClient:
    """The last client whose own table of servers is there, or one of its telltale keys."""
    for client in reversed(CLIENTS):
        tables = _tables(document, client.keys) if client.syntax == syntax else {}
        for path, (servers, _) in tables.items():
            listed = servers.values() if isinstance(servers, dict) else ()
            entries = [entry for entry in listed if isinstance(entry, dict)]
            types = (client.shape.local_type, client.shape.remote_type)
            if client.shape.is_list and not any(entry.get("type") in types for entry in entries):
                continue  # others have the same keys
            keys = {key for entry in entries for key in entry}
            if path not in OTHER.keys or keys.intersection(client.telltale_keys):
                return client
    return OTHER
