"""Which files a call touches, and the objections to that.

Unlike a server, an agent has no roots: whatever these rules leave alone is the client's to permit.
"""

import glob
import os
import re
from collections.abc import Container
from itertools import islice, pairwise

from mantlet.guards.command import searches
from mantlet.guards.command.places import (
    PACKAGE,
    Places,
    holds_data,
    is_folder,
    names_credential,
    resolved,
    shelters_credential,
)
from mantlet.guards.path import client_files
from mantlet.guards.path.resolve import ResolvedPath, contains
from mantlet.guards.shell.reader import UNKNOWN, Command, Effect, Reading
from mantlet.guards.totals import Writes
from mantlet.model import Finding, Held, Refused, Resource

MAX_MATCHES = 5000
"""Files that one pattern may stand for."""

_USES_UNSEEN = re.compile(
    r"(?:ssh|scp|sftp) -i|(?:kubectl|helm) --kubeconfig"
    r"|dotenv -[ef]|(?:dotenvx|env-cmd) -f"
    r"|(?:docker|docker-compose|podman|node|tsx|bun|deno|uv|uvicorn|flask) --env-file"
    r"|\S+ --(?:extend-)?(?:exclude|ignore)(?:-pattern)?"
)
"""A program and its option, with which a credential is left out, or is used and not shown."""
_USERS_CONFIG = re.compile(rf"{UNKNOWN}(?:/\.config)?/mantlet/mantlet\.toml\Z")
"""Below a folder that a variable names, as `$XDG_CONFIG_HOME` does."""
_ONLY_NAMES = ("git check-ignore ", "git ls-files ")
_PRINTS_NEARBY = ("mktemp", "git rev-parse --show-toplevel")
"""These print the name of a temporary folder, or of the project."""
_DISCARDS = frozenset({"checkout", "restore"})
"""With these, Git overwrites all that is below a folder."""
_RUNS_NOTHING = re.compile(
    r"git remote (?:add|set-url|remove|rm|rename) .*|git config (?:--(?:global|local|add) )*"
    r"(?:(?:user|init|pull|push|branch|color|advice|safe)\.\S+|core\.(?:autocrlf|filemode))"
    r" [^-][^:]*"  # a URL would be a remote
)
"""Changes to Git's settings that name no program."""

_CREDENTIAL = (
    "it would read credentials ({name}). Templates such as .env.example and public keys are "
    "available, and so is a search of the project; ask the user for anything else."
)
_OWN = "it would touch Mantlet's own state, config or code ({name}). Ask the user to do that."
_LATER = "it would change {name}, which says what is run later."
_DESTROYS = (
    "it would delete or overwrite {name}, which is not in the project or a temporary folder."
)


