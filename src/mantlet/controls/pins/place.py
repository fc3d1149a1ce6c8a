"""Where a config or a wrapped command is, and the links through which it was reached."""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from mantlet.config import Config
from mantlet.controls.pins.launch import scope_of

# A number or a commit's hash that stands by itself in a name: `7`, `app-v1.2`, `..2026_01_31`.
_VERSION = re.compile(r"(?<![^\W_])(?:v?\d+(?:\.\d+)*(?:T\d+Z?)?|[\da-f]{7,})(?![^\W_])")


class Place(NamedTuple):
    real: str
    """The config's real path, or the wrapped command or URL."""
    names: tuple[str, ...] = ()
    """Its other spellings, through links. They outlast a move to another folder."""


def place_of(config: Config) -> Place:
    real = scope_of(config)
    given = config.file or real
    names = [given]
    for link in _links_to_working_folder():
        folder = re.escape(os.path.realpath(link))
        names.append(link.join(re.split(rf"(?<![^\s']){folder}(?![^\s'/\\])", given)))
    return Place(real, tuple(name for name in dict.fromkeys(names) if name != real))


def is_version_of(other: str, real: str, names: Sequence[str]) -> bool:
    """Whether the two differ only in the versions of folders that a link among `names` hides."""
    ours, theirs = real.split(os.sep), other.split(os.sep)
    if len(ours) != len(theirs) or ours[-1] != theirs[-1]:
        return False
    return all(
        one == another
        or (
            any(one not in name.split(os.sep) for name in names)
            and (parent == "releases" or _VERSION.sub("0", one) == _VERSION.sub("0", another))
        )
        for parent, one, another in zip(("", *ours), ours, theirs, strict=False)
    )


def version_order(scope: str) -> str:
    """A key by which `releases/10` sorts after `releases/9`."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), scope)


def _links_to_working_folder() -> Iterator[str]:
    """To it or a folder above it. The system remembers none, so a shell's `PWD` is asked first."""
    here, entered = Path.cwd(), Path(os.environ.get("PWD", ""))
    if entered.is_absolute() and os.path.realpath(entered) == str(here):
        yield from (str(path) for path in (entered, *entered.parents) if os.path.islink(path))
    # A service manager sets no `PWD`, but `current` stands beside a release or beside `releases`.
    for folder in (here, *here.parents):
        if _VERSION.search(folder.name) or folder.parent.name == "releases":
            for near in folder.parents[:2]:
                with contextlib.suppress(OSError), os.scandir(near) as entries:
                    links = sorted(entry.path for entry in entries if entry.is_symlink())
                    yield from (link for link in links if os.path.realpath(link) == str(folder))
