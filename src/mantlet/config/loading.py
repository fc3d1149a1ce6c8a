"""A `Config`, and the way to one from a file."""

import os
import re
from typing import Any

import platformdirs
from msgspec import Struct
from msgspec.structs import replace

from mantlet.config import (
    accounts,
    approvals,
    audit,
    auth,
    console,
    dlp,
    entries,
    flow,
    http,
    records,
    server_setup,
    servers,
    telemetry,
)
from mantlet.config.declared import UNDECLARED, Declared
from mantlet.config.decoding import decode
from mantlet.config.document import document
from mantlet.config.errors import ConfigError, Key, unknown
from mantlet.config.expansion import absolute, existing, expand
from mantlet.config.hooks import is_user_config, user_config
from mantlet.config.oauth import EXCHANGES
from mantlet.config.profiles.packages import fetches
from mantlet.config.sandbox import FOR_COMMANDS
from mantlet.config.settings import ServerSettings, Settings
from mantlet.config.text import read_text
from mantlet.guards.record import RecordArgument
from mantlet.model import SetupError
from mantlet.system.cache import cache_folder

_INSTALL_SECONDS = 600
"""A launcher may install its server first, and npx's cache stays broken if we stop it halfway."""
_OTHER_URL = "no state can be kept at such an address. Name a folder or a postgresql:// URL."
_OTHER_ADDRESS = re.compile(
    r"(?i)://|^postgres(ql)?:|(^|[\s;])(host|hostaddr|dbname|user|password|service)\s*="
)
"""Taken for a folder, a connection string would be shown, and replicas would share nothing."""
_ONLY_TUNES = (
    "has no command, url or builtin, so it only tunes a client's entry. Start that with "
    "`mantlet run --user-config --name NAME -- COMMAND`."
)
_FOR_THE_CONSOLE = ("state", "state_key_file", "auth", "console", "http")
_NAMES_CONSOLE = re.compile(r"""^[ \t\ufeff["']*console\b""", re.MULTILINE)
_IN_CURRENT_FOLDER = "-"
"""Stands in for the file of tables that have none."""
_HAS_ENTRY = (
    "a client's entry of this name already says what the server is. Remove the key, or give the "
    "entry another --name."
)


class Config(Struct, frozen=True, kw_only=True):
    """Checked settings, with the places where Mantlet keeps its own files."""

    settings: Settings
    file: str | None
    """The file that says what the servers are. `None` if the command line says that."""
    state: str
    """An absolute folder, or a postgresql:// URL. Never show a URL: it may hold a password."""
    protected: tuple[str, ...]
    """Our own files and folders, which no guard ever exposes."""
    user_file: str | None = None
    """The user's own config, if it is laid over a client's entry. It need not exist."""
    declared: Declared = UNDECLARED
    """What the policy may read, also of the servers that have been dropped."""

    @property
    def source(self) -> str | None:
        """The file in which a person changes these settings, if there is one."""
        return self.file or self.user_file

    @property
    def state_folder(self) -> str:
        """A protected folder on this host, wherever the state is. It may not exist yet."""
        return _platform_state() if _is_url(self.state) else self.state

    @property
    def state_shown(self) -> str:
        # No part of a URL is shown, since in a mistyped one any part may be the password.
        return "a PostgreSQL database" if _is_url(self.state) else self.state


def load(
    file: str | os.PathLike[str],
    only: str | None = None,
    *,
    or_hooks: bool = False,
    with_entries: bool = False,
    needs_roots: bool = False,
) -> Config:
    """Reads a config. With `only`, other servers are checked for shape alone, then dropped.

    With `or_hooks`, a config for hooks needs no server. The user's own config also has tables that
    only tune a client's entry. They are kept `with_entries`, to be looked at and never to be run.
    So are those of any other config, where they stand for a server that calls `protect`.
    A root may be missing, as on an unplugged drive, unless the caller `needs_roots`.
    """
    file = os.path.expanduser(file)
    with document(file) as tables:
        return from_tables(
            tables,
            file,
            only,
            or_hooks=or_hooks,
            with_entries=with_entries,
            needs_roots=needs_roots,
        )


