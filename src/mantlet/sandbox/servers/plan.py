"""What a sandboxed server is started with: its command, its variables and its view of the files."""

import os
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from mantlet.config import profiles
from mantlet.config.settings import ServerSettings
from mantlet.sandbox.contract import SCRATCH, SHARED_MEMORY, Unavailable
from mantlet.sandbox.landlock.access import check_apart
from mantlet.sandbox.servers.grants import Grants, follow, is_under, own_code
from mantlet.sandbox.servers.program import CannotConfine, Programs, base_environment
from mantlet.sandbox.view import View
from mantlet.system.cache import cache_folder

# A server -> a program to keep off its PATH. If the fetch server finds Node, it runs `npm install`
# in its own folder for the first HTML page, and fails if it cannot. Otherwise it uses Python.
_BETTER_WITHOUT = {"mcp-server-fetch": "node", "mcp_server_fetch": "node"}


class ServerPlan(Struct, frozen=True):
    """All that a sandbox is told about one server."""

    command: Sequence[str]
    env: dict[str, str]
    view: View


class ServerFolders:
    """A server's folders by their real paths, checked against each other."""

    def __init__(self, settings: ServerSettings, protected: Sequence[str]) -> None:
        self._settings = settings
        protected = (*protected, str(cache_folder()))
        self.cwd = os.path.realpath(settings.cwd or ".")
        profile = profiles.of(settings) if settings.infer else None
        own = {folder: self._place_of(folder) for folder in (profile.writes if profile else ())}
        self.in_home = {folder[2:]: place for folder, place in own.items() if folder[:2] == "~/"}
        """The server looks for these of its own folders in its private home."""
        self._writable = writable = (*settings.roots, *own.values())
        self.roots = tuple(dict.fromkeys(map(os.path.realpath, writable)))
        self.protected = tuple(map(os.path.realpath, protected))
        for granted in map(os.path.realpath, (*writable, *settings.inputs)):
            if granted == "/" or is_under(granted, self.protected):
                raise CannotConfine(
                    f"it cannot be given {granted}. Name the folders that it needs."
                )
        for path in (*writable, *settings.inputs, *protected):
            if any(is_under(link, self.roots) for link in follow(path)[1]):
                raise CannotConfine(
                    f"the way to {path} is a link inside its roots, which it could replace. "
                    "Use the real path."
                )
        self._check_apart((*self.protected, *own_code()))
        for place in own.values():
            os.makedirs(place, 0o700, exist_ok=True)
        for path in self.protected:
            # What does not exist cannot be covered, and the server could be the one to create it.
            if is_under(path, self.roots) and not os.path.exists(path):
                os.makedirs(path, 0o700)

    def plan(self, command: Sequence[str], install: Path | None = None) -> ServerPlan:
        settings = self._settings
        installed = [str(install)] if install else []
        grants = Grants([*self.roots, *installed])
        for path in self._writable:
            grants.grant(path)
        for path in settings.inputs:
            grants.grant(path, read_only=True)
        programs = Programs(grants, settings.env, self.cwd)
        # The server would look for `~` in its private home.
        command = programs.show(
            [os.path.expanduser(word) if word[:2] == "~/" else word for word in command]
        )
        env = base_environment(grants, settings.env)
        view = grants.view(
            writable=self.roots, ours=installed, protected=self.protected, cwd=self.cwd
        )
        self._check_apart(view.paths)
        if SCRATCH in (*self.roots, *view.paths):
            env |= dict.fromkeys(("HOME", "TMPDIR"), SHARED_MEMORY)
        env |= settings.env | programs.variables
        if unwanted := _BETTER_WITHOUT.get(profiles.launch_of(command).label):
            kept = (
                folder
                for folder in env["PATH"].split(":")
                if not os.path.exists(f"{folder}/{unwanted}")
            )
            env["PATH"] = ":".join(kept) or "/nowhere"
        return ServerPlan(command, env, view)

    def _place_of(self, folder: str) -> str:
        """Where a folder of the profile's `writes` is. A project must not choose that by a link."""
        if os.path.isabs(expanded := os.path.expanduser(folder)):
            return expanded
        place = os.path.join(self.cwd, folder)
        if not is_under(os.path.realpath(place), [self.cwd]):
            raise CannotConfine(
                f"its folder {place} is a link out of the project. Remove the link."
            )
        return place

    def _check_apart(self, closed: Sequence[str]) -> None:
        if self._settings.sandbox == "landlock":
            try:
                check_apart(self.roots, closed)
            except Unavailable as error:
                raise CannotConfine(str(error)) from None
