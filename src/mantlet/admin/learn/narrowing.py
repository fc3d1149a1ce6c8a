"""Narrows a config's own lists to what was used. Entries are only ever taken away."""

import os
import re
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from mantlet.admin.config_edit import Key, as_written
from mantlet.admin.learn.setting import holds
from mantlet.config import profiles, sql_parser
from mantlet.config.settings import PlainArgument, ServerSettings
from mantlet.guards.contract import GuardSettings
from mantlet.guards.shell.settings import ShellArgument
from mantlet.guards.sql.settings import SqlArgument
from mantlet.guards.url.hosts import HostList, host_of
from mantlet.guards.url.settings import UrlArgument
from mantlet.model import Json, Refused

Edit = tuple[Key, Any]
Used = set[tuple[str, str, str]]
"""The type, action and id of each thing that one server's calls touched."""

_SQL_PART = re.compile(r'"((?:[^"]|"")+)"|([^."]+)')


def edits(name: str, server: ServerSettings, written: Json, used: Used) -> Iterator[Edit]:
    """`server` is as it runs, and `written` is its table in the file."""
    key = ("servers", name)
    if server.builtin == "fetch" and server.egress:  # a command's connections are not logged
        yield from _changed((*key, "egress"), server.egress, _hosts(server.egress, used))
    if "roots" in written:
        yield from _changed((*key, "roots"), written["roots"], _roots(server, written, used))
    for tool, entry in server.tools.items():
        for word, argument in entry.args.items():
            if isinstance(argument, PlainArgument):
                continue
            here = (*key, "tools", tool, "args", word)
            changes = _narrowed(argument, server, used)
            if "guard" not in _entry(written, tool, word):
                if "guard" in _entry(written, profiles.ANY_TOOL, word):
                    continue  # that entry is narrowed, and this one follows it
                # An entry in the config replaces the profile's whole.
                changes = changes and as_written(argument) | changes
            yield from (((*here, option), value) for option, value in changes.items())


def _entry(server: Json, tool: str, word: str) -> Json:
    entry: Json = server.get("tools", {}).get(tool, {}).get("args", {}).get(word, {})
    return entry


def _changed(key: Key, before: Any, after: list[str]) -> Iterator[Edit]:
    if list(before) != after:
        yield key, after


def _ids(used: Used, *types: str) -> list[str]:
    return sorted({name for kind, _, name in used if kind in types})


def _narrowed(argument: GuardSettings, server: ServerSettings, used: Used) -> Json:
    changes: Json = {}
    match argument:
        # A config that spells out a guard with no parser does not load.
        case SqlArgument() if not (sql_parser.is_needed_by(argument) and sql_parser.is_missing()):
            changes["allow_tables"] = tuple(_tables(argument, used))
            if not any(use[:2] == ("Table", "write") for use in used):
                changes["mode"] = "read"
        case ShellArgument():
            programs = _ids(used, "Program")
            # The list may not be empty. The policy then refuses every program.
            changes["allow"] = (
                tuple(program for program in argument.allow if program in programs)
                or argument.allow
            )
        # Where the proxy follows the list, it also admits redirects, which are not logged.
        case UrlArgument() if argument.allow_hosts and (
            server.builtin or argument != profiles.egress_of(server)
        ):
            changes["allow_hosts"] = tuple(_hosts(argument.allow_hosts, used))
    return {option: new for option, new in changes.items() if new != getattr(argument, option)}


def _tables(argument: SqlArgument, used: Used) -> Iterator[str]:
    """Those that the guard accepts today, quoted where a name could be taken for a pattern."""
    guard = replace(argument, deny_columns=()).build()
    mark = "`" if argument.dialect == "mysql" else '"'
    for table in _ids(used, "Table"):
        parts = [quoted.replace('""', '"') or bare for quoted, bare in _SQL_PART.findall(table)]
        quoted = [mark + part.replace(mark, mark * 2) + mark for part in parts]
        try:
            guard.check(f"SELECT 1 FROM {'.'.join(quoted)}")  # noqa: S608 (parsed, never run)
        except Refused:
            continue
        yield ".".join(
            part if re.fullmatch("[a-z0-9_]+", part) else other
            for part, other in zip(parts, quoted, strict=True)
        )


def _hosts(entries: tuple[str, ...], used: Used) -> list[str]:
    """None is added: the log has no ports, and a listed name may resolve to a private address."""
    hosts = [host for host in map(host_of, _ids(used, "Host")) if host is not None]

    def is_used(entry: str) -> bool:
        port = re.search(r":([0-9]+)$", entry)
        listed = HostList("allow_hosts", [entry])
        return any(listed.matches(host, int(port[1]) if port else 0) for host in hosts)

    # The names under a wildcard may resolve to any listed address.
    needs_addresses = any(entry.startswith("*") and is_used(entry) for entry in entries)
    is_address = re.compile(r"[0-9./:]+|.*:.*:.*").fullmatch
    return [entry for entry in entries if is_used(entry) or (needs_addresses and is_address(entry))]


def _roots(server: ServerSettings, written: Json, used: Used) -> list[str]:
    """Only our own server is known to touch nothing else. Relative paths start at the first."""
    paths = _ids(used, "File", "Folder")
    return [
        spelt
        for n, (spelt, root) in enumerate(zip(written["roots"], server.roots, strict=False))
        if server.builtin != "files"
        or not n
        or any(holds(os.path.realpath(root), path) for path in paths)
    ]
