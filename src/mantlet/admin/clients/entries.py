"""One server in a client's config, as it is written there."""

import os
import re
from collections.abc import Sequence
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from mantlet.config.errors import Key
from mantlet.config.expansion import absolute
from mantlet.config.profiles import launch_of
from mantlet.known_clients import CLIENTS, KnownClient, Shape

# People copy entries from one client to another, so these are recognised in any client's file.
_SSE_PATHS = {key: paths for row in reversed(CLIENTS) for key, paths in row.url_keys.items()}
URL_KEYS = sorted(_SSE_PATHS)
HEADER_KEYS = sorted({row.headers_key for row in CLIENTS})
ENV_KEYS = {key for row in CLIENTS for key in row.env_keys}
TYPE_KEYS = ("type", "transport", "transportType")
_NESTED_SHAPES = [row.nested_shape for row in CLIENTS if row.nested_shape]
_SIGN_IN_KEYS = {key for row in CLIENTS for key in row.sign_in_keys}
_NO_SIGN_IN = (None, False, {"enabled": False})
_FOLDERS = {name: folder for row in CLIENTS for name, folder in row.folder_variables.items()}
_VALUED = {"--name", "--root", "--egress", "--url", "--header", "--server", "--config", "-c"}
_VALUED |= {"--profile", "--sandbox-tier", "--env", "--oauth"}


class Wrapped(Struct, frozen=True, kw_only=True):
    """The options of a `mantlet run`."""

    executable: str
    name: str | None = None
    roots: tuple[str, ...] = ()
    user_config: bool = False
    profile: str | None = None
    sandbox: bool = False
    sandbox_tier: str | None = None
    env: tuple[str, ...] = ()
    """The names of the variables that are passed into the sandbox."""
    egress: tuple[str, ...] = ()
    command: tuple[str, ...] = ()
    url: str | None = None
    """A URL, or `env:VARIABLE`."""
    headers: tuple[str, ...] = ()
    oauth: str | None = None
    """`env:VARIABLE`."""
    config: str | None = None
    """The file of `-c`, which then says all the rest."""
    server: str | None = None


class ClientEntry(Struct, frozen=True, kw_only=True):
    """One server as it is written. `problem` is set if it makes no sense."""

    client: KnownClient
    file: str
    name: str
    path: Key
    """The keys that lead to it in the file, and on to its inner table if its shape has one."""
    shape: Shape = Shape()
    project: str | None = None
    """The project folder that it belongs to, if it is not for all."""
    transport: Literal["stdio", "http", "sse"] = "stdio"
    command: str | None = None
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    cwd: str | None = None
    url: str | None = None
    headers: dict[str, str] = {}
    """Without those that the client fills from variables, which are in `written`."""
    oauth: bool = False
    """Whether it has settings for the client's own sign-in."""
    disabled: bool = False
    wrapped: Wrapped | None = None
    """Set if it goes through `mantlet run`."""
    problem: str | None = None
    written: dict[str, Any] = {}
    """All of its keys."""

    @property
    def is_under_project(self) -> bool:
        """Whether its file lists it under a project's folder, among the servers of others."""
        return self.project in self.path[:-1]

    @property
    def server_command(self) -> tuple[str, ...]:
        """What starts the server, behind Mantlet or not. Empty for a URL or a `-c FILE`."""
        if self.wrapped:
            return self.wrapped.command
        if self.command is None:
            return ()
        return (*([self.command] if self.shape.is_list else words_of(self.command)), *self.args)

    @property
    def type(self) -> object:
        """What it calls its transport, if anything."""
        return next(filter(None, map(self.written.get, TYPE_KEYS)), None)

    @property
    def unwrapped(self) -> "ClientEntry":
        """A local server's entry as it would be without Mantlet. `written` is not changed."""
        if self.wrapped is None or not self.wrapped.command:
            return self
        program, *args = self.wrapped.command
        return replace(self, command=program, args=tuple(args), wrapped=None)

    @property
    def server_url(self) -> str | None:
        url = self.wrapped.url if self.wrapped else self.url
        return self.env.get(url[4:], url) if url and url.startswith("env:") else url


def described(entry: ClientEntry, written: object) -> ClientEntry:
    """`entry`, which says only where it is, with what is written there."""
    if not isinstance(written, dict):
        return replace(entry, problem="it is not a table of settings")
    disabled = any(written.get(key) is off for key, off in (row.disabled_by for row in CLIENTS))
    signs_in = bool(sign_in_keys(written))
    shape = _shape_of(entry.client, written)
    if shape.inside:
        entry, written = replace(entry, path=(*entry.path, shape.inside)), written[shape.inside]
    entry = replace(entry, shape=shape, written=written, disabled=disabled)
    if entry.client.started_elsewhere and not (shape.inside or names_a_server(written)):
        return entry
    plain = _in_common_shape(shape, written)
    if problem := _problem(entry.client, plain):
        return replace(entry, problem=problem)
    entry = replace(entry, env=_texts(plain.get("env")), cwd=plain.get("cwd"))
    if plain.get("command"):
        args = tuple(map(str, plain.get("args") or ()))
        entry = replace(entry, command=plain["command"], args=args)
        return replace(entry, wrapped=_wrapped(entry.server_command))
    key = next(key for key in URL_KEYS if written.get(key))
    return replace(
        entry,
        transport="sse" if _is_sse(entry, key) else "http",
        url=written[key],
        headers=_texts(headers_in(written)),
        oauth=signs_in,
    )