def from_tables(
    tables: dict[str, Any],
    source: str | None,
    only: str | None,
    *,
    or_hooks: bool = False,
    with_entries: bool = False,
    needs_roots: bool = False,
) -> Config:
    """`load`, for tables that have been read. With no `source`, paths start where we run."""
    file = source or _IN_CURRENT_FOLDER
    with entries.located(written := tables.get("servers", {})):
        settings = _settings(tables, file, needs_kinds=not with_entries)
        names = [name for name in written if with_entries or servers.kind_of(written[name])]
        if with_entries and only and servers.is_legal_name(only) and is_user_config(file):
            written.setdefault(only, {})  # an entry needs no table
            names.append(only)
        if only in written and only not in names:
            raise ConfigError(("servers", str(only)), _ONLY_TUNES)
        if not names and not (or_hooks and ("hooks" in tables or is_user_config(file))):
            problem = _ONLY_TUNES if written else "there is no server. Add a [servers.NAME] table."
            raise ConfigError(("servers",), problem)
        if only is not None and only not in names:
            raise unknown(("servers",), "server", only, names)
        check_together(settings)
        settings = _resolved(settings, file)
        chosen = names if only is None else [only]
        kept = {name: _server(name, written, file, needs_roots) for name in chosen}
        config = config_of(
            replace(settings, servers=kept), source and absolute(source, os.getcwd())
        )
        return replace(config, declared=Declared.of(settings))


def load_without_servers(file: str) -> Config:
    """For hooks, which start no server and so need none of their variables or folders."""
    with document(file) as tables:
        settings = _settings(tables, file)
        check_together(settings)
        declared = Declared.of(settings)
        settings = _resolved(replace(settings, servers={}, auth=None), file)
        return replace(config_of(settings, absolute(file, os.getcwd())), declared=declared)


def load_for_console(file: str) -> Config | None:
    """What a team's console needs, or `None` if the file has no `[console]`.

    It needs no other table's variables, so the servers' secrets can stay away from it.
    """
    file = os.path.expanduser(file)
    if not _NAMES_CONSOLE.search(read_text(file)):  # one person's console opens on a broken file
        return None
    with document(file) as tables:
        if "console" not in tables:
            return None
        kept = {word: value for word, value in tables.items() if word in _FOR_THE_CONSOLE}
        return config_of(_resolved(decode(kept, Settings), file), absolute(file, os.getcwd()))


def load_under(name: str, entry: ServerSettings) -> Config:
    """A client's entry, with the user's own config laid over it. No file means the defaults."""
    file = user_config()
    with (
        document(file, may_be_missing=True) as tables,
        entries.located(written := tables.get("servers", {})),
    ):
        settings = _settings(tables, file)
        check_together(settings)
        kind, own = "url" if entry.url else "command", written.get(name, {})
        for word in own.keys() & servers.KINDS:
            raise ConfigError(("servers", name, word), _HAS_ENTRY)
        servers.check_keys(name, own, kind)
        declared = Declared.of(settings)
        settings = _resolved(replace(settings, auth=None), file)
        table = entries.table_for(name, kind, written)
        if fetches(entry.command) and not table.get("sandbox", entry.sandbox):
            table.setdefault("start_seconds", _INSTALL_SECONDS)
        server = entries.settings_of(name, table)
        server = server_setup.resolve(name, server, _folder_of(file), entry)
        return replace(
            config_of(replace(settings, servers={name: server}), None),
            user_file=file,
            declared=declared,
        )


def _server(name: str, written: dict[str, Any], file: str, needs_roots: bool) -> ServerSettings:
    kind, folder = servers.kind_of(written[name]), _folder_of(file)
    server = entries.settings_of(name, entries.table_for(name, kind or "command", written))
    if needs_roots:
        server_setup.check_roots(name, server, folder)
    if kind is not None:
        return server_setup.resolve(name, server, folder)
    # Its entry is unknown here, and is taken to supply whatever the table needs of it.
    is_confined = any(getattr(server, word) for word in FOR_COMMANDS)
    entry = ServerSettings(roots=(os.getcwd(),), sandbox="namespace" if is_confined else None)
    resolved = server_setup.resolve(name, server, folder, entry)
    return replace(resolved, roots=resolved.roots if server.roots else (), sandbox=server.sandbox)


