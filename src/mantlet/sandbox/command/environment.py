"""Takes the secrets out of the command's variables, and out of the settings files that it reads."""

import os
import re
from collections.abc import Mapping, Sequence

from mantlet.sandbox.command import rules
from mantlet.sandbox.contract import SCRATCH
from mantlet.sandbox.servers.grants import follow, is_under

_SETTING = re.compile(r"[\s#;]*([^=\s]+)\s*(?:=|:\s)")


def variables(given: Mapping[str, str], home: str, roots: Sequence[str]) -> dict[str, str]:
    """The command's environment."""
    kept = {}
    for name, value in given.items():
        is_secret = rules.SECRET_VALUE.search(value)
        if name.startswith("GIT_CONFIG_VALUE_"):  # git fails if one of the series is missing
            value, is_secret = "" if is_secret else value, None
        is_cache = rules.CACHE_VARIABLES.fullmatch(name) and os.path.isabs(value)
        leads_outside = is_cache and not is_under(value, (home, SCRATCH, *roots))
        is_left_out = rules.SECRET_NAME.search(name) or rules.LEFT_OUT_VARIABLES.fullmatch(name)
        if not (is_secret or leads_outside or is_left_out):
            kept[name] = rules.LOGIN_IN_URL.sub("", value)
    return kept | {"HOME": home, "TMPDIR": SCRATCH}


def own_path(path: str, roots: Sequence[str]) -> str:
    """The PATH for what we run outside, such as `bwrap`: no folder that a command installs into."""
    kept = []
    for folder in filter(os.path.isabs, path.split(os.pathsep)):
        real, links = follow(folder)
        is_a_projects = real.name == ".bin" or os.path.exists(real.parent / "pyvenv.cfg")
        if not (is_a_projects or any(is_under(step, roots) for step in (str(real), *links))):
            kept.append(folder)
    return os.pathsep.join(kept) or os.defpath


def with_git_settings(env: Mapping[str, str], settings: Mapping[str, str]) -> dict[str, str]:
    """`env`, with settings that win over those in git's files."""
    count = env.get("GIT_CONFIG_COUNT", "")
    first = int(count) if count.isdecimal() else 0
    added = {"GIT_CONFIG_COUNT": str(first + len(settings))}
    for number, (key, value) in enumerate(settings.items(), first):
        added |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return {**env, **added}


def without_secrets(text: str, *, only_settings: bool = False) -> str:
    """A settings file's text. With `only_settings`, a line that is no setting or comment goes."""
    kept = []
    for line in rules.LOGIN_IN_URL.sub("", text).splitlines(keepends=True):
        if setting := _SETTING.match(line):
            is_secret = bool(rules.SECRET_NAME.search(setting[1]))
        else:
            is_secret = only_settings and line.strip()[:1] not in ("", "#", ";")
        if not (is_secret or rules.SECRET_VALUE.search(line)):
            kept.append(line)
    return "".join(kept)
