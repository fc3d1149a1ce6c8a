"""Examines one server in a client's config. Nothing that it names is started or opened."""

import os
import shlex
import shutil
from collections.abc import Iterator

from msgspec.structs import replace

from mantlet.admin.clients import ClientEntry, Wrapped, coverage, protection
from mantlet.admin.clients.entries import expanded, located
from mantlet.admin.clients.protection import Unprotected, choose
from mantlet.admin.clients.secrets import places
from mantlet.admin.doctor.findings import RUN, Diagnosis
from mantlet.admin.doctor.guarded import GuardedServer
from mantlet.admin.doctor.versions import check_versions
from mantlet.config.errors import dotted
from mantlet.known_clients import OTHER, KnownClient

_BYPASS = "It bypasses Mantlet: its calls are neither checked nor audited."


def check_entry(entry: ClientEntry, may_start: bool) -> Iterator[Diagnosis]:
    if entry.problem:
        yield Diagnosis(
            "fix", "config.invalid", f"It cannot be read: {entry.problem}.", "Correct it."
        )
    elif entry.wrapped is None:
        yield _bypass(entry, may_start)
    elif not can_start(entry, entry.wrapped):
        message = "The Mantlet that it starts is not there, so the server cannot start."
        yield Diagnosis("fix", "server.no_mantlet", message, RUN, (_init(entry),))
    elif protection.is_outdated(entry):
        message = "Its entry does not follow your config, and only a few servers get guards so."
        yield Diagnosis("note", "server.outdated", message, RUN, (_init(entry),))
    yield from check_versions(entry.server_command)
    yield from check_secrets(entry.written, entry.client)


def _bypass(entry: ClientEntry, may_start: bool) -> Diagnosis:
    found = Diagnosis("fix", "server.bypass", _BYPASS, RUN, (_init(entry),))
    if entry.disabled:
        return replace(found, level="note", message="It is off, and would bypass Mantlet if on.")
    try:
        if may_start:  # it tries a sandbox
            choose(entry)
    except Unprotected as obstacle:
        return replace(
            found, fix=f"`mantlet init` leaves it as it is, because {obstacle}", lines=()
        )
    return found


def _init(entry: ClientEntry) -> str:
    return shlex.join(("mantlet", "init", "--client-config", entry.file))


def can_start(entry: ClientEntry, wrapped: Wrapped) -> bool:
    program = expanded(entry, wrapped.executable)
    if "$" in program:  # only the client can tell
        return True
    program = located(entry, program) if os.path.dirname(program) else program
    return (
        shutil.which(program, path=expanded(entry, entry.env.get("PATH", "")) or None) is not None
    )


def guarded_by(entry: ClientEntry, wrapped: Wrapped) -> GuardedServer:
    """The server of a `mantlet run` that has no -c. Its roots need not exist from here."""
    loaded = coverage.config_of(entry, wrapped)
    return in_state_of(entry, GuardedServer(loaded, next(iter(loaded.settings.servers))))


def in_state_of(entry: ClientEntry, server: GuardedServer) -> GuardedServer:
    state = expanded(entry, entry.env.get("MANTLET_STATE", ""))
    if not state or server.config.settings.state:
        return server
    state = state if "://" in state else located(entry, state)
    return replace(server, config=replace(server.config, state=state))


def check_secrets(written: object, client: KnownClient = OTHER) -> Iterator[Diagnosis]:
    """`written` is a table as it stands in the file. Mantlet's own config has no `client`."""
    for key in places(written):
        yield Diagnosis(
            "fix",
            "secret.plaintext",
            f"{dotted(key)} holds a secret in plain text.",
            f"{_remedy(client)} If the file was ever shared or committed, replace the secret.",
        )


def _remedy(client: KnownClient) -> str:
    if client.variable:
        return f"Set it as a variable, and write {client.variable} in its place."
    if keys := client.variable_keys:
        return (
            f'Set it as a variable, and name that in {keys.passed} = ["NAME"] or, for a URL, in '
            f'{keys.bearer} = "NAME".'
        )
    return (
        "This client expands no variables, so start the server from a script that reads the "
        "secret from your keychain."
    )
