"""Judges one server in a client's config. Nothing that it names is started or opened."""

import os
import re
import shlex
import shutil
from collections.abc import Iterator

from msgspec.structs import replace

from mantlet import config
from mantlet.admin.clients import Entry, Wrapped
from mantlet.admin.clients.entries import expanded, located
from mantlet.admin.clients.protection import Unprotected, choose
from mantlet.admin.doctor.findings import Finding
from mantlet.admin.doctor.guarded import Guarded
from mantlet.admin.doctor.secrets import check_secrets
from mantlet.admin.doctor.versions import check_versions
from mantlet.config import profiles
from mantlet.config.command import HEADER

_BYPASS = "It bypasses Mantlet: its calls are neither checked nor audited."
_UNKNOWN_URL = "https://unset.invalid"


def check_entry(entry: Entry) -> Iterator[Finding]:
    if entry.problem:
        yield Finding(
            "fix", "config.invalid", f"It cannot be read: {entry.problem}.", "Correct it."
        )
    elif entry.wrapped is None:
        yield _bypass(entry)
    elif not can_start(entry, entry.wrapped):
        message = "The Mantlet that it starts is not there, so the server cannot start."
        yield Finding("fix", "server.no_mantlet", message, "Run:", (_init(entry),))
    yield from check_versions(entry.server_command)
    yield from check_secrets(entry.written, entry.client)


def _bypass(entry: Entry) -> Finding:
    found = Finding("fix", "server.bypass", _BYPASS, "Run:", (_init(entry),))
    if entry.disabled:
        return replace(found, level="note", message="It is off, and would bypass Mantlet if on.")
    try:
        choose(entry)
    except Unprotected as obstacle:
        return replace(
            found, fix=f"`mantlet init` leaves it as it is, because {obstacle}", lines=()
        )
    return found


def _init(entry: Entry) -> str:
    return shlex.join(("mantlet", "init", "--client-config", entry.file))


def can_start(entry: Entry, wrapped: Wrapped) -> bool:
    program = expanded(entry, wrapped.executable)
    if "$" in program:  # only the client can tell
        return True
    program = located(entry, program) if os.path.dirname(program) else program
    return (
        shutil.which(program, path=expanded(entry, entry.env.get("PATH", "")) or None) is not None
    )


def guarded_by(entry: Entry, wrapped: Wrapped) -> Guarded:
    """The server of a `mantlet run` that has no config. Its roots need not exist from here."""
    command = [expanded(entry, word) for word in wrapped.command]
    if wrapped.url:
        url = entry.server_url or ""
        is_clients_to_fill = re.match(r"env:|[^?]*\$", url)
        loaded = config.for_url(_UNKNOWN_URL if is_clients_to_fill else url, name=wrapped.name)
    else:
        loaded = config.for_command(command, name=wrapped.name, sandbox=wrapped.sandbox)
    [(name, server)] = loaded.settings.servers.items()
    if wrapped.url:
        given = filter(None, map(HEADER.fullmatch, wrapped.headers))
        headers = {it["name"]: f"{it['scheme'] or ''}${{{it['variable']}}}" for it in given}
        server = replace(server, headers=headers)
    else:
        env = {it: f"${{{it}}}" for it in entry.env if not it.startswith("MANTLET_")}
        roots = tuple(located(entry, it) for it in wrapped.roots)
        egress = wrapped.egress or None
        server = replace(server, cwd=located(entry, "."), roots=roots, egress=egress, env=env)
    settings = replace(loaded.settings, servers={name: profiles.apply(server)})
    return in_state_of(entry, Guarded(replace(loaded, settings=settings), name))


def in_state_of(entry: Entry, server: Guarded) -> Guarded:
    state = expanded(entry, entry.env.get("MANTLET_STATE", ""))
    if not state or server.config.settings.state:
        return server
    state = state if "://" in state else located(entry, state)
    return replace(server, config=replace(server.config, state=state))
