"""Whether a sandbox is known to work for an entry. In doubt it gets none, and still starts."""

import os
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from fnmatch import fnmatch
from functools import cache
from importlib.util import find_spec
from itertools import pairwise
from typing import TYPE_CHECKING

from mantlet.admin.clients.entries import ENV_KEYS, ClientEntry
from mantlet.admin.clients.masking import shown_argument
from mantlet.admin.clients.versions import REGISTRY_VARIABLE
from mantlet.config import profiles
from mantlet.config.profiles import Profile
from mantlet.config.settings import ServerSettings
from mantlet.known_clients import CLIENTS, WORKSPACE

if TYPE_CHECKING:
    from mantlet.sandbox.servers.launchers import Wanted

_VARIABLE = re.compile(r"\$[{\w]|%\w+%|\{(?:env|file):")
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_NAMES_A_PLACE = re.compile(
    r"(?i)(?:URL|URI|HOST|HOSTNAME|ENDPOINT|DOMAIN|DSN|PATH|FILE|DIR|FOLDER|HOME|CONFIG)S?$"
)
_PROXIES = ("HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy")
_INSTALL_SECONDS = 60
_LANDLOCK = ("--sandbox-tier", "landlock")


def choose(
    entry: ClientEntry, profile: str | None, roots: Sequence[str]
) -> tuple[tuple[str, ...], str | None]:
    """The options of `mantlet run` that sandbox the entry, or else why it gets no sandbox."""
    if profile is None:
        return (), "what it needs is not known. Try --sandbox with --root and --egress"
    known = profiles.named(profile, auto=True)
    if known.sandbox_would_lack:
        return (), f"it needs {known.sandbox_would_lack}"
    if sys.platform != "linux":
        return (), "that needs Linux"
    if any(entry.written.get(key) for row in CLIENTS for key in row.sandbox_keys):
        return (), "the client has one of its own for it"
    if (variables := _variables(entry, profile)) is None:
        return (), "only the client knows which variables it sets. Try --sandbox with --env"
    problem = (
        _of_roots(entry, roots)
        or _of_command(entry, known, roots)
        or _of_settings(entry, variables, known, roots)
    )
    if problem or not (tier := _tier()):
        return (), problem or "none starts on this host. `mantlet doctor` says why"
    if tier == _LANDLOCK and (problem := _of_landlock(entry, roots)):
        return (), problem
    return (*tier, *(word for name in variables for word in ("--env", name))), None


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
                return f"only the client knows where {shown_argument('', root)} is"
        elif not os.path.isdir(found):
            return f"{shown_argument('', root)} is not a folder"
        elif f"{home}/".startswith(os.path.join(os.path.realpath(found), "")):
            return "a root holds your whole home folder. Name the folders that it needs"
    return None


def _variables(entry: ClientEntry, profile: str) -> dict[str, str] | None:
    """Those that the server is meant to get, or `None` if they cannot all be named."""
    # Some clients hand on the shell's variables, so a key such as BRAVE_API_KEY may be only there.
    prefix = f"{profile.split('-')[0].upper()}_"
    names = sorted(name for name in os.environ if name.startswith(prefix))
    for listed in filter(None, map(entry.written.get, sorted(ENV_KEYS))):
        if not isinstance(listed, list):
            return None
        names += map(str, listed)
    found = {name: os.environ.get(name, "") for name in names} | entry.env
    return found if all(map(_NAME.fullmatch, found)) else None


