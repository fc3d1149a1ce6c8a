"""Finds what a command must not read, or must not change, in the folders that it is given."""

import os
from collections.abc import Sequence
from fnmatch import fnmatch

from mantlet.guards.path import rules as path_rules
from mantlet.sandbox.command import rules
from mantlet.sandbox.command.environment import without_secrets
from mantlet.sandbox.command.toolchain import git_setting
from mantlet.sandbox.servers.grants import is_under, text_of

_FIRST_STEPS = {file.partition("/")[0] for file in rules.CLIENT_SETTINGS}
_PATTERNS = [step for step in _FIRST_STEPS if "*" in step]
_ENDINGS = tuple(pattern.rpartition("*")[2] for pattern in _PATTERNS)
_BULK_OF_GIT = frozenset({"objects", "refs", "logs", "lfs", "hooks", "rr-cache"})


class Survey:
    """What has been found so far, by path. A link is listed as it is, not followed."""

    def __init__(self, readable: Sequence[str]) -> None:
        self._readable = list(map(os.path.expanduser, readable))
        self.closed: list[str] = []
        """Credentials, sockets and pipes."""
        self.read_only: list[str] = []
        """What runs later."""
        self.copies: dict[str, str] = {}
        """Settings files that tools need, each with the text to show in its place."""
        self.repositories: list[str] = []
        """git's own folders."""

    def search(self, top: str, *, is_deep: bool = True) -> None:
        """Look through a folder. Unless it `is_deep`, only at what lies directly in it."""
        waiting = [(top, path_rules.fold(os.path.basename(top)))]
        while waiting:
            folder, parent = waiting.pop()
            try:
                with os.scandir(folder) as listing:
                    entries = {entry.name: entry for entry in listing}
                os.stat(f"{folder}/.")  # to list a folder needs less than to enter it
            except PermissionError:  # its owner could open it up, and read what we have not seen
                self.closed.append(folder)
                continue
            except (FileNotFoundError, NotADirectoryError):
                continue
            passed_over = rules.NOT_SEARCHED
            is_git = "HEAD" in entries and ("objects" in entries or "commondir" in entries)
            if parent == ".git" or (is_git and "/.git/" in folder):
                self._note_repository(folder)
                passed_over = _BULK_OF_GIT
            for name, entry in entries.items():
                plain = path_rules.fold(name)
                if self._is_closed(entry, (parent, plain)) and not any(
                    fnmatch(entry.path, own) or is_under(entry.path, [own])
                    for own in self._readable
                ):
                    self.closed.append(entry.path)
                elif is_deep:
                    self._note_settings(folder, entry)
                    if name not in passed_over and entry.is_dir(follow_symlinks=False):
                        waiting.append((entry.path, plain))

    def _is_closed(self, entry: os.DirEntry[str], names: tuple[str, str]) -> bool:
        if entry.is_dir():
            return path_rules.names_credential(names, is_folder=True)
        if not entry.is_file():
            return not entry.is_symlink()
        if entry.name in (".npmrc", "npmrc", ".condarc"):
            text = text_of(entry.path)
            if without_secrets(text, only_settings=entry.name != ".condarc") != text:
                return True
            self.read_only.append(entry.path)  # it holds no login, and its tool needs it
            return False
        if path_rules.names_credential(names, is_folder=False):
            return True
        if path_rules.may_hold_key(names[1]):
            try:
                with open(entry.path, "rb", opener=_without_waiting) as file:
                    return path_rules.is_private_key(file.read(path_rules.KEY_SEARCH_BYTES))
            except OSError:
                return True
        return False

    def _note_settings(self, folder: str, entry: os.DirEntry[str]) -> None:
        if entry.name in _FIRST_STEPS or entry.name.endswith(_ENDINGS):
            self.read_only += client_settings(folder, entry.name)
        elif entry.name == ".git" and not entry.is_dir(follow_symlinks=False):
            self.read_only.append(entry.path)  # it says where the repository is

    def _note_repository(self, folder: str) -> None:
        self.repositories.append(folder)
        self.read_only += (f"{folder}/{name}" for name in rules.GIT_SETTINGS_FILES)
        config, tree = f"{folder}/config", os.path.dirname(folder)
        self.read_only += git_setting(config, "path")
        for hooks in git_setting(config, "hookspath", tree):
            # Husky's hooks, in `.husky/_`, run the scripts in the folder above.
            self.read_only.append(hooks.removesuffix("/_"))
        if (shown := without_secrets(text := text_of(config))) != text:
            self.copies[config] = shown


def client_settings(folder: str, name: str) -> list[str]:
    """The paths of the clients' settings that begin with the entry `name` of `folder`."""
    if any(fnmatch(name, pattern) for pattern in _PATTERNS):
        return [f"{folder}/{name}"]
    return [f"{folder}/{file}" for file in rules.CLIENT_SETTINGS if file.partition("/")[0] == name]


def _without_waiting(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NONBLOCK)
