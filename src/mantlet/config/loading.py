"""A `Config`, and the way to one from a file."""

import os
import re
from typing import Any

import platformdirs
from msgspec import Struct
from msgspec.structs import replace

from mantlet.config import audit, auth, dlp, flow, http, records, server_setup, servers, telemetry
from mantlet.config.decoding import decode
from mantlet.config.document import document
from mantlet.config.errors import ConfigError, Key, unknown
from mantlet.config.expansion import absolute, existing, expand
from mantlet.config.hooks import user_config
from mantlet.config.settings import Settings
from mantlet.guards.record import RecordArgument
from mantlet.model import SetupError
from mantlet.system.cache import cache_folder

_OTHER_URL = "no state can be kept at such an address. Name a folder or a postgresql:// URL."
_OTHER_ADDRESS = re.compile(
    r"(?i)://|^postgres(ql)?:|(^|[\s;])(host|hostaddr|dbname|user|password|service)\s*="
)
"""Taken for a folder, a connection string would be shown, and replicas would share nothing."""


class Config(Struct, frozen=True, kw_only=True):
    """Checked settings, with the places where Mantlet keeps its own files."""

    settings: Settings
    file: str | None
    state: str
    """An absolute folder, or a postgresql:// URL. Never show a URL: it may hold a password."""
    protected: tuple[str, ...]
    """Our own files and folders, which no guard ever exposes."""

    @property
    def state_folder(self) -> str:
        """A protected folder on this host, wherever the state is. It may not exist yet."""
        return _platform_state() if _is_url(self.state) else self.state

    @property
    def state_shown(self) -> str:
        # No part of a URL is shown, since in a mistyped one any part may be the password.
        return "a PostgreSQL database" if _is_url(self.state) else self.state


def load(
    file: str | os.PathLike[str], only: str | None = None, *, or_hooks: bool = False
) -> Config:
    """Reads a config. With `only`, other servers are checked for shape alone, then dropped.

    With `or_hooks`, a config for hooks needs no server.
    """
    file = os.path.expanduser(file)
    with document(file) as tables:
        settings = _settings(tables)
        is_for_hooks = "hooks" in tables or absolute(file, os.getcwd()) == user_config()
        if not settings.servers and not (or_hooks and is_for_hooks):
            raise ConfigError(("servers",), "there is no server. Add a [servers.NAME] table.")
        if only is not None and only not in settings.servers:
            raise unknown(("servers",), "server", only, settings.servers)
        _check_together(settings)
        kept = {name: server for name, server in settings.servers.items() if only in (None, name)}
        return _resolved(replace(settings, servers=kept), file)


def load_without_servers(file: str) -> Config:
    """For hooks, which start no server and so need none of their variables or folders."""
    with document(file) as tables:
        settings = _settings(tables)
        _check_together(settings)
        return _resolved(replace(settings, servers={}, auth=None), file)


def _resolved(settings: Settings, file: str) -> Config:
    folder = _folder_of(file)
    http.check(settings.http)
    flow.check(settings.flow)
    policy, tests = settings.policy, settings.policy_tests
    settings = replace(
        settings,
        state=_named_state(settings, folder),
        policy=None if policy is None else existing("file", policy, folder, ("policy",)),
        policy_tests=tests and existing("file", tests, folder, ("policy_tests",)),
        pins=settings.pins and absolute(settings.pins, folder),
        audit=audit.resolve(settings.audit, folder),
        telemetry=telemetry.resolve(settings.telemetry),
        dlp=dlp.resolve(settings.dlp, folder),
        auth=settings.auth and auth.resolve(settings.auth, folder),
        records={
            name: records.resolve(name, record, folder) for name, record in settings.records.items()
        },
        servers={
            name: server_setup.resolve(name, server, folder)
            for name, server in settings.servers.items()
        },
    )
    return config_of(settings, absolute(file, os.getcwd()))


