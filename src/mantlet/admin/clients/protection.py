"""Decides how an entry goes behind Mantlet, or why it cannot."""

import hashlib
import ipaddress
import json
import os
import re
from collections.abc import Iterator, Sequence
from functools import partial
from urllib.parse import urlsplit

from msgspec import Struct
from msgspec.structs import replace

from mantlet.admin.clients import sandboxing
from mantlet.admin.clients.entries import ClientEntry, Wrapped, headers_in, sign_in_keys, words_of
from mantlet.admin.clients.masking import shown_argument
from mantlet.admin.clients.wrapping import headers_from_variables, variable_for
from mantlet.config import client_oauth, profiles, servers, sql_parser
from mantlet.config.command import HEADER, legal_name, remote
from mantlet.config.errors import ConfigError
from mantlet.config.settings import ServerSettings
from mantlet.controls.pins.launch import rendered
from mantlet.system.text import words_in

_HTTP_TYPES = re.compile(r"(?i)(streamable[-_]?)?http|sse|remote")
_CREDENTIAL = re.compile(
    r"(?:auth|authorization|authentication|cookie|credentials?|key|pass|password|secret|token)\b"
)
_SHELL = re.compile(r"^\w+=|(?:^|\s)(?:&&?|\|\|?|\d?>|<)|;\s|`|\$\(")
# Started through a container, a script or a checkout, these are recognised only once they run.
# Their guards then refuse every path unless there are roots.
_NEEDS_ROOTS = re.compile(
    r"(?:server-|mcp/)(?:filesystem|git)(?![\w-])|mcp_server_git\b|filesystem[/\\]dist[/\\]index"
)
# So are these, and their guards then need PostgreSQL's parser.
_POSTGRES = re.compile(r"(?:(?:server-|mcp/)postgres|(?<![\w-])postgres[-_]mcp)(?![\w-])")
_DATABASE = re.compile(r"postgres(?:ql)?://")
_USE_TOKEN = "Give it a token in an Authorization header and run init again"  # noqa: S105
_CLIENTS_OWN = ("headersHelper", "http_headers_helper", "bearer_token", "authProviderType")
_DISCOVERS = "dynamic_discovery"  # the one authProviderType that is MCP's own sign-in
_SOME_URL = "https://unset.invalid"
_FOLLOWS, _AUTO = ("--user-config",), ("--profile", profiles.AUTO)


class Unprotected(Exception):
    """The message says why the entry is left as it is, and the way to protect it."""


class Protection(Struct, frozen=True, kw_only=True):
    """What an entry gets behind Mantlet."""

    options: tuple[str, ...] = ()
    """For `mantlet run`."""
    profile: str | None = None
    roots: tuple[str, ...] = ()
    sandbox: bool = False
    gaps: tuple[str, ...] = ()
    """What it does not get, and why."""
    sign_in: str | None = None
    """The command to run, if a sign-in is due."""


def choose(entry: ClientEntry) -> Protection:
    """For an entry that is not behind Mantlet. Raises `Unprotected`."""
    if entry.problem:
        raise Unprotected(f"{entry.problem}. Correct the entry.")
    if entry.command is None and entry.url is None:
        raise Unprotected(entry.client.started_elsewhere)
    named = ("--name", _name_of(entry), *_FOLLOWS, *_AUTO)
    if entry.command is None:
        _check_remote(entry)
        return _with_sign_in(entry, Protection(options=named, gaps=tuple(_if_postgres(entry))))
    if len(entry.server_command) > len(entry.args) + 1 and _SHELL.search(entry.command):
        raise Unprotected(
            'its command needs a shell. Write it as "sh" with the args "-c" and the line.'
        )
    command = entry.server_command
    profile = profiles.recognised(command, auto=True)
    if lacks_parser(command):
        raise Unprotected(
            f"{sql_parser.MISSING}, so Mantlet would refuse every query. It works as before, "
            f"unchecked: give it a database role that can only read. {sql_parser.TO_GUARD}"
        )
    roots, gaps = _roots(entry, command, profile)
    if profile is None and not roots:
        gaps += _if_postgres(entry)
    options = (*named, *_root_options(roots))
    chosen = Protection(options=options, profile=profile, roots=roots, gaps=tuple(gaps))
    return _with_sandbox(entry, chosen)


def is_outdated(entry: ClientEntry) -> bool:
    """Whether it is a `mantlet run` of one server that does not read the user's config."""
    return entry.wrapped is not None and not (entry.wrapped.user_config or entry.wrapped.config)


