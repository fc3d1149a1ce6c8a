"""The `[hooks]` table, and the config that `mantlet hook` works with."""

import os
from typing import TYPE_CHECKING, Literal

import platformdirs
from msgspec.structs import replace

from mantlet.config import audit, dlp, flow, records, telemetry
from mantlet.config.document import document
from mantlet.config.expansion import absolute, existing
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


def user_config() -> str:
    """The file that hooks read unless another is named. It need not exist."""
    return os.path.join(platformdirs.user_config_dir("mantlet", appauthor=False), "mantlet.toml")


def load_for_hooks(file: str | None) -> "Config":
    """Read that file, or the user's own, or take the defaults. Any servers are left out."""
    from mantlet.config import loading  # it imports this table
    from mantlet.config.settings import Settings

    settings = Settings()
    if file is None and os.path.lexists(user_config()):
        file = user_config()
    if file is not None:
        file = absolute(os.path.expanduser(file), os.getcwd())
        folder = os.path.dirname(file)
        with document(file) as tables:
            settings = loading._settings(tables)
            flow.check(settings.flow)
            policy = settings.policy
            settings = replace(
                settings,
                state=loading._named_state(settings, folder),
                policy=None if policy is None else existing("file", policy, folder, ("policy",)),
                policy_tests=settings.policy_tests and absolute(settings.policy_tests, folder),
                pins=settings.pins and absolute(settings.pins, folder),
                audit=audit.resolve(settings.audit, folder),
                telemetry=telemetry.resolve(settings.telemetry),
                dlp=dlp.resolve(settings.dlp, folder),
                auth=None,
                records={
                    name: records.resolve(name, record, folder)
                    for name, record in settings.records.items()
                },
                servers={},
            )
    config = loading.config_of(settings, file)
    return replace(config, protected=(*config.protected, os.path.dirname(user_config())))
