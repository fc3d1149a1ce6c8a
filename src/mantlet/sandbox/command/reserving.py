"""Keeps a command from making a file that would run later. A mount can cover only what exists.

So the main ones get a placeholder while commands run, and the rest are set aside afterwards.
"""

import contextlib
import fcntl
import os
import secrets
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from mantlet.sandbox.command import rules
from mantlet.sandbox.command.project import client_settings
from mantlet.sandbox.servers.grants import text_of
from mantlet.system.text import printable

_CONFIG_BYTES = 64 * 1024
_TEXTS = rules.RESERVED | rules.RESERVED_IN_GIT


@contextlib.contextmanager
def placeholders(
    folder: str, wanted: Mapping[str, str | None], ledger: Path
) -> Iterator[list[str]]:
    """Make those of `wanted` that `folder` lacks, and yield the paths of all its placeholders.

    To remove one would uncover it in every sandbox, so only the last command to end does that.
    The file `ledger` is their lock. It lists what was made, also by a command that was killed.
    """
    with open(ledger, "a+", encoding="utf-8") as file:

        def listed() -> list[str]:
            file.seek(0)
            return [f"{folder}/{name}" for name in dict.fromkeys(file.read().split())]

        fcntl.flock(file, fcntl.LOCK_SH)
        try:
            for name, text in wanted.items():
                if not os.path.lexists(path := f"{folder}/{name}"):
                    print(name, file=file, flush=True)
                    _make(path, text)
            yield listed()
        finally:
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                for path in listed():
                    _remove_if_unused(path)
                file.truncate(0)


def _make(path: str, text: str | None) -> None:
    try:
        if text is None:
            os.mkdir(path)
            return
        # Whole or not at all: git stops at an empty `commondir`.
        draft = Path(f"{path}.{secrets.token_hex(4)}")
        draft.write_text(text, encoding="utf-8")
        try:
            os.link(draft, path)
        except PermissionError:  # the file system has no hard links
            os.rename(draft, path)
        finally:
            draft.unlink(missing_ok=True)
    except FileExistsError:
        pass  # another command has just made it


def _remove_if_unused(path: str) -> None:
    with contextlib.suppress(OSError):
        if (text := _TEXTS.get(os.path.basename(path))) is None:
            os.rmdir(path)
        elif text_of(path) == text:
            os.unlink(path)


@contextlib.contextmanager
def setting_aside(roots: Sequence[str], more: Sequence[str]) -> Iterator[None]:
    """Afterwards, rename the clients' settings that are new in `roots`, and what is new of `more`.

    A link cannot be covered either, so one that has been replaced is put back.
    """

    def present() -> dict[str, str | None]:
        paths = list(more)
        for root in roots:
            with contextlib.suppress(OSError):
                paths += (path for name in os.listdir(root) for path in client_settings(root, name))
        return {path: _link(path) for path in paths if os.path.lexists(path)}

    before = present()
    unversioned = [root for root in roots if not os.path.lexists(f"{root}/.git")]
    try:
        yield
    finally:
        after = present()
        for path in after:
            if path not in before or before[path] != after[path]:
                _set_aside(path)
        for path, link in before.items():
            if link is not None and not os.path.lexists(path):
                with contextlib.suppress(OSError):
                    os.symlink(link, path)
        for root in unversioned:
            _disarm(Path(root, ".git"))


def _disarm(git: Path) -> None:
    """A repository that the command has made keeps nothing that git would run."""
    if git.is_symlink() or git.is_file():
        _set_aside(str(git))
        return
    hooks, config = git / "hooks", git / "config"
    found = [hooks] if hooks.is_symlink() else sorted(hooks.glob("*"))
    for path in (*found, git / "commondir", git / "config.worktree"):
        is_ours = path.name == "commondir" and text_of(path) == _TEXTS["commondir"]
        if os.path.lexists(path) and path.suffix != ".sample" and not is_ours:
            _set_aside(str(path))
    lines = text_of(config, _CONFIG_BYTES).split("\n")
    plain = list(filter(rules.PLAIN_GIT_SETTING.fullmatch, lines))
    is_long = config.is_file() and config.stat().st_size > _CONFIG_BYTES
    if plain != lines or is_long or config.is_symlink():
        _set_aside(str(config))
        _make(str(config), "\n".join(plain))


def _link(path: str) -> str | None:
    return os.readlink(path) if os.path.islink(path) else None


def _set_aside(path: str) -> None:
    aside = f"{path}.blocked-{secrets.token_hex(2)}"
    try:
        os.rename(path, aside)
        outcome = f"It is now {os.path.basename(aside)}. If you want it, rename it back yourself."
    except OSError as error:
        outcome = f"It could not be renamed ({error.strerror}), so remove it yourself."
    message = f"{path} is new, and could run code later, outside the sandbox. {outcome}"
    print("mantlet:", printable(message), file=sys.stderr)
