"""Lays the example company out in a folder: its config, policy, server and data."""

import contextlib
import sqlite3
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from string import Template

from mantlet.admin.quoting import toml
from mantlet.model import SetupError
from mantlet.system.text import printable

CONFIG = "mantlet.toml"

_SOURCE = Path(__file__).with_name("company")
_COPIED = ("policy.cedar", "office.py", "payroll.csv", "project/notes.txt")
_CODE_SERVER = '\n[servers.code]\nbuiltin = "code"\nsandbox = "{}"\nworkers = 1\n'


@contextlib.contextmanager
def empty_folder(keep: str | None) -> Iterator[Path]:
    """`keep`, or else a folder that goes when the block ends."""
    with contextlib.ExitStack() as stack:
        try:
            if keep is None:
                name = stack.enter_context(tempfile.TemporaryDirectory(prefix="mantlet-demo-"))
            folder = Path(name if keep is None else keep).expanduser().resolve()
            folder.mkdir(parents=True, exist_ok=True)
            if any(folder.iterdir()):
                raise SetupError(printable(f"--keep: {folder} is not empty. Name a new folder."))
            (folder / "project").mkdir()
        except OSError as error:
            remedy = "Set TMPDIR to" if keep is None else "Give --keep"
            raise SetupError(
                printable(f"cannot use {error.filename or 'a folder'}: {error.strerror}. ")
                + f"{remedy} a folder that you can write to."
            ) from None
        yield folder


def furnish(folder: Path, tier: str | None) -> None:
    """Without a tier there is no `code` server, so no code can run."""
    for name in _COPIED:
        (folder / name).write_bytes((_SOURCE / name).read_bytes())
    with contextlib.closing(sqlite3.connect(folder / "company.db")) as db:
        db.executescript((_SOURCE / "company.sql").read_text("utf-8"))
    python = toml(sys.executable.replace("${", "$${"))
    config = Template((_SOURCE / CONFIG).read_text("utf-8")).substitute(python=python)
    (folder / CONFIG).write_text(config + (_CODE_SERVER.format(tier) if tier else ""), "utf-8")