class Files:
    """Looks at one call, and gathers `resources` and `objections`."""

    def __init__(
        self, places: Places, projects: list[str], reading: Reading, *, is_command: bool
    ) -> None:
        self._places = places
        self._projects = projects
        self._is_command = is_command
        self.resources: list[Resource] = []
        self.objections: list[Refused] = []
        self._seeks_source = searches.seeks_source(reading)
        self._searched = list(map(resolved, searches.folders_of_finds(reading)))
        self._named = list(map(resolved, searches.printed_names(reading)))
        self._prints_nearby = any(run.line.startswith(_PRINTS_NEARBY) for run in reading.commands)
        for command in reading.commands:
            line = command.line
            spared = (".git/config", ".gitconfig") if _RUNS_NOTHING.fullmatch(line) else ()
            for effect in command.effects:
                if effect.action != "connect" and not (effect.target or "").endswith(spared):
                    self._check_effect(command, effect)
            names = set(map(os.path.basename, command.words))
            for path in () if line.startswith(_ONLY_NAMES) else command.mentions:
                self._check_mention(command, path, is_word=os.path.basename(path) in names)
        for pattern in searches.sought_credentials(reading):
            self._deny("path.credential", _CREDENTIAL, pattern)

    def _check_effect(self, command: Command, effect: Effect) -> None:
        if effect.target is None:
            self._check_untold(effect)
            return
        paths = _matches(effect.target) if effect.is_glob else [effect.target]
        if paths == [] and effect.action == "read":  # in some shells, `**/.env` matches more
            paths = [effect.target] if names_credential(os.path.basename(effect.target)) else []
        if paths is None:
            message = (
                f"a pattern in it stands for more than {MAX_MATCHES} files, too many to check."
            )
            self.objections.append(Held("agent.too_many_files", message))
        for path in paths or ():
            target = resolved(path)
            changes = effect.action in ("write", "delete")
            if target.path.startswith(("/dev/", "/proc/")) and not holds_data(target):
                continue  # such as /dev/null
            self.resources.append(Resource("file", target.path, "write" if changes else "read"))
            sweeps = effect.is_glob and effect.target.endswith("/*") and self._is_swept(target)
            if self._places.state.covers(target) and (changes or not sweeps):
                self._deny("path.protected", _OWN, target.path)
            elif changes:
                self._check_change(command, effect, target)
            elif effect.action == "read" and not _uses_unseen(command, path):
                recursive = effect.recursive and not self._seeks_source
                self._check_read(target, recursive=recursive, is_aimed=not sweeps)

    def _check_read(self, target: ResolvedPath, *, recursive: bool, is_aimed: bool) -> None:
        path, places = target.path, self._places
        if (is_aimed or is_folder(target)) and self._places.is_credential(target):
            self._deny("path.credential", _CREDENTIAL, path)
        elif recursive and is_folder(target) and not self._in_project(path):
            if contains(path, places.home) or shelters_credential(path):
                self._deny("path.credential", _CREDENTIAL, f"those below {path}")
            elif places.state.lies_below(path):
                self._deny("path.protected", _OWN, f"below {path}")

    def _check_change(self, command: Command, effect: Effect, target: ResolvedPath) -> None:
        path, places, deletes = target.path, self._places, effect.action == "delete"
        # Copying into the project leaves the rest of it in place.
        replaces = deletes or (effect.recursive and path not in self._projects)
        holds_ours = replaces and (places.code.lies_below(path) or places.state.lies_below(path))
        if places.code.covers(target) or (deletes and holds_ours):
            self._deny("path.protected", _OWN, path)
            return
        written = [Resource("file", name, "write") for name in (path, *target.aliases)]
        if settings := client_files.finding(written, moves=replaces) or client_files.hold(
            self._projects, False, "", written[:1], Writes()
        ):
            self.objections.append(Held(settings.rule, settings.message, settings.detail))
        elif any(self._places.runs_later(file.name, replaces=replaces) for file in written):
            self._ask("agent.runs_later", _LATER, path)
        elif holds_ours:
            self._ask("agent.destructive", "it may overwrite Mantlet's files below {name}.", path)
        elif target.info and places.is_credential(target):
            self._ask("agent.destructive", "it would change or delete credentials ({name}).", path)
        elif not self._is_disposable(path):
            # A tool that edits one file shows its change, and the client has its own rule for it.
            replaces |= command.program == "git" and not _DISCARDS.isdisjoint(command.words)
            overwrites = holds_data(target) or (replaces and target.info)
            if deletes or (overwrites and self._is_command):
                self._ask("agent.destructive", _DESTROYS, path)

    def _check_untold(self, effect: Effect) -> None:
        """Only a part of the path is known, as in `$DIR/.ssh/id_rsa`."""
        known, shown = effect.partial.replace(UNKNOWN, "_"), effect.partial.replace(UNKNOWN, "*")
        start = os.path.join(os.path.dirname(effect.partial.partition(UNKNOWN)[0]), "_")
        is_config = effect.action in ("write", "delete") and _USERS_CONFIG.search(effect.partial)
        if is_config or (os.path.isabs(start) and self._places.state.covers(resolved(start))):
            self._deny("path.protected", _OWN, shown)
        elif effect.action == "read":
            if names_credential(known):
                self._deny("path.credential", _CREDENTIAL, shown)
            for folder in self._searched:  # `find ~/.ssh | xargs cat`
                self._check_read(folder, recursive=not self._seeks_source, is_aimed=True)
            for file in self._named:  # `cat $(realpath .env)`
                self._check_read(file, recursive=False, is_aimed=True)
        elif effect.action != "list":
            in_home = self._places.home + effect.partial.rpartition(UNKNOWN)[2]
            if client_files.finding([Resource("file", known, "write")]) or any(
                self._places.runs_later(path) for path in (known, in_home)
            ):
                self._ask("agent.runs_later", _LATER, shown)
            elif effect.action == "delete" and not self._deletes_nearby(effect, start):
                message = "it would delete something, and it cannot be told what ({name})."
                self._ask("agent.destructive", message, shown or "*")

    def _deletes_nearby(self, effect: Effect, start: str) -> bool:
        """An untold name most likely comes from a search or a `mktemp` on the same line."""
        if os.path.isabs(start):
            return self._is_disposable(resolved(start).path)
        if ".." in effect.partial.split("/"):
            return False
        if self._searched:
            return all(self._is_disposable(f"{folder.path}/_") for folder in self._searched)
        return not effect.recursive or self._prints_nearby

    def _check_mention(self, command: Command, path: str, *, is_word: bool) -> None:
        """A program that cannot be read names this path. `process.env` only looks like one."""
        target = resolved(path)
        if self._places.state.covers(target):
            self._deny("path.protected", _OWN, target.path)
        elif target.info and self._places.is_credential(target) and not _uses_unseen(command, path):
            self._deny("path.credential", _CREDENTIAL, target.path)
        elif self._is_users_settings(target.path):  # as in `yq -i`
            message = "it may change {name}, which says what is run later."
            self._ask("agent.runs_later", message, target.path)
        elif (
            command.program != "git"
            and not (is_word or is_folder(target))
            and not any(word.endswith(os.path.basename(path)) for word in command.words)
        ):  # it stands in inline code, which may as well write it as read it
            written = [Resource("file", target.path, "write")]
            is_ours = contains(PACKAGE, target.path) and not self._in_project(target.path)
            if is_ours or client_files.finding(written) or self._places.runs_later(target.path):
                message = "its code names {name}, which says what is run later."
                self._ask("agent.runs_later", message, target.path)

    def _is_users_settings(self, path: str) -> bool:
        """A client's settings outside the project, which hardly any program has cause to name."""
        return (
            path.endswith((".json", ".toml"))
            and not self._in_project(path)
            and client_files.finding([Resource("file", path, "write")]) is not None
        )

    def _is_swept(self, match: ResolvedPath) -> bool:
        """`grep x *` in an ordinary folder of the project is a search, aimed at no file in it."""
        folder = resolved(os.path.dirname(match.path))
        is_guarded = self._places.state.covers(folder) or self._places.is_credential(folder)
        return self._in_project(match.path) and not is_guarded

    def _in_project(self, path: str) -> bool:
        return any(contains(project, path) for project in self._projects)

    def _is_disposable(self, path: str) -> bool:
        """In the project or a temporary folder. A home folder is neither, wherever it lies."""
        home = self._places.home
        return self._in_project(path) or (
            not (contains(home, path) or contains(path, home))
            and any(contains(folder, os.path.dirname(path)) for folder in self._places.temporary)
        )

    def _deny(self, rule: str, message: str, name: str) -> None:
        self.objections.append(Refused(rule, message.format(name=name)))

    def _ask(self, rule: str, message: str, name: str) -> None:
        self.objections.append(Held(rule, message.format(name=name)))


def hold_what_runs_later(
    places: Places, allowed: Container[str], tool: str, resources: list[Resource], writes: Writes
) -> Finding | None:
    """The same rule for a path that is kept inside roots."""
    for path in (*(file.name for file in resources), *writes.aliases):
        if path not in allowed and places.runs_later(path):
            return Finding("agent.runs_later", _LATER.format(name=path), ascii(path))
    return None


def _matches(pattern: str) -> list[str] | None:
    """`None` if there are too many. The folders on the way count too, so that a search ends."""
    paths = ["/"]
    for step in re.findall(r"[^/]+/?", pattern):
        found = (match for path in paths for match in glob.iglob(glob.escape(path) + step))
        paths = list(islice(found, MAX_MATCHES + 1))
        if len(paths) > MAX_MATCHES:
            return None
    return paths


def _uses_unseen(command: Command, path: str) -> bool:
    name = os.path.basename(path)
    before = [
        f"{command.program} {option}"
        for option, value in pairwise(["", *searches.options(command)])
        if name in value
    ]
    return bool(before) and all(map(_USES_UNSEEN.fullmatch, before))
