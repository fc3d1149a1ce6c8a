"""The console's config. A typo in it must not lock a person out: gateways go on with their old
settings, and their calls still need deciding."""

import os
import re

from mantlet.admin.unstarted import settings_named
from mantlet.config import state_location
from mantlet.config.hooks import user_config
from mantlet.config.settings import Settings
from mantlet.config.text import drafted, read_text
from mantlet.model import SetupError

_TABLES = re.compile(r"^[ \t]*\[.*", re.MULTILINE | re.DOTALL)
_STATE = re.compile(r"""^[ \t]*["']?state\b.*""", re.MULTILINE)


def problem_in(file: str | None) -> str | None:
    """What is wrong with that config now, or with the user's own. It names the file."""
    try:
        state_location(file)
        if file is not None or os.path.lexists(user_config()):
            settings_named(file or user_config())
    except SetupError as error:
        return str(error)
    return None


def state_and_settings(file: str | None) -> tuple[str, Settings]:
    """Of a broken config only the line `state` is read. If that is broken, `SetupError`."""
    try:
        return state_location(file), settings_named(file)
    except SetupError as mistake:
        path = os.path.expanduser(file or user_config())
        line = "\n".join(_STATE.findall(_TABLES.sub("", read_text(path))))
        try:
            with drafted({path: line}):
                return state_location(file), Settings()
        except SetupError:
            raise mistake from None
