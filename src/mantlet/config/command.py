"""The ways to a `Config` from the command line: a command, a URL, or folders to serve."""

import logging
import os
import re
from collections.abc import Mapping, Sequence
from urllib.parse import urlsplit

from msgspec.structs import replace

from mantlet.config import client_oauth, profiles, server_setup, servers
from mantlet.config.errors import ConfigError, unknown
from mantlet.config.expansion import removable
from mantlet.config.loading import Config, config_of, load_under
from mantlet.config.sandbox import TierName
from mantlet.config.settings import ServerSettings, Settings
from mantlet.guards.url.settings import UrlArgument
from mantlet.model import SetupError
from mantlet.system.text import printable

log = logging.getLogger("mantlet")

# Not ${VARIABLE}, which a client or a shell would expand into the arguments.
_FROM_ENV = r"env:(?P<variable>[A-Za-z_][A-Za-z0-9_]*)"
HEADER = re.compile(rf"(?P<name>[A-Za-z0-9][A-Za-z0-9_.-]*): *(?P<scheme>[A-Za-z]+ )?{_FROM_ENV}")
"""It has no place for a value, since every user of the machine can read a command's arguments."""
_SET_BY_TRANSPORT = ("accept", "connection", "content-type", "mcp-protocol-version")
"""Clients' configs often name these, to no effect."""


def for_command(
    command: Sequence[str],
    *,
    name: str | None = None,
    roots: Sequence[str] = (),
    sandbox: bool | TierName = False,
    egress: Sequence[str] | None = None,
    env: Sequence[str] = (),
    profile: str | None = None,
    user_config: bool = False,
) -> Config:
    """One stdio server. The shell has had its turn, so nothing in `command` is expanded.

    `env` names those of our own variables that the server gets even in a sandbox.
    """
    if not command or not command[0]:
        raise SetupError("there is no command to run. Put the server's command after --.")
    _check_name(name)
    server = ServerSettings(
        command=tuple(command),
        cwd=os.getcwd(),
        roots=_given_roots(roots),
        sandbox="namespace" if sandbox is True else sandbox or None,
        egress=None if egress is None else _given_hosts(egress),
        env=_given_variables(env),
        profile=_given_profile(profile),
    )
    if profile == profiles.AUTO and server.cwd in server.roots:  # a client opened a subfolder
        known = profiles.named(profiles.recognised(command, auto=True) or profiles.NONE, auto=True)
        tops = (known.root_of(root) if root == server.cwd else root for root in server.roots)
        server = replace(server, roots=tuple(tops))
    name = name or profiles.recognised(command) or legal_name(profiles.launch_of(command).label)
    return _config_of_entry(name, server, user_config)


def for_url(
    url: str,
    *,
    name: str | None = None,
    headers: Sequence[str] = (),
    oauth: str | None = None,
    profile: str | None = None,
    user_config: bool = False,
) -> Config:
    """One remote server. `url` may be `env:VARIABLE`, and each header is as in `HEADER`.

    `oauth` is the JSON of the OAuth keys that a client's entry had.
    """
    _check_name(name)
    if re.fullmatch(_FROM_ENV, url):
        url = from_variable("--url", url)
    try:
        server = remote(url, _given_headers(headers))
    except ConfigError as error:
        option = "--url" if error.key[-1] == "url" else f"--header {error.key[-1]}"
        raise SetupError(printable(f"{option}: {error.problem}")) from None
    if oauth and "authorization" not in map(str.lower, server.headers):
        try:
            server = replace(server, oauth=client_oauth.settings_in(oauth))
        except ConfigError as error:
            where = " ".join(map(str, error.key))
            raise SetupError(printable(f"--{where}: {error.problem}")) from None
    name = name or name_for(url)
    return _config_of_entry(name, replace(server, profile=_given_profile(profile)), user_config)


def from_variable(option: str, written: str) -> str:
    """The value of an option that takes only `env:VARIABLE`."""
    if (variable := re.fullmatch(_FROM_ENV, written)) is None:
        raise SetupError(f"{option} may hold a secret, so it takes a variable. Write env:VARIABLE.")
    if not (value := os.environ.get(variable["variable"])):
        raise SetupError(f"{option}: the variable {variable['variable']} is not set. Set it.")
    return value


def name_for(url: str) -> str:
    """What a remote server is called if it is given no name."""
    return legal_name(urlsplit(url).hostname or "")


def _config_of_entry(name: str, entry: ServerSettings, user_config: bool) -> Config:
    if user_config:
        return load_under(name, entry)
    return config_of(Settings(servers={name: profiles.apply(entry)}), None)


def remote(url: str, headers: Mapping[str, str]) -> ServerSettings:
    """With nothing expanded. Raises `ConfigError`."""
    sent = {
        k: _literal(value) for k, value in headers.items() if k.lower() not in _SET_BY_TRANSPORT
    }
    return server_setup.resolve("", ServerSettings(url=_literal(url), headers=sent), os.getcwd())


def for_folder(roots: Sequence[str]) -> Config:
    """The built-in `files` server on `roots`, or on the current folder."""
    server = ServerSettings(builtin="files", roots=_given_roots(roots or ["."]))
    return config_of(Settings(servers={"files": profiles.apply(server)}), None)


def legal_name(text: str) -> str:
    name = re.sub(r"[^A-Za-z0-9_]+", "-", text)
    return re.sub("_+", "_", name)[: servers.NAME_LENGTH].strip("-_") or "server"


def _check_name(name: str | None) -> None:
    if name is not None and not servers.is_legal_name(name):
        raise SetupError(printable(f'--name: "{name}" is not a legal name. {servers.NAME_RULE}'))


def _literal(text: str) -> str:
    return text.replace("${", "$${")


def _given_headers(options: Sequence[str]) -> dict[str, str]:
    headers = {}
    for header in map(HEADER.fullmatch, options):
        if header is None:
            raise SetupError(
                "--header takes its value from a variable, so that no secret is an argument. "
                'Write "NAME: env:VARIABLE" or "Authorization: Bearer env:VARIABLE".'
            )
        name, variable = header["name"], header["variable"]
        if not (value := os.environ.get(variable, "").strip()):
            log.warning("%s is not set, so the header %s is not sent.", variable, name)
        else:
            headers[name] = (header["scheme"] or "") + value
    return headers


def _given_variables(names: Sequence[str]) -> dict[str, str]:
    for name in names:
        if not name or "=" in name:
            raise SetupError(
                "--env takes only a variable's name, so that no secret is an argument. "
                "Set its value in the client's entry."
            )
        if name not in os.environ:
            log.warning("%s is not set, so the server does not get it.", name)
    return {name: os.environ[name] for name in names if name in os.environ}


def _given_profile(name: str | None) -> str | None:
    if name is not None and name not in profiles.names():
        problem = unknown((), "profile", name, profiles.names()).problem
        raise SetupError(printable(f"--profile: {problem}"))
    return name


def _given_roots(roots: Sequence[str]) -> tuple[str, ...]:
    try:
        return tuple(removable(root, os.getcwd(), ()) for root in roots)
    except ConfigError as error:
        raise SetupError(printable(f"--root: {error.problem}")) from None


def _given_hosts(hosts: Sequence[str]) -> tuple[str, ...]:
    try:
        UrlArgument(allow_hosts=tuple(hosts)).build()
    except ValueError as error:
        raise SetupError(printable(str(error).replace("allow_hosts", "--egress", 1))) from None
    return tuple(hosts)
