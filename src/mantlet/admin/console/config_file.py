"""The console's config. A typo in it must not lock a person out: gateways go on with their old
settings, and their calls still need deciding."""

import os
import re
from contextlib import suppress

from mantlet.admin.unstarted import settings_named
from mantlet.config import state_location
from mantlet.config.audit import read_table
from mantlet.config.hooks import named_or_own, user_config
from mantlet.config.settings import Settings
from mantlet.config.text import drafted, read_text
from mantlet.model import SetupError

_TABLES = re.compile(r"^[ \t]*\[.*", re.MULTILINE | re.DOTALL)
_STATE = re.compile(r"""^[ \t]*["']?state\b.*""", re.MULTILINE)
_AUDIT = re.compile(r"^[ \t]*\[audit\].*(?:\n(?![ \t]*\[).*)*", re.MULTILINE)
_KEY_FILE = re.compile(r"^[^#\n]*\bkey_file\b", re.MULTILINE)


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


def audit_key_file(file: str | None) -> str | None:
    """Of a broken config only `[audit]` is read. If that leaves the key in doubt, `SetupError`."""
    if (file := named_or_own(file)) is None:
        return None
    if (problem := problem_in(file)) is None:
        return read_table(file).key_file
    text = read_text(path := os.path.expanduser(file))
    with suppress(SetupError), drafted({path: "\n".join(_AUDIT.findall(text))}):
        if (key_file := read_table(path).key_file) or not _KEY_FILE.search(text):
            return key_file
    raise SetupError(problem)
