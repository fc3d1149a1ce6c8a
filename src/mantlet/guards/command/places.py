"""What a path is: a credential, Mantlet's own, something that runs later, or part of the project.

The path guard's tables name most credentials and the clients' settings. Those here add to them.
"""

import os
import re
import stat
import sys
import sysconfig
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase

import mantlet
from mantlet.guards.path import rules
from mantlet.guards.path.protected import Protected
from mantlet.guards.path.repository import top_of
from mantlet.guards.path.resolve import ResolvedPath, Unresolvable, contains, resolve

PACKAGE = os.path.realpath(mantlet.__path__[0])
_RUNS_LATER_IN_HOME = """
    .profile .bashrc .bash_profile .bash_login .bash_logout .bash_aliases .bashrc.d .zshrc .zshenv
    .zprofile .zlogin .zlogout .oh-my-zsh/custom .kshrc .cshrc .tcshrc .config/fish .xprofile
    .xinitrc .pam_environment .config/environment.d .config/autostart .config/systemd
    .local/share/systemd Library/LaunchAgents .gitconfig .config/git .vimrc .config/nvim .tmux.conf
    .local/bin bin .ssh .cargo/env .cargo/config.toml .nvm/nvm.sh .claude/shell-snapshots
    .claude/session-env .codex/shell_snapshots
"""
_RUNS_LATER = re.compile(
    r"/\.git/(?:.+/)?(?:hooks/|config/$|config\.worktree/$)|/\.git/$|/\.husky/|/\.envrc/$"
    r"|/\.vscode/tasks\.json/$|/site-packages/(?:[^/]+\.pth|(?:site|user)customize\.py)/$"
    r"|/\.devcontainer/(?:[^/]+/)?devcontainer\.json/$|/\.devcontainer\.json/$"
    r"|^(?:/private)?/etc/(?:profile|bash|zsh|environment|cron|systemd|init\.d|rc\.|ld\.so|sudoers)"
    r"|^/var/spool/cron/|^/library/launch(?:agents|daemons)/"
)
"""Matched against a whole path in lower case, with a slash at its end."""

_SIGN_INS = {
    ".claude": (".credentials.json",),
    ".codex": ("auth.json",),
    ".gemini": ("oauth_creds.json", "mcp-oauth-tokens.json"),
}
"""The agents' own credentials, by folder."""
_ENVIRONMENT = re.compile(r"/proc/.+/environ")
_NO_PROJECT = re.compile(r"/\.|^(?:/private)?/(?:etc|usr|opt/homebrew)(?:/|$)")
"""Settings and installed programs are often kept in Git too."""


class Places:
    """The places that are the same for every call."""

    def __init__(self, protected: Iterable[str], readable: Iterable[str] = ()) -> None:
        self.home = os.path.realpath(os.path.expanduser("~"))
        self.state = Protected(protected)
        scripts = sysconfig.get_path("scripts")
        code = [PACKAGE, sysconfig.get_path("purelib"), sys.executable]
        self.code = Protected([*code, f"{scripts}/mantlet", f"{sys.prefix}/pyvenv.cfg"])
        temporary = (tempfile.gettempdir(), "/tmp", "/var/tmp", "/dev/shm")  # noqa: S108
        self.temporary = set(map(os.path.realpath, temporary))
        self.readable = [os.path.expanduser(path) for path in readable]

    def project_of(self, start: str) -> str:
        """The repository that this folder is in, or else the folder."""
        return top_of(start, self.home)

    def projects(self, roots: Sequence[str], cwd: str) -> list[str]:
        """The folders that the agent was given to work in. All of the home is never one."""
        folders = map(os.path.realpath, roots or [self.project_of(cwd)])
        return [root for root in folders if not contains(root, self.home)]

    def repositories(self, paths: Iterable[str]) -> list[str]:
        """The projects that these paths are in, for an agent that was given none."""
        tops = {self.project_of(resolved(path).path) for path in paths}
        return [
            top
            for top in sorted(tops)
            if os.path.lexists(f"{top}/.git")
            and not (contains(top, self.home) or _NO_PROJECT.search(top))
        ]

    def is_credential(self, target: ResolvedPath) -> bool:
        """A link answers for its own name and for its target's."""
        path, paths = target.path, (target.path, *target.aliases)
        if any(fnmatchcase(path, own) or contains(own, path) for own in self.readable):
            return False
        if rules.may_hold_login(target) and (content := _start_of(target)) is not None:
            return rules.has_login(content)
        return any(names_credential(name, is_folder=is_folder(target)) for name in paths) or (
            any(rules.may_hold_key(rules.fold(os.path.basename(name))) for name in paths)
            and rules.is_private_key(_start_of(target) or b"")
        )

    def runs_later(self, path: str, *, replaces: bool = False) -> bool:
        """With `replaces`, a folder above such a file counts too."""
        if _RUNS_LATER.search(f"{path.lower()}/"):
            return True
        named = [f"{self.home}/{name}" for name in _RUNS_LATER_IN_HOME.split()]
        named += [os.path.realpath(place) for place in named if os.path.islink(place)]
        return any(
            contains(place.lower(), path.lower()) or (replaces and contains(path, place))
            for place in named
        )


def resolved(path: str) -> ResolvedPath:
    """Where a path leads, or else the path as it reads."""
    try:
        # Here, `self` would be Mantlet's process and not the agent's.
        if not path.startswith(("/dev/std", "/dev/fd/", "/proc/self/fd/")):
            return resolve(path)
    except (Unresolvable, ValueError):  # the tool cannot open it either, but sudo might
        pass
    return ResolvedPath(os.path.normpath(path), None, [], [], 0)


def is_folder(target: ResolvedPath) -> bool:
    """Whether it exists, and is a folder."""
    return target.info is not None and stat.S_ISDIR(target.info.st_mode)


def holds_data(target: ResolvedPath) -> bool:
    """Whether it is a file or a disk, unlike `/dev/null`."""
    mode = target.info.st_mode if target.info else 0
    return stat.S_ISREG(mode) or stat.S_ISBLK(mode)


def names_credential(path: str, *, is_folder: bool = False) -> bool:
    """By its name alone. Another process's variables count too."""
    folder, name = os.path.split(path)
    return (
        rules.names_credential(rules.folded(path), is_folder=is_folder)
        or name in _SIGN_INS.get(os.path.basename(folder), ())
        or bool(_ENVIRONMENT.fullmatch(path))
    )


def _start_of(target: ResolvedPath) -> bytes | None:
    if target.info and stat.S_ISREG(target.info.st_mode):
        with suppress(OSError), open(target.path, "rb") as file:
            return file.read(rules.KEY_SEARCH_BYTES)
    return None


def shelters_credential(folder: str) -> bool:
    """Such as `~/.docker`. A search of `/etc` is ordinary."""
    name = rules.fold(os.path.basename(folder))
    inside = (rules.CREDENTIALS_IN | _SIGN_INS).get(name, ()) if name.startswith(".") else ()
    return any(os.path.lexists(os.path.join(folder, child)) for child in inside)