def _of_settings(
    entry: ClientEntry, variables: Mapping[str, str], known: Profile, roots: Sequence[str]
) -> str | None:
    """A variable or an argument may name a file or a host that the sandbox would not have."""
    places = (known_place(entry, folder) for folder in (*roots, *known.writes))
    folders = [os.path.join(os.path.realpath(place), "") for place in places if place]

    def leads_out(name: str, value: str) -> bool:
        if address := re.search(r"\w://(?:[^/]*@)?([^/:?#\s]*)", value):
            return not any(fnmatch(address[1].lower(), host) for host in known.hosts)
        if value in (*roots, *known.hosts):
            return False
        if re.match(r"[/~]|\.\.?/", value) and (place := known_place(entry, value)):
            return not f"{os.path.realpath(place)}/".startswith(tuple(folders))
        return bool(value and _NAMES_A_PLACE.search(name))

    for name, value in variables.items():
        if name.upper().endswith("_PROXY"):
            return "a sandbox cannot connect through your proxy"
        is_harmless = name == "PATH" or REGISTRY_VARIABLE.fullmatch(name)
        if name == "NODE_OPTIONS" or (leads_out(name, value) and not is_harmless):
            return f"its variable {name} may name a file or a host that a sandbox would not have"
    if not known.roots_from_arguments:
        for before, word in pairwise(("", *profiles.launch_of(entry.server_command).arguments)):
            option, _, value = word.partition("=") if word[:1] == "-" else (before, "", word)
            if leads_out(option if option[:1] == "-" else "", value):
                return "an argument may name a file or a host that a sandbox would not have"
    return None


def _of_command(entry: ClientEntry, known: Profile, roots: Sequence[str]) -> str | None:
    from mantlet.sandbox.servers import projects
    from mantlet.sandbox.servers.launchers import wanted_by
    from mantlet.sandbox.servers.plan import ServerFolders
    from mantlet.sandbox.servers.program import CannotConfine

    command = entry.server_command
    start = command[: len(command) - len(profiles.launch_of(command).arguments)]
    is_unknown = any(_VARIABLE.search(word) or "\0" in word for word in start)
    if is_unknown or not shutil.which(command[0]):
        return "its program was not found here"
    folders = tuple(filter(None, (known_place(entry, root) for root in roots)))
    # If only the client knows the folder, the command must not depend on it.
    settings = ServerSettings(command=start, roots=folders, cwd=known_place(entry, ".") or "/")
    try:
        settings = projects.plain(settings)
        ground = ServerFolders(settings, ())
        if (wanted := wanted_by(settings.command)) is None:
            ground.plan(settings.command)
    except (CannotConfine, OSError) as error:
        return str(error).rstrip(".")
    if settings.command != start and os.path.exists(f"{ground.cwd}/.env"):
        return "it may read its project's .env, which a sandbox would not have"
    if wanted and (lacking := _lacking_installer(wanted)):
        return f"a sandbox would install it with {lacking}, which was not found here"
    installs = wanted is not None
    is_online = installs or known.egress_follows or known.hosts
    if is_online and (any(map(os.environ.get, _PROXIES)) or "--proxy-url" in " ".join(command)):
        return "a sandbox cannot connect through your proxy"
    return _of_waiting(entry) if installs else None


def _lacking_installer(wanted: "Wanted") -> str | None:
    if wanted.manager == "pip" and not find_spec("ensurepip"):
        return "Python's venv and pip"
    return "npm" if wanted.launcher in ("pnpm", "pnpx") and not shutil.which("npm") else None


def _of_landlock(entry: ClientEntry, roots: Sequence[str]) -> str | None:
    """It cannot close Mantlet's own files inside a root, and would refuse to start."""
    from mantlet import config
    from mantlet.config.hooks import user_config
    from mantlet.sandbox.servers.plan import ServerFolders
    from mantlet.sandbox.servers.program import CannotConfine

    protected = (*config.for_command(entry.server_command).protected, str(user_config()))
    folders = tuple(filter(None, (known_place(entry, root) for root in roots)))
    try:
        ServerFolders(ServerSettings(roots=folders, sandbox="landlock"), protected)
    except CannotConfine as error:
        return str(error).rstrip(".")
    return None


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
def _tier() -> tuple[str, ...]:
    """The options for the strongest tier that starts on this host, if any does."""
    from mantlet.sandbox.servers import confiners

    if confiners.obstacle("namespace") is None:
        return ("--sandbox",)
    return () if confiners.obstacle("landlock") else _LANDLOCK
