"""Takes one server from its settings as written to the settings that the gateway runs."""

import os
import re
from pathlib import Path

from msgspec.structs import replace

from mantlet.config import oauth, profiles, sandbox
from mantlet.config.arguments import check_guards, with_database, with_project_files
from mantlet.config.errors import ConfigError, Key, unknown
from mantlet.config.expansion import absolute, existing, expand, http_url, removable
from mantlet.config.settings import ServerSettings
from mantlet.guards.shell.settings import ShellArgument
from mantlet.protocol import revisions

_HEADER_NAME = r"[!#$%&'*+.^_`|~0-9A-Za-z-]+"
_HEADER_VALUE = r"[\t\x20-\x7e]*"
_TRANSPORT_HEADER = (
    "accept|connection|content-(length|type)|transfer-encoding|last-event-id"
    "|mcp-(session-id|protocol-version|method|name|param-.*)"
)
_FROM_ENTRY = ("url", "profile", "sandbox", "egress")


def resolve(
    name: str, server: ServerSettings, folder: str, entry: ServerSettings | None = None
) -> ServerSettings:
    """Expands variables, anchors paths at `folder` and applies the profile.

    A client's `entry` says what the server is, and supplies what `server` leaves unset. Nothing in
    it is expanded.
    """
    key = ("servers", name)
    if entry is not None:
        unset = {
            word: getattr(entry, word) for word in _FROM_ENTRY if getattr(server, word) is None
        }
        server = replace(server, **unset)
    for word, known in (("protocol", revisions.ALL), ("profile", profiles.names())):
        value = getattr(server, word)
        if value is not None and value not in known:
            raise unknown((*key, word), word, value, known)

    server = sandbox.resolve(server, folder, key)
    roots = tuple(
        removable(root, folder, (*key, "roots", n)) for n, root in enumerate(server.roots)
    )
    roots = roots or (entry.roots if entry else ())
    if server.builtin == "sql":
        resolved = with_database(replace(server, roots=roots), folder, key)
    elif server.builtin == "code":
        resolved = with_project_files(replace(server, roots=roots))
    elif server.builtin is not None:
        resolved = replace(server, roots=roots or ((folder,) if server.builtin == "files" else ()))
    elif server.url is not None:
        url = server.url if entry else http_url(server.url, (*key, "url"))
        headers = _headers(server.headers, (*key, "headers"))
        if entry is not None:
            own = {name.lower() for name in headers}
            headers |= {k: value for k, value in entry.headers.items() if k.lower() not in own}
        grant = server.oauth and oauth.resolve(server.oauth, (*key, "oauth"))
        if grant and "authorization" in map(str.lower, headers):
            raise ConfigError(
                (*key, "oauth"), "cannot stand beside an Authorization header. Keep one."
            )
        resolved = replace(server, roots=roots, url=url, headers=headers, oauth=grant)
        if entry is not None and not grant and "authorization" not in map(str.lower, headers):
            resolved = replace(resolved, oauth=entry.oauth)
    elif entry is not None:
        resolved = replace(
            server,
            roots=roots,
            command=entry.command,
            env=entry.env | _environment(server.env, (*key, "env")),
            cwd=_working_folder(server.cwd, roots, folder, key) if server.cwd else entry.cwd,
        )
        folder = entry.cwd or folder
    else:
        resolved = replace(
            server,
            roots=roots,
            command=_command(server.command, folder, (*key, "command")),
            env=_environment(server.env, (*key, "env")),
            cwd=_working_folder(server.cwd or ".", roots, folder, key),
        )
    resolved = profiles.apply(resolved)
    if resolved.command and roots and _runs_commands(server):
        resolved = _inside_roots(resolved, folder, key, cwd_given=server.cwd is not None)

    check_guards(server, resolved, key)
    return resolved


def check_roots(name: str, server: ServerSettings, folder: str) -> None:
    """Each root that is written must be there now."""
    for n, root in enumerate(server.roots):
        existing("folder", root, folder, ("servers", name, "roots", n))


def _working_folder(written: str, roots: tuple[str, ...], folder: str, key: Key) -> str:
    """It may be away together with its root."""
    cwd = absolute(written, folder)
    if any(Path(cwd).is_relative_to(root) and not os.path.exists(root) for root in roots):
        return cwd
    return existing("folder", written, folder, (*key, "cwd"))


def _runs_commands(server: ServerSettings) -> bool:
    arguments = (argument for tool in server.tools.values() for argument in tool.args.values())
    return any(isinstance(argument, ShellArgument) for argument in arguments)


def _inside_roots(
    server: ServerSettings, folder: str, key: Key, *, cwd_given: bool
) -> ServerSettings:
    """A command's relative paths start where its server runs, so that must be inside the roots."""
    if cwd_given:
        cwd = Path(str(server.cwd)).resolve()
        if not any(cwd.is_relative_to(Path(root).resolve()) for root in server.roots):
            raise ConfigError((*key, "cwd"), "is outside the roots of its shell guard. Remove it.")
        return server
    # The server moves to its first root; the script that it is started from stays where it is.
    program, *words = server.command
    words = [
        word if not os.path.isfile(absolute(word, folder)) else absolute(word, folder)
        for word in words
    ]
    return replace(server, cwd=server.roots[0], command=(program, *words))


def _command(written: tuple[str, ...], folder: str, key: Key) -> tuple[str, ...]:
    words = [expand(word, (*key, n)) for n, word in enumerate(written)]
    if not words or not words[0].strip():
        raise ConfigError(key, 'names no program. Write ["program", "argument"].')
    program = absolute(words[0], folder) if os.path.dirname(words[0]) else words[0]
    return (program, *words[1:])


def _environment(written: dict[str, str], key: Key) -> dict[str, str]:
    for name in written:
        if not re.fullmatch(r"[^=\0]+", name):
            raise ConfigError((*key, name), 'not a legal variable name. Write NAME = "value".')
    return {name: expand(value, (*key, name)) for name, value in written.items()}


def _headers(written: dict[str, str], key: Key) -> dict[str, str]:
    headers: dict[str, str] = {}
    for name, value in written.items():
        here = (*key, name)
        if not re.fullmatch(_HEADER_NAME, name):
            raise ConfigError(here, 'not a legal header name. Use letters, digits and "-".')
        if re.fullmatch(_TRANSPORT_HEADER, name.lower()):
            raise ConfigError(here, "Mantlet sets this header itself. Remove it.")
        if name.lower() in map(str.lower, headers):
            raise ConfigError(here, "given twice, since header names ignore case. Keep one.")
        headers[name] = expand(value, here)
        if not re.fullmatch(_HEADER_VALUE, headers[name]):
            raise ConfigError(
                here,
                "holds a line break or a character outside printable ASCII. "
                "Remove it from the value, or from the variable that supplies it.",
            )
    return headers
