"""Finds the remote server that a person means by a name or a URL, as its gateway would see it."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress

from msgspec.structs import replace

from mantlet import config
from mantlet.admin import clients
from mantlet.admin.clients.entries import ClientEntry, Wrapped, located
from mantlet.config import Config
from mantlet.config.command import HEADER, name_for
from mantlet.config.hooks import user_config
from mantlet.config.loading import remote_names
from mantlet.config.oauth import SIGN_IN
from mantlet.identity.accounts.stored import PAGES
from mantlet.identity.urls import canonical
from mantlet.model import SetupError
from mantlet.system.text import printable

_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}|\{env:(\w+)\}")
_HAS_CREDENTIAL = (
    "would not use a sign-in: it has an Authorization header or another grant. Remove that first."
)


def find(wanted: str, file: str | None) -> tuple[str, Config]:
    """The server's name, and a config that has it. `file` is the one config to look in."""
    is_url = "://" in wanted
    found = list(_in_config(file, wanted) if file else _everywhere(wanted))
    if not found and is_url:
        found = [config.for_url(wanted, user_config=True)]
        if file:
            found = [replace(found[0], state=config.state_location(file))]
    if not found:
        where = file or "your clients' entries behind Mantlet, your own config or ./mantlet.toml"
        problem = f'there is no remote server "{wanted}" in {where}. Give its URL, or -c FILE.'
        raise SetupError(printable(problem))
    if len({(_url_of(one), one.state) for one in found}) > 1:
        hosts = ", ".join(sorted({_url_of(one).split("/")[2] for one in found}))
        problem = f'"{wanted}" stands for several servers ({hosts}). Give its URL, or -c FILE.'
        raise SetupError(printable(problem))
    [(name, server)] = found[0].settings.servers.items()
    if server.account and (auth := found[0].settings.auth):
        raise SetupError(f"each person connects their own {name}, at {auth.base_url}{PAGES}.")
    has_header = "authorization" in map(str.lower, server.headers)
    if has_header or (server.oauth or SIGN_IN).grant != SIGN_IN.grant:
        raise SetupError(f"{name} {_HAS_CREDENTIAL}")
    return name, found[0]


def _everywhere(wanted: str) -> Iterator[Config]:
    """A project's mantlet.toml comes last, since anyone may have written it."""
    found: list[Config] = []
    for file, client in clients.find().items():
        entries: tuple[ClientEntry, ...] = ()
        with suppress(SetupError):  # `doctor` reports a client's broken config
            entries = tuple(clients.read(file, client).entries)
        for entry in entries:
            if entry.wrapped:
                found += _of_entry(entry, entry.wrapped, wanted)
    for file in (user_config(), "mantlet.toml"):
        if not found and os.path.exists(file):
            found += _in_config(file, wanted)
    yield from found


def _of_entry(entry: ClientEntry, wrapped: Wrapped, wanted: str) -> Iterator[Config]:
    if wrapped.config:
        with suppress(SetupError):
            yield from _in_config(located(entry, wrapped.config), wanted)
    if not (written := entry.server_url):
        return
    url = _filled(written)
    if wanted not in (entry.name, wrapped.name or name_for(url), url):
        return
    if "${" in url or url.startswith("env:"):
        problem = f"the URL of {entry.name} needs a variable that is not set here. Give the URL."
        raise SetupError(printable(problem))
    for header in filter(None, map(HEADER.fullmatch, wrapped.headers)):
        if header["name"].lower() == "authorization" and entry.env.get(header["variable"]) != "":
            raise SetupError(printable(f"{entry.name} {_HAS_CREDENTIAL}"))
    oauth = _filled(entry.env.get(wrapped.oauth[4:], "")) if wrapped.oauth else None
    if oauth and (unset := _VARIABLE.search(oauth)):
        raise SetupError(printable(f"{entry.name} needs {unset[0]} to sign in. Set it here too."))
    own = config.for_url(url, name=wrapped.name, oauth=oauth, user_config=wrapped.user_config)
    state = _filled(entry.env.get("MANTLET_STATE", ""))
    yield replace(own, state=state if "://" in state else located(entry, state)) if state else own


def _in_config(file: str, wanted: str) -> Iterator[Config]:
    """Only the server that is asked for needs its variables."""
    if "://" not in wanted and wanted not in remote_names(file):
        return
    loaded = config.load(file, None if "://" in wanted else wanted, or_hooks=True)
    for name, server in loaded.settings.servers.items():
        if server.url and wanted in (name, server.url):
            yield replace(loaded, settings=replace(loaded.settings, servers={name: server}))


def _filled(text: str) -> str:
    """With the variables that a client would fill in, as far as they are set here."""
    return _VARIABLE.sub(lambda use: os.environ.get(use[1] or use[3], use[2] or use[0]), text)


def _url_of(one: Config) -> str:
    [server] = one.settings.servers.values()
    return canonical(str(server.url))