def present(entry: ClientEntry, wrapped: Wrapped) -> Protection:
    """What an entry that is behind Mantlet has now."""
    known = profiles.recognised(wrapped.command, auto=wrapped.profile == profiles.AUTO)
    profile = known if wrapped.profile in (None, profiles.AUTO) else wrapped.profile
    own = (name for name in entry.env if not name.startswith("MANTLET_"))
    kept_out = [name for name in own if wrapped.sandbox and name not in wrapped.env]
    gaps = tuple(f"{name} does not reach its sandbox. Add --env {name}" for name in kept_out)
    return Protection(profile=profile, roots=wrapped.roots, sandbox=wrapped.sandbox, gaps=gaps)


def upgrade(entry: ClientEntry, wrapped: Wrapped, *, may_sandbox: bool) -> Protection:
    """With the options that an entry of `init` lacks. Those that it has are never changed."""
    options: tuple[str, ...] = ()
    if is_outdated(entry):
        options = (*_FOLLOWS, *(() if wrapped.profile else _AUTO))
        wrapped = replace(wrapped, profile=wrapped.profile or profiles.AUTO)
        # A folder that was away was once left out. Any other was taken out on purpose.
        away = [root for root in _away(entry.unwrapped) if root not in wrapped.roots]
        options += _root_options(away)
        wrapped = replace(wrapped, roots=(*wrapped.roots, *away))
    got = replace(present(entry, wrapped), options=options)
    is_as_chosen = wrapped.profile == profiles.AUTO and not (wrapped.sandbox or wrapped.egress)
    if may_sandbox and is_as_chosen and wrapped.command:
        return _with_sandbox(entry.unwrapped, got)
    return got


def _with_sandbox(entry: ClientEntry, got: Protection) -> Protection:
    here = [root for root in got.roots if _may_exist(entry, root)]
    options, obstacle = sandboxing.choose(entry, got.profile, here or got.roots)
    if obstacle:
        return replace(got, gaps=(*got.gaps, f"no sandbox: {obstacle}"))
    return replace(got, options=(*got.options, *options), sandbox=True)


def _root_options(roots: Sequence[str]) -> tuple[str, ...]:
    return tuple(word for root in roots for word in ("--root", root))


def lacks_parser(command: Sequence[str]) -> bool:
    """Whether `mantlet run` would give this server an SQL guard that cannot work on this host."""
    if profile := profiles.recognised(command, auto=True):
        return sql_parser.is_missing_for(profiles.apply(ServerSettings(profile=profile)))
    # In a connection string, the same words are only the name of a host or a database.
    words = (word for line in command for word in line.split() if not _DATABASE.search(word))
    return any(map(_POSTGRES.search, words)) and sql_parser.is_missing()


def _if_postgres(entry: ClientEntry) -> Iterator[str]:
    """A guess, which is too weak to leave a server unprotected for."""
    written = " ".join((entry.name, entry.url or "", *entry.server_command))
    if "postgres" in written.lower() and sql_parser.is_missing():
        yield (
            f"if a PostgreSQL profile does, every query is refused: {sql_parser.MISSING}. "
            "`mantlet init --undo` then goes back"
        )


def _name_of(entry: ClientEntry) -> str:
    """The client's own name for it, if that is legal. Two names never become one."""
    if servers.is_legal_name(entry.name) and entry.name[0] != "-":
        return entry.name
    digest = hashlib.sha256(entry.name.encode(errors="surrogatepass")).hexdigest()[:4]
    return f"{legal_name(entry.name)[: servers.NAME_LENGTH - 5]}-{digest}"


def _roots(
    entry: ClientEntry, command: Sequence[str], profile: str | None
) -> tuple[tuple[str, ...], list[str]]:
    may_exist = partial(_may_exist, entry)
    if profile is None:
        words = [word for line in command for word in _words_in(line)]
        at = next((n for n, word in enumerate(words) if _NEEDS_ROOTS.search(word)), None)
        if at is None:
            return (), []
        if found := tuple(filter(may_exist, _folders(words[at + 1 :]))):
            return found, []
        raise Unprotected(
            "its folders are not this machine's, as in a container, so Mantlet would refuse every "
            "path. Start it with npx or uvx, or mount each folder at its own path and name it."
        )
    known = profiles.named(profile, auto=True)
    if not known.roots_from_arguments:
        return (), []
    given, away = tuple(_folders(profiles.launch_of(command).arguments)), _away(entry)
    if any(map(may_exist, given)):
        roots = tuple(folder for folder in given if may_exist(folder) or folder in away)
        missing = (folder for folder in given if not may_exist(folder))
        return roots, [
            f"{shown_argument('', folder)} is "
            + ("not there now" if folder in away else "no root: it is not a folder")
            for folder in missing
        ]
    if given:
        return given, ["none of its folders exists here"]
    if project := "." if entry.cwd else entry.client.project_folder:
        # Where the client starts it in the project, `mantlet run` finds the repository itself.
        place = sandboxing.known_place(entry, project) if project != "." else None
        root = top if place and (top := known.root_of(place)) != place else project
        return (root,), ["its arguments name no folder, so it is held to the open project"]
    raise Unprotected(
        "its arguments name no folder, so Mantlet would refuse every path. Add the folders that "
        "it serves (for git, --repository DIR) and run init again."
    )


