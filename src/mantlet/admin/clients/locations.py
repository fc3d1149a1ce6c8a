"""Finds the clients' configs on this machine, and tells from a path whose config it is."""

import glob
import os
import re
import sys
from collections.abc import Iterator, Sequence

from mantlet.known_clients import CLIENTS, SETTINGS, SETTINGS_FOLDERS, KnownClient

_IN_PROJECT = {file: client for client in CLIENTS for file in client.project_files}


def find() -> dict[str, KnownClient]:
    """The configs that exist for this user and in the current folder, each with its client."""
    of_user = [(file, client) for client in CLIENTS for file in _of_user(client)]
    found: dict[str, tuple[str, KnownClient]] = {}
    for file, client in (*of_user, *_IN_PROJECT.items()):
        if os.path.exists(path := os.path.abspath(file)):
            found.setdefault(os.path.realpath(path), (path, client))
    return dict(found.values())


def find_hook_files(among: Sequence[str] = ()) -> dict[str, KnownClient]:
    """The file for the hooks of each client whose folder this user has. It may not exist yet.

    If files are named in `among`, the others are left out.
    """
    named = {os.path.realpath(os.path.expanduser(file)) for file in among}
    files = (
        (os.path.abspath(os.path.join(*_moved(client, client.hooks.file))), client)
        for client in CLIENTS
        if client.hooks
    )
    return {
        file: client
        for file, client in files
        if os.path.isdir(os.path.dirname(file)) and (not named or os.path.realpath(file) in named)
    }


def client_of(file: str) -> KnownClient | None:
    path = file.replace("\\", "/")
    for client in CLIENTS:
        endings = (*client.project_files, *client.user_files, *client.endings)
        if any(path.endswith("/" + ending.removeprefix(f"{SETTINGS}/")) for ending in endings):
            return client
    return None


def project_of(file: str) -> str | None:
    """The folder that `file` is the project config of, if it is one."""
    for name in sorted(_IN_PROJECT, key=len, reverse=True):
        if match := re.fullmatch(rf"(.+)/{re.escape(name)}", file.replace("\\", "/")):
            folder = os.path.normpath(match[1])
            is_users = file in map(os.path.abspath, _of_user(_IN_PROJECT[name]))
            return None if is_users or folder == os.path.expanduser("~") else folder
    return None


def _of_user(client: KnownClient) -> Iterator[str]:
    for start, file in (_moved(client, file) for file in client.user_files):
        yield from sorted(glob.glob(os.path.join(glob.escape(start), file)))


def _moved(client: KnownClient, file: str) -> tuple[str, str]:
    """A file in the home folder: the folder that it is really under, and its path from there."""
    variable, folder = client.moved_by
    if file.startswith(SETTINGS):
        folder, variable = SETTINGS_FOLDERS.get(sys.platform, SETTINGS_FOLDERS["linux"])
        file = file.replace(SETTINGS, folder)
    if moved := os.environ.get(variable):
        file = file.removeprefix(f"{folder}/")
    return os.path.expanduser(moved or "~"), file
