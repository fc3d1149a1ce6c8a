"""Finds the user's tools and their settings, outside the project."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from mantlet.guards.path.rules import folded, names_credential
from mantlet.sandbox.command import rules
from mantlet.sandbox.servers.grants import Grants, is_under, text_of

_ENVIRONMENTS = (".venv", "venv", "env")


class Toolchain:
    """Adds to `grants` what the tables, the variables and the PATH lead to."""

    def __init__(self, grants: Grants, env: Mapping[str, str], roots: Sequence[str]) -> None:
        self._grants, self._env, self._roots = grants, env, roots
        self._seen: set[str] = set()

    def show(self, program: str) -> None:
        """`program` is the command's first word."""
        for path in filter(os.path.exists, rules.SYSTEM):
            self._grants.grant(path)
        for name in rules.TOOLS_IN_HOME:
            self._show(os.path.expanduser(f"~/{name}"))
        for name in rules.TOOL_VARIABLES:
            self._show(self._env.get(name, ""))
        for folder in self._env.get("PATH", "").split(os.pathsep):
            self._show_programs(folder)
        if found := shutil.which(program, path=self._env.get("PATH")):
            self._show_program(os.path.abspath(found))
        for root in self._roots:
            for name in _ENVIRONMENTS:
                self._show_program(f"{root}/{name}/bin/python")

    def _show(self, path: str) -> bool:
        if not (os.path.isabs(path) and os.path.exists(path)):
            return False
        real = os.path.realpath(path)
        if real in rules.SHARED_FOLDERS or names_credential(folded(real), is_folder=True):
            return False
        return self._grants.show(path)

    def _show_program(self, path: str) -> None:
        if self._show(path):
            for folder in map(os.path.dirname, (path, os.path.realpath(path))):
                if os.path.basename(folder) == "bin":
                    self._show_programs(folder)

    def _show_programs(self, folder: str) -> None:
        """A folder of programs, with the installation that it belongs to."""
        if folder in self._seen or not self._show(folder):
            return
        self._seen.add(folder)
        prefix, name = os.path.split(os.path.realpath(folder))
        if is_under(prefix, ("/usr", *self._roots)):
            return
        if name in (".bin", "shims") or any(
            os.path.exists(f"{prefix}/{mark}") for mark in rules.INSTALLATION_MARKS
        ):
            self._show(prefix)
            self._show_program(f"{prefix}/bin/python")
        elif name == "bin":
            for part in rules.INSTALLATION_PARTS:
                self._show(f"{prefix}/{part}")


def settings_files(env: Mapping[str, str], roots: Sequence[str]) -> Iterator[str]:
    """The user's files of `TOOL_SETTINGS`, and those that git's settings include."""
    for file in _expanded(rules.TOOL_SETTINGS, env):
        if os.path.isfile(file) and not is_under(os.path.realpath(file), roots):
            yield file
            included = git_setting(file, "path")
            yield from (path for path in included if not is_under(os.path.realpath(path), roots))


def ignored_by_user(env: Mapping[str, str], roots: Sequence[str]) -> str:
    """The patterns that the user has git ignore in every repository."""
    files = list(_expanded(["$XDG_CONFIG_HOME/git/ignore"], env))
    for file in _expanded(rules.GIT_SETTINGS, env):
        if not is_under(os.path.realpath(file), roots):
            files += git_setting(file, "excludesfile")
    is_trusted = bool(files) and not is_under(os.path.realpath(files[-1]), roots)
    return text_of(files[-1]) if is_trusted else ""


def git_setting(file: str, key: str, start: str | None = None) -> list[str]:
    """The paths that `key` has in a config of git's. A relative one begins at `start`."""
    values = re.findall(rf'(?im)^\s*{key}\s*=\s*"?([^"#;\n\0]*[^"#;\s\0])', text_of(file))
    start = start or os.path.dirname(file)
    return [os.path.normpath(Path(start, os.path.expanduser(value))) for value in values]


def _expanded(files: Sequence[str], env: Mapping[str, str]) -> Iterator[str]:
    known = {"XDG_CONFIG_HOME": "~/.config", **{name: env[name] for name in env if env[name]}}
    for file in files:
        path = os.path.expanduser(re.sub(r"\$(\w+)", lambda name: known.get(name[1], ""), file))
        if os.path.isabs(path):
            yield os.path.normpath(path)