def names_a_server(written: object, command: str = "command") -> bool:
    """Whether it is a table with a command or a URL."""
    return isinstance(written, dict) and not written.keys().isdisjoint((command, *URL_KEYS))


def _shape_of(client: KnownClient, written: dict[str, Any]) -> Shape:
    for shape in _NESTED_SHAPES:
        if names_a_server(written.get(shape.inside), shape.command):
            return shape
    is_copied = client.shape.is_list and isinstance(written.get("command"), str)
    return Shape() if is_copied else client.shape


def _in_common_shape(shape: Shape, written: dict[str, Any]) -> dict[str, Any]:
    plain = written | {"command": written.get(shape.command), "env": written.get(shape.env)}
    if shape.is_list and isinstance(words := plain["command"], list):
        plain |= {"command": next(iter(words), None), "args": words[1:]}
    return plain


def sign_in_keys(written: dict[str, Any]) -> dict[str, Any]:
    """Those of an entry's keys with which its client signs in, and their values."""
    return {
        k: value for k, value in written.items() if k in _SIGN_IN_KEYS and value not in _NO_SIGN_IN
    }


def headers_in(written: dict[str, Any]) -> dict[str, Any]:
    return next(filter(None, map(written.get, HEADER_KEYS)), {})


def located(entry: ClientEntry, path: str) -> str:
    """Where a path in the entry leads, as its client would most likely read it."""
    folder = absolute(expanded(entry, entry.cwd or "."), entry.project or os.getcwd())
    return absolute(expanded(entry, path), folder)


def expanded(entry: ClientEntry, text: str) -> str:
    """With the variables that stand for folders. Others stay, since they may hold secrets."""
    places = {"~": os.path.expanduser("~"), ".": entry.project or os.getcwd()}
    folders = {name: places[folder] for name, folder in _FOLDERS.items()}
    return re.sub(
        r"(?:\$\{(?:env:)?|\{env:)(\w+)\}", lambda match: folders.get(match[1], match[0]), text
    )


def words_of(command: str) -> tuple[str, ...]:
    """`command` as one program, or as the words of a command line if it is plainly that."""
    words = [
        re.sub(r""""([^"]*)"|'([^']*)'""", r"\1\2", word)
        for word in re.findall(r"""(?:"[^"]*"|'[^']*'|\$\{[^{}]*\}|\S)+""", command)
    ]
    if len(words) < 2 or (command.lstrip()[0] not in "\"'" and _is_one_path(command, words)):
        return (command,)
    return tuple(words)


def _is_one_path(command: str, words: Sequence[str]) -> bool:
    """As in `C:\\Program Files\\nodejs\\npx.cmd`."""
    if os.path.exists(command):
        return True
    if not re.search(r"[/\\]", words[0]) or os.path.isfile(words[0]) or launch_of(words).package:
        return False
    return not any(re.match(r"[-/@$~.]|\w:", word) for word in words[1:])


def _problem(client: KnownClient, written: dict[str, Any]) -> str | None:
    keys = client.variable_keys
    for key in ("command", "cwd", "type", *([keys.bearer] if keys else []), *URL_KEYS):
        if not isinstance(written.get(key), str | None):
            return f"its {key} is not a string"
    for key in ("env", *([keys.headers] if keys else []), *HEADER_KEYS):
        if not isinstance(written.get(key), dict | None):
            return f"its {key} is not a table"
    args = written.get("args")
    is_list = isinstance(args, list | None)
    if not (is_list and all(isinstance(word, str | int) for word in args or ())):
        return "its args is not a list of strings"
    words = (written.get("command"), written.get("cwd"), *(args or ()))
    if re.search(r"[\0\ud800-\udfff]", "".join(map(str, words))):
        return "its command holds a character that no program can be given"
    kinds = [key for key in ("command", *URL_KEYS) if written.get(key)]
    if len(kinds) != 1:
        return f"it has both {kinds[0]} and {kinds[1]}" if kinds else "it has no command and no url"
    return None


def _texts(table: dict[str, Any] | None) -> dict[str, str]:
    return {key: str(value) for key, value in (table or {}).items() if value is not None}


def _is_sse(entry: ClientEntry, key: str) -> bool:
    if entry.type and entry.type != "remote":  # which stands for either
        return entry.type == "sse"
    path = re.split(r"[?#]", entry.written[key])[0].rstrip("/")
    return bool(re.search((_SSE_PATHS | entry.client.url_keys)[key], path))


def _wrapped(command: Sequence[str]) -> Wrapped | None:
    launch = launch_of(command)
    if launch.label.lower() != "mantlet" or launch.arguments[:1] != ("run",):
        return None
    given: dict[str, list[str]] = {}
    words = list(launch.arguments[1:])
    while words and words[0].startswith("-") and (word := words.pop(0)) != "--":
        option, joined, value = word.partition("=")
        if option in _VALUED and not joined and words:
            value = words.pop(0)
        given.setdefault("--config" if option == "-c" else option, []).append(value)
    last = {option: values[-1] for option, values in given.items()}
    return Wrapped(
        executable=command[0],
        name=last.get("--name"),
        roots=tuple(given.get("--root", ())),
        user_config="--user-config" in given,
        profile=last.get("--profile"),
        sandbox="--sandbox" in given or "--sandbox-tier" in given,
        sandbox_tier=last.get("--sandbox-tier"),
        env=tuple(given.get("--env", ())),
        egress=tuple(given.get("--egress", ())),
        command=tuple(words),
        url=last.get("--url"),
        headers=tuple(given.get("--header", ())),
        oauth=last.get("--oauth"),
        config=last.get("--config"),
        server=last.get("--server"),
    )
