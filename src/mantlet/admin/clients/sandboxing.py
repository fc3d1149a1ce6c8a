"""Whether a sandbox is known to work for an entry. In doubt it gets none, and still starts."""

import asyncio
import os
import re
import shutil
import sys
from collections.abc import Sequence
from functools import cache

from mantlet.admin.clients.entries import ENV_KEYS, ClientEntry
from mantlet.config import profiles
from mantlet.config.settings import ServerSettings
from mantlet.known_clients import CLIENTS, WORKSPACE

_VARIABLE = re.compile(r"\$[{\w]|%\w+%")
_PROXIES = ("HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy")
_INSTALL_SECONDS = 60


def obstacle(entry: ClientEntry, profile: str | None, roots: Sequence[str]) -> str | None:
    """Why the entry gets no sandbox, if it gets none."""
    if profile is None:
        return "what it needs is not known. Try --sandbox with --root and --egress"
    if needs := profiles.named(profile).sandbox_would_lack:
        return f"it needs {needs}"
    if sys.platform != "linux":
        return "that needs Linux"
    if any(entry.written.get(key) for key in ("env", *ENV_KEYS)):
        return "--sandbox would not pass on its variables. A config file can"
    if any(entry.written.get(key) for row in CLIENTS for key in row.sandbox_keys):
        return "the client has one of its own for it"
    return _of_roots(entry, roots) or _of_command(entry, profile, roots) or _of_host()


def known_place(entry: ClientEntry, path: str) -> str | None:
    """Where `path` leads, or `None` if only the client can tell."""
    cwd, path = (
        text.replace(WORKSPACE, entry.project or WORKSPACE) for text in (entry.cwd or "", path)
    )
    found = os.path.join(entry.project or "", os.path.expanduser(cwd), os.path.expanduser(path))
    return found if os.path.isabs(found) and not _VARIABLE.search(found) else None


def _of_roots(entry: ClientEntry, roots: Sequence[str]) -> str | None:
    home = os.path.realpath(os.path.expanduser("~"))
    for root in roots:
        if (found := known_place(entry, root)) is None:
            if not root.startswith(WORKSPACE):
                return f"only the client knows where {root} is"
        elif not os.path.isdir(found):
            return f"{root} is not a folder"
        elif f"{home}/".startswith(os.path.join(os.path.realpath(found), "")):
            return "a root holds your whole home folder. Name the folders that it needs"
    return None


def _of_command(entry: ClientEntry, profile: str, roots: Sequence[str]) -> str | None:
    from mantlet.sandbox.servers.launchers import wanted_by
    from mantlet.sandbox.servers.plan import ServerFolders
    from mantlet.sandbox.servers.program import CannotConfine

    command = entry.server_command
    start = command[: len(command) - len(profiles.launch_of(command).arguments)]
    is_unknown = any(_VARIABLE.search(word) or "\0" in word for word in start)
    if is_unknown or not shutil.which(command[0]):
        return "its program was not found here"
    folders = tuple(filter(None, (known_place(entry, root) for root in roots)))
    try:
        ground = ServerFolders(ServerSettings(roots=folders, cwd=known_place(entry, ".")), ())
        if not (installs := wanted_by(command) is not None):
            ground.plan(start, None)
    except (CannotConfine, OSError) as error:
        return str(error).rstrip(".")
    is_online = installs or profiles.named(profile).egress_follows
    if is_online and (any(map(os.environ.get, _PROXIES)) or "--proxy-url" in " ".join(command)):
        return "a sandbox cannot connect through your proxy"
    return _of_waiting(entry) if installs else None


def _of_waiting(entry: ClientEntry) -> str | None:
    client = entry.client
    given = ((entry.written.get(key), unit) for key, unit in client.start_keys.items())
    seconds = (count / unit for count, unit in given if isinstance(count, int | float))
    if next(seconds, client.start_seconds) >= _INSTALL_SECONDS:
        return None
    problem = f"its install can take longer than {client.short_name} waits"
    for key, unit in client.start_keys.items():
        return f"{problem}. Set {key} = {_INSTALL_SECONDS * unit} and add --sandbox"
    return problem


@cache
def _of_host() -> str | None:
    from mantlet.sandbox.contract import Unavailable
    from mantlet.sandbox.namespace.bubblewrap import Bubblewrap

    try:
        asyncio.run(Bubblewrap.find())
    except Unavailable:
        return "none starts on this host. `mantlet doctor` says why"
    return None