def state_location(file: str | os.PathLike[str] | None) -> str:
    """Where the state is. It needs none of the servers' variables or folders."""
    if file is None:
        return _default_state()
    file = os.path.expanduser(file)
    with document(file) as tables:
        return _named_state(_settings(tables), _folder_of(file)) or _default_state()


def _settings(tables: dict[str, Any]) -> Settings:
    settings = decode(tables, Settings)
    for name in settings.servers:
        servers.check_shape(name, tables["servers"][name])
    return settings


def config_of(settings: Settings, file: str | None) -> Config:
    default = _default_state()
    state = settings.state or default
    # Other gateways of this user keep their state in the default folders.
    keys = settings.auth.jwks_file if settings.auth else None
    ours = (
        state,
        default,
        _platform_state(),
        file,
        os.path.dirname(user_config()),
        settings.policy,
        settings.policy_tests,
        settings.audit.key_file,
        settings.pins,
        keys,
        settings.dlp.key_file,
    )
    protected = tuple(dict.fromkeys(path for path in ours if path and not _is_url(path)))
    protected += (str(cache_folder()),)
    return Config(settings=settings, file=file, state=state, protected=protected)


def _folder_of(file: str) -> str:
    return os.path.dirname(absolute(file, os.getcwd()))


def _platform_state() -> str:
    return platformdirs.user_state_dir("mantlet", appauthor=False)


def _is_url(state: str) -> bool:
    return "://" in state


def _default_state() -> str:
    state = os.environ.get("MANTLET_STATE") or _platform_state()
    if state.startswith(records.POSTGRES):
        return state
    if _OTHER_ADDRESS.search(state):
        raise SetupError(f"MANTLET_STATE: {_OTHER_URL}")
    return absolute(state, os.getcwd())


def _named_state(settings: Settings, folder: str) -> str | None:
    if settings.state is None:
        return None
    key = ("state",)
    state = expand(settings.state, key)
    if not state:
        raise ConfigError(key, "empty. Name a folder, or remove the key to use the default.")
    if state.startswith(records.POSTGRES):
        return state
    if _OTHER_ADDRESS.search(state):
        raise ConfigError(key, _OTHER_URL)
    state = absolute(state, folder)
    if os.path.exists(state) and not os.path.isdir(state):
        raise ConfigError(key, "names a file. Name a folder; it is created if need be.")
    return state


def _check_together(settings: Settings) -> None:
    """What one table needs of another."""
    for word in ("auth", "records", "policy_tests"):
        if getattr(settings, word) and settings.policy is None:
            raise ConfigError((word,), 'needs a policy. Add policy = "policy.cedar" at the top.')
    for name, server in settings.servers.items():
        if server.oauth and server.oauth.grant == "token_exchange":
            key: Key = ("servers", name, "oauth", "grant")
            if settings.auth is None:
                raise ConfigError(key, "there is no caller's token to exchange. Add [auth].")
            if server.shared:
                raise ConfigError(key, "each caller has its own token. Remove shared = true.")
        dlp.check_kinds(settings.dlp, server.dlp, ("servers", name, "dlp"))
        for template, resource in server.resources.items():
            for variable, check in resource.args.items():
                if isinstance(check, RecordArgument) and check.type not in settings.records:
                    key = ("servers", name, "resources", template, "args", variable, "type")
                    raise unknown(key, "kind of record", check.type, settings.records)
        for tool, entry in server.tools.items():
            named: dict[Key, str] = {("filter",): entry.filter.type} if entry.filter else {}
            for argument, guard in entry.args.items():
                key = ("servers", name, "tools", tool, "args", argument, "restore")
                dlp.check_kinds(settings.dlp, guard.restore, key)
                if isinstance(guard, RecordArgument):
                    named["args", argument] = guard.type
            for where, kind in named.items():
                if kind not in settings.records:
                    key = ("servers", name, "tools", tool, *where, "type")
                    raise unknown(key, "kind of record", kind, settings.records)
