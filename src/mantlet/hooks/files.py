"""Which files a call touches, and the objections to that. The rules are the tables at the top.

Unlike a server, an agent has no roots: whatever these rules leave alone is the client's to permit.
"""

import glob
import os
import re
import stat
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import islice, pairwise

import mantlet
from mantlet.config import Config
from mantlet.guards.path import client_files, rules
from mantlet.guards.path.protected import Protected
from mantlet.guards.path.resolve import ResolvedPath, Unresolvable, contains, resolve
from mantlet.guards.shell.reader import UNKNOWN, Command, Effect, Reading
from mantlet.guards.totals import Writes
from mantlet.hooks.event import Event
from mantlet.hooks.tools import tool_named
from mantlet.model import Held, Refused, Resource

MAX_MATCHES = 5000
"""Files that one pattern may stand for."""

_PACKAGE = os.path.realpath(mantlet.__path__[0])
_RUNS_LATER_IN_HOME = """
    .profile .bashrc .bash_profile .bash_login .bash_logout .bash_aliases .bashrc.d .zshrc .zshenv
    .zprofile .zlogin .zlogout .oh-my-zsh/custom .kshrc .cshrc .tcshrc .config/fish .xprofile
    .xinitrc .pam_environment .config/environment.d .config/autostart .config/systemd
    .local/share/systemd Library/LaunchAgents .gitconfig .config/git .vimrc .config/nvim .tmux.conf
    .local/bin .ssh
"""
_RUNS_LATER = re.compile(
    r"/\.git/(?:.+/)?(?:hooks/|config/$|config\.worktree/$)|/\.husky/|/\.envrc/$"
    r"|/\.vscode/tasks\.json/$|/site-packages/(?:[^/]+\.pth|(?:site|user)customize\.py)/$"
    r"|^(?:/private)?/etc/(?:profile|bash|zsh|environment|cron|systemd|init\.d|rc\.|ld\.so|sudoers)"
    r"|^/var/spool/cron/|^/library/launch(?:agents|daemons)/"
)
"""Matched against a whole path in lower case, with a slash at its end."""

_MORE_CREDENTIALS = re.compile(
    r"/\.codex/auth\.json$|/\.gemini/(?:oauth_creds|mcp-oauth-tokens)\.json$|^/proc/.+/environ$"
)
"""Beyond those that the path guard knows: the agents' own, and other processes' variables."""
_USES_UNSEEN = re.compile(r"(?:ssh|scp|sftp) -i|\S+ --env-file|\S+ --kubeconfig")
"""A program and its option, with which a credential is put to its proper use and not shown."""
_ONLY_NAMES = ("git check-ignore ", "git ls-files ")
_RUNS_NOTHING = re.compile(
    r"git remote (?:add|set-url|remove|rm|rename) .*|git config (?:--(?:global|local|add) )*"
    r"(?:(?:user|init|pull|push|branch|color|advice|safe)\.\S+|core\.(?:autocrlf|filemode)) [^-].*"
)
"""Changes to Git's settings that name no program."""
_FILTERS = ("--include", "--glob", "--iglob", "-g", "-name", "-iname", "-path", "-ipath")
"""Options that aim a search at certain names."""
_SOURCE = re.compile(r"[^/]*\.(?:pyi?|[jt]sx?|go|rs|java|kt|rb|php|[ch](?:pp)?|cs|md|rst|html|css)")
"""A search that is limited to such files is aimed at no credentials, wherever it starts."""
_FINDERS = frozenset({"find", "fd"})
_SOUGHT = (".env", ".netrc", "id_rsa", "id_ed25519")

_CREDENTIAL = (
    "it would read credentials ({name}). Templates such as .env.example and public keys are "
    "available, and so is a search of the project; ask the user for anything else."
)
_OWN = "it would touch Mantlet's own state, config or code ({name}). Ask the user to do that."
_LATER = "it would change {name}, which says what is run later."
_DESTROYS = (
    "it would delete or overwrite {name}, which is not in the project or a temporary folder."
)