def _away(entry: ClientEntry) -> list[str]:
    """The folders that it is given by their full paths and that are missing, as on a drive."""
    profile = profiles.recognised(entry.server_command, auto=True)
    if profile is None or not profiles.named(profile, auto=True).roots_from_arguments:
        return []
    given = _folders(profiles.launch_of(entry.server_command).arguments)
    full = (folder for folder in given if os.path.isabs(os.path.expanduser(folder)))
    return [path for path in full if not os.path.exists(os.path.expanduser(path))]


def _words_in(line: str) -> Sequence[str]:
    return words_of(line) if _NEEDS_ROOTS.search(line) else (line,)


def _folders(arguments: Sequence[str]) -> Iterator[str]:
    words = (re.sub(r"^--[\w-]+=", "", word) for word in arguments)
    yield from dict.fromkeys(word for word in words if word and word[0] != "-")


def _may_exist(entry: ClientEntry, folder: str) -> bool:
    found = sandboxing.known_place(entry, folder)
    return found is None or os.path.isdir(found)


def _check_remote(entry: ClientEntry) -> None:
    written, passed = entry.written, headers_from_variables(entry)
    if not _HTTP_TYPES.fullmatch(str(entry.type or "http")):
        raise Unprotected("Mantlet speaks only stdio and HTTP. Use one of those.")
    signing = sign_in_keys(written)
    if own := next((key for key in _CLIENTS_OWN if signing.get(key, _DISCOVERS) != _DISCOVERS), ""):
        raise Unprotected(f"the client signs in to it by {own}, and Mantlet cannot. {_USE_TOKEN}.")
    names = [*entry.headers, *passed]
    options = [f"{name}: env:{variable}" for name, (_, variable) in passed.items()]
    options += [f"{name}: env:{variable_for(name)}" for name in entry.headers]
    values = headers_in(written).values()
    if (
        not all(map(HEADER.fullmatch, options))
        or not all(isinstance(value, str) for value in values)
        or len(set(map(variable_for, names))) < len(names)
    ):
        raise Unprotected("one of its headers is malformed or given twice. Correct it.")
    if any(rendered([variable]) != [variable] for _, variable in passed.values()):
        raise Unprotected("it has a token where a variable's name belongs. Name the variable.")
    stray = ["args"]
    if keys := entry.client.variable_keys:
        stray.append(keys.passed)
    if not entry.client.allows_env_with_url:  # so `--undo` would not write them back
        stray += ["env", "cwd"]
    if any(map(written.get, stray)) or "MANTLET_" in " ".join(entry.env):
        raise Unprotected("it has a command's settings beside its url. Remove them.")
    _check_start(entry)
    try:
        client_oauth.settings_in(json.dumps(signing, default=str))
    except ConfigError as mistake:
        part = mistake.key[1]
        raise Unprotected(f"Mantlet would not start with its {part}: {mistake.problem}") from None


def _with_sign_in(entry: ClientEntry, got: Protection) -> Protection:
    """Nothing is contacted, so only the entry can tell whether its server wants a sign-in."""
    sent = [name for name, value in entry.headers.items() if value.strip()]
    sent += headers_from_variables(entry)
    if "authorization" in map(str.lower, sent) or (_has_credential(sent) and not entry.oauth):
        return got
    command = f"mantlet login {_name_of(entry)}"
    if entry.oauth or _may_sign_in(str(entry.url)):
        return replace(got, sign_in=command)
    return replace(got, gaps=(*got.gaps, f"if it asks for a sign-in, run `{command}`"))


def _check_start(entry: ClientEntry) -> None:
    """What `mantlet run` would refuse, as far as that shows before the client fills variables."""
    url = _SOME_URL if re.search(r"\$|\{\w+:", str(entry.url)) else str(entry.url)
    values = {name: value.strip() for name, value in entry.headers.items()}
    try:
        remote(url, values | dict.fromkeys(headers_from_variables(entry), ""))
    except ConfigError as mistake:
        part = "url" if len(mistake.key) == 3 else f"header {mistake.key[-1]}"
        raise Unprotected(f"Mantlet would not start with its {part}: {mistake.problem}") from None


def _has_credential(names: Sequence[str]) -> bool:
    return any(_CREDENTIAL.search(" ".join(words_in(name))) for name in names)


def _may_sign_in(url: str) -> bool:
    try:
        parts = urlsplit(url)
        host = parts.hostname or ""
    except ValueError:
        return True
    in_query = re.findall(r"([^&=]+)=[^&]", parts.query)
    if parts.scheme == "http" or parts.username or _has_credential(in_query):
        return False
    try:
        return not ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host != "localhost"
