"""The `[hooks]` table, and the config that `mantlet hook` works with."""

import os
from typing import TYPE_CHECKING, Literal

import platformdirs

from mantlet.config.section import Section

if TYPE_CHECKING:
    from mantlet.config.loading import Config


class HookSettings(Section, frozen=True, kw_only=True):
    """How a coding agent's own tools are judged."""

    unreadable: Literal["pass", "ask"] = "pass"
    """What happens to a command whose effects cannot be read, such as `python x.py` or `make`. It
    passes and is recorded as unread, or the person is asked."""
    exec: bool = False
    """Whether the agent's commands run under `mantlet exec`, where the operating system confines
    them."""
    readable: tuple[str, ...] = ()
    """The files and folders that the agent may read although they look like credentials. Each is a
    path, in which `*` stands for any text, such as `"*/tests/certs/*"`."""
    approved: tuple[str, ...] = ()
    """The commands about whose effects nobody is asked, each written exactly as the agent sends it.
    Refusals, the flow rule and the hold on clients' settings still apply."""


def user_config() -> str:
    """The file that `run --user-config` reads, and hooks by default. It need not exist."""
    return os.path.join(platformdirs.user_config_dir("mantlet", appauthor=False), "mantlet.toml")


def is_user_config(file: str) -> bool:
    """Whether this is the user's own config, by whichever name."""
    return os.path.realpath(file) == os.path.realpath(user_config())


def named_or_own(file: str | None) -> str | None:
    """The config that a command's `-c` names, or else the user's own if there is one."""
    return user_config() if file is None and os.path.lexists(user_config()) else file


def config_for_hooks(file: str | None) -> str:
    """The file that a hook reads, if its `-c` names `file`."""
    return os.path.expanduser(file or user_config())


def load_for_hooks(file: str | None) -> "Config":
    """Read that file, or the user's own, or take the defaults. Any servers are left out."""
    from mantlet.config import loading  # it imports this table
    from mantlet.config.settings import Settings

    if file is None and not os.path.lexists(user_config()):
        return loading.config_of(Settings(), None)
    return loading.load_without_servers(config_for_hooks(file))