class Places:
    """The places that are the same for every call."""

    def __init__(self, config: Config) -> None:
        self.home = os.path.realpath(os.path.expanduser("~"))
        self.state = Protected(config.protected)
        scripts = sysconfig.get_path("scripts")
        code = [_PACKAGE, sysconfig.get_path("purelib"), sys.executable]
        self.code = Protected([*code, f"{scripts}/mantlet", f"{sys.prefix}/pyvenv.cfg"])
        temporary = (tempfile.gettempdir(), "/tmp", "/var/tmp", "/dev/shm")  # noqa: S108
        self.temporary = set(map(os.path.realpath, temporary))
        self.readable = [os.path.expanduser(path) for path in config.settings.hooks.readable]

    def projects(self, event: Event) -> list[str]:
        """The repository that the agent works in, or else its folder. Never all of the home."""
        folder = cwd = os.path.realpath(event.cwd)
        while not contains(folder, self.home) and not os.path.lexists(f"{folder}/.git"):
            folder = os.path.dirname(folder)
        roots = map(
            os.path.realpath, event.roots or [cwd if contains(folder, self.home) else folder]
        )
        return [root for root in roots if not contains(root, self.home)]


class Files:
    """Looks at one call, and gathers `resources` and `objections`."""

    def __init__(self, places: Places, event: Event, reading: Reading) -> None:
        self._places = places
        self._projects = places.projects(event)
        self._is_command = tool_named(event.tool).takes in ("command", "keystrokes")
        self.resources: list[Resource] = []
        self.objections: list[Refused] = []
        self._reading = reading
        for command in reading.commands:
            line = " ".join((command.program, *command.words))
            for effect in command.effects:
                is_git_setting = (effect.target or "").endswith((".git/config", ".gitconfig"))
                if effect.action != "connect" and not (
                    is_git_setting and _RUNS_NOTHING.fullmatch(line)
                ):
                    self._check_effect(command, effect)
            for path in () if line.startswith(_ONLY_NAMES) else command.mentions:
                self._check_mention(command, path)
        self._check_filters()

    def _check_effect(self, command: Command, effect: Effect) -> None:
        if effect.target is None:
            self._check_untold(effect)
            return
        paths = [effect.target]
        if effect.is_glob:
            paths = list(islice(glob.iglob(effect.target), MAX_MATCHES + 1))
        if len(paths) > MAX_MATCHES:
            message = (
                f"a pattern in it stands for more than {MAX_MATCHES} files, too many to check."
            )
            self.objections.append(Held("agent.too_many_files", message))
        for path in paths[:MAX_MATCHES]:
            target = _resolved(path)
            changes = effect.action in ("write", "delete")
            if target.path.startswith(("/dev/", "/proc/")) and not _holds_data(target):
                continue  # such as /dev/null
            self.resources.append(Resource("file", target.path, "write" if changes else "read"))
            # `grep x *` is a search of the project, and is aimed at no file in it.
            sweeps = (
                effect.is_glob and effect.target.endswith("/*") and self._in_project(target.path)
            )
            if self._places.state.covers(target) and (changes or not sweeps):
                self._deny("path.protected", _OWN, target.path)
            elif changes:
                self._check_change(effect, target)
            elif effect.action == "read" and not _uses_unseen(command, path):
                recursive = effect.recursive and not self._seeks_source()
                self._check_read(target, recursive=recursive, is_aimed=not sweeps)

    def _check_read(self, target: ResolvedPath, *, recursive: bool, is_aimed: bool) -> None:
        path, places = target.path, self._places
        if (is_aimed or _is_folder(target)) and self._is_credential(target):
            self._deny("path.credential", _CREDENTIAL, path)
        elif recursive and _is_folder(target) and not self._in_project(path):
            if contains(path, places.home) or _shelters_credential(path):
                self._deny("path.credential", _CREDENTIAL, f"those below {path}")
            elif places.state.lies_below(path):
                self._deny("path.protected", _OWN, f"below {path}")

    def _check_change(self, effect: Effect, target: ResolvedPath) -> None:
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
        elif any(self._runs_later(file.name, replaces) for file in written):
            self._ask("agent.runs_later", _LATER, path)
        elif holds_ours:
            self._ask("agent.destructive", "it may overwrite Mantlet's files below {name}.", path)
        elif target.info and self._is_credential(target):
            self._ask("agent.destructive", "it would change or delete credentials ({name}).", path)
        elif not self._is_disposable(path):
            # A tool that edits one file shows its change, and the client has its own rule for it.
            overwrites = _holds_data(target) or (replaces and target.info)
            if deletes or (overwrites and self._is_command):
                self._ask("agent.destructive", _DESTROYS, path)

    def _check_untold(self, effect: Effect) -> None:
        """Only a part of the path is known, as in `$DIR/.ssh/id_rsa`."""
        known, shown = effect.partial.replace(UNKNOWN, "_"), effect.partial.replace(UNKNOWN, "*")
        start = os.path.join(os.path.dirname(effect.partial.partition(UNKNOWN)[0]), "_")
        if os.path.isabs(start) and self._places.state.covers(_resolved(start)):
            self._deny("path.protected", _OWN, shown)
        elif effect.action == "read":
            if rules.names_credential(rules.folded(known), is_folder=False):
                self._deny("path.credential", _CREDENTIAL, shown)
            for folder in self._searched():  # `find ~/.ssh | xargs cat`
                self._check_read(folder, recursive=not self._seeks_source(), is_aimed=True)
        elif effect.action != "list":
            in_home = self._places.home + effect.partial.rpartition(UNKNOWN)[2]
            if client_files.finding([Resource("file", known, "write")]) or any(
                self._runs_later(path, False) for path in (known, in_home)
            ):
                self._ask("agent.runs_later", _LATER, shown)
            elif effect.action == "delete" and not self._deletes_nearby(effect, start):
                message = "it would delete something, and it cannot be told what ({name})."
                self._ask("agent.destructive", message, shown or "*")

    def _deletes_nearby(self, effect: Effect, start: str) -> bool:
        """An untold name most likely comes from a search or a `mktemp` on the same line."""
        if os.path.isabs(start):
            return self._is_disposable(_resolved(start).path)
        if searched := self._searched():
            return all(self._is_disposable(f"{folder.path}/_") for folder in searched)
        return not effect.recursive or any(
            run.program == "mktemp" for run in self._reading.commands
        )

    def _searched(self) -> list[ResolvedPath]:
        """The folders in which a command on the same line finds names."""
        finders = (run for run in self._reading.commands if run.program in _FINDERS)
        listed = (effect for run in finders for effect in run.effects if effect.action == "list")
        return [_resolved(effect.target) for effect in listed if effect.target]

    def _seeks_source(self) -> bool:
        commands = self._reading.commands
        searches = [run for run in commands if any(effect.recursive for effect in run.effects)]
        return all(
            (patterns := list(_filters(search)))
            and all(map(_SOURCE.fullmatch, patterns))
            and "-o" not in search.words
            for search in searches
        )

    def _check_mention(self, command: Command, path: str) -> None:
        """A program that cannot be read names this path. `process.env` only looks like one."""
        target = _resolved(path)
        if self._places.state.covers(target):
            self._deny("path.protected", _OWN, target.path)
        elif target.info and self._is_credential(target) and not _uses_unseen(command, path):
            self._deny("path.credential", _CREDENTIAL, target.path)
        elif command.program != "git" and not any(
            word.endswith(os.path.basename(path)) for word in command.words
        ):  # it stands in inline code, which may as well write it as read it
            written = [Resource("file", target.path, "write")]
            is_ours = contains(_PACKAGE, target.path) and not self._in_project(target.path)
            if is_ours or client_files.finding(written) or self._runs_later(target.path, False):
                message = "its code names {name}, which says what is run later."
                self._ask("agent.runs_later", message, target.path)

    def _check_filters(self) -> None:
        """A search for `.env` by name, whose finds are then read."""
        reading = self._reading
        if any(
            effect.action == "read" and (effect.recursive or effect.target is None)
            for command in reading.commands
            for effect in command.effects
        ):
            for pattern in (found for command in reading.commands for found in _filters(command)):
                name = os.path.basename(pattern)
                if rules.names_credential(
                    rules.folded(pattern.replace("*", "")), is_folder=False
                ) or (
                    name[:1] != "*"
                    and name != ".*"
                    and any(fnmatchcase(sought, name) for sought in _SOUGHT)
                ):
                    self._deny("path.credential", _CREDENTIAL, pattern)

    def _is_credential(self, target: ResolvedPath) -> bool:
        """A link answers for its own name and for its target's."""
        path, paths = target.path, (target.path, *target.aliases)
        if any(fnmatchcase(path, own) or contains(own, path) for own in self._places.readable):
            return False
        names = [rules.folded(spelling) for spelling in paths]
        return (
            any(rules.names_credential(steps, is_folder=_is_folder(target)) for steps in names)
            or any(map(_MORE_CREDENTIALS.search, paths))
            or (any(rules.may_hold_key(steps[-1]) for steps in names if steps) and _is_key(target))
        )

    def _runs_later(self, path: str, replaces: bool) -> bool:
        if _RUNS_LATER.search(f"{path.lower()}/") or (replaces and path.endswith("/.git")):
            return True
        named = [f"{self._places.home}/{name}" for name in _RUNS_LATER_IN_HOME.split()]
        named += [os.path.realpath(place) for place in named if os.path.islink(place)]
        return any(
            contains(place.lower(), path.lower()) or (replaces and contains(path, place))
            for place in named
        )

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