def _resolved(settings: Settings, file: str) -> Settings:
    """Everything but the servers."""
    folder = _folder_of(file)
    http.check(settings.http)
    flow.check(settings.flow)
    policy, tests, key_file = settings.policy, settings.policy_tests, settings.state_key_file
    return replace(
        settings,
        state=_named_state(settings, folder),
        state_key_file=key_file and existing("file", key_file, folder, ("state_key_file",)),
        policy=None if policy is None else existing("file", policy, folder, ("policy",)),
        policy_tests=tests and existing("file", tests, folder, ("policy_tests",)),
        pins=settings.pins and absolute(settings.pins, folder),
        approvals=approvals.resolve(settings.approvals),
        audit=audit.resolve(settings.audit, folder),
        telemetry=telemetry.resolve(settings.telemetry),
        dlp=dlp.resolve(settings.dlp, folder),
        auth=settings.auth and auth.resolve(settings.auth, folder),
        console=settings.console and console.resolve(settings.console),
        records={
            name: records.resolve(name, record, folder) for name, record in settings.records.items()
        },
    )


def state_location(file: str | os.PathLike[str] | None) -> str:
    """Where the state is. It needs none of the servers' variables or folders.

    With no file, the user's own config says where. A mistake in its other keys is no obstacle,
    since its gateways go on with their old settings, and their calls still need approving.
    """
    path = user_config() if file is None else os.path.expanduser(file)
    with document(path, may_be_missing=file is None) as tables:
        if is_user_config(path):
            tables = {word: value for word, value in tables.items() if word == "state"}
        settings = _settings(tables, path, needs_kinds=False)
        return _named_state(settings, _folder_of(path)) or _default_state()


def remote_names(file: str) -> list[str]:
    """The servers that have a URL. It needs none of their variables or folders."""
    path = os.path.expanduser(file)
    with document(path) as tables:
        return [name for name, server in _settings(tables, path).servers.items() if server.url]


def _settings(tables: dict[str, Any], file: str, *, needs_kinds: bool = True) -> Settings:
    settings = decode(tables, Settings)
    # A file beside the user's own may be meant to take its place, as a draft from `learn` is.
    is_users = is_user_config(file) or _folder_of(file) == os.path.dirname(user_config())
    for name in settings.servers:
        servers.check_shape(
            name, tables["servers"][name], is_users=is_users, needs_kind=needs_kinds
        )
    return settings


def config_of(settings: Settings, file: str | None) -> Config:
    default = _default_state()
    state = settings.state or default
    # Other gateways of this user keep their state in the default folders.
    issuers = settings.auth.every_issuer.values() if settings.auth else ()
    ours = (
        state,
        default,
        _platform_state(),
        file,
        os.path.dirname(user_config()),
        os.path.realpath(user_config()) if os.path.islink(user_config()) else None,
        settings.policy,
        settings.policy_tests,
        settings.audit.key_file,
        settings.pins,
        *(issuer.jwks_file for issuer in issuers),
        settings.dlp.key_file,
        settings.state_key_file,
    )
    protected = tuple(dict.fromkeys(path for path in ours if path and not _is_url(path)))
    protected += (str(cache_folder()),)
    return Config(
        settings=settings,
        file=file,
        state=state,
        protected=protected,
        declared=Declared.of(settings),
    )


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


def check_together(settings: Settings) -> None:
    """What one table needs of another."""
    for word in ("auth", "records", "policy_tests"):
        if getattr(settings, word) and settings.policy is None:
            raise ConfigError((word,), 'needs a policy. Add policy = "policy.cedar" at the top.')
    for name, server in settings.servers.items():
        if server.oauth and server.oauth.grant in EXCHANGES:
            key: Key = ("servers", name, "oauth", "grant")
            if settings.auth is None:
                raise ConfigError(key, "there is no caller's token to exchange. Add [auth].")
            if server.shared:
                raise ConfigError(key, "each caller has its own token. Remove shared = true.")
        accounts.check(server, settings.auth, ("servers", name))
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