def _resolved(path: str) -> ResolvedPath:
    try:
        # Here, `self` would be Mantlet's process and not the agent's.
        if not path.startswith(("/dev/std", "/dev/fd/", "/proc/self/fd/")):
            return resolve(path)
    except (Unresolvable, ValueError):  # the tool cannot open it either, but sudo might
        pass
    return ResolvedPath(os.path.normpath(path), None, [], [], 0)


def _is_folder(target: ResolvedPath) -> bool:
    return target.info is not None and stat.S_ISDIR(target.info.st_mode)


def _holds_data(target: ResolvedPath) -> bool:
    mode = target.info.st_mode if target.info else 0
    return stat.S_ISREG(mode) or stat.S_ISBLK(mode)


def _is_key(target: ResolvedPath) -> bool:
    if target.info and stat.S_ISREG(target.info.st_mode):
        with suppress(OSError), open(target.path, "rb") as file:
            return rules.is_private_key(file.read(rules.KEY_SEARCH_BYTES))
    return False


def _shelters_credential(folder: str) -> bool:
    """Such as `~/.docker`. A search of `/etc` is ordinary."""
    name = os.path.basename(folder)
    inside = rules.CREDENTIALS_IN.get(name, ()) if name.startswith(".") else ()
    return any(os.path.lexists(os.path.join(folder, child)) for child in inside)


def _options(command: Command) -> list[str]:
    """Its words, with `--option=value` as two."""
    return [
        part
        for word in command.words
        for part in (word.split("=", 1) if word[:2] == "--" else [word])
    ]


def _uses_unseen(command: Command, path: str) -> bool:
    name = os.path.basename(path)
    before = [
        f"{command.program} {option}"
        for option, value in pairwise(["", *_options(command)])
        if name in value
    ]
    return bool(before) and all(map(_USES_UNSEEN.fullmatch, before))


def _filters(command: Command) -> Iterator[str]:
    words = ["", *_options(command), ""]
    for before, option, pattern, after in zip(words, words[1:], words[2:], words[3:], strict=False):
        leaves_out = before in ("!", "-not") or pattern.startswith("!") or after == "-prune"
        if option in _FILTERS and not leaves_out:
            yield pattern
