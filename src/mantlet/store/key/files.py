"""Outer keys that the operator gives, and the one that Mantlet keeps beside the database."""

import os
import secrets
import tempfile
from pathlib import Path

from mantlet.config.settings import STATE_KEY_VARIABLE
from mantlet.store.contract import StoreError

FILE = "state.key"
_KEY_BYTES = range(32, 4097)


def given(key_file: str | None) -> bytes | None:
    """The key from the setting, or else from the variable."""
    if key_file is not None:
        source = f"state_key_file {key_file}"
        try:
            key = _read(Path(key_file))
        except OSError as error:
            raise StoreError(f"cannot read {source}: {error.strerror}.") from None
    elif text := os.environ.get(STATE_KEY_VARIABLE):
        source, key = STATE_KEY_VARIABLE, os.fsencode(text).strip()
    else:
        return None
    if len(key) not in _KEY_BYTES:
        raise StoreError(
            f"{source} must hold 32 to 4096 random bytes. Make them with `openssl rand -hex 32`."
        )
    return key


def read_file(folder: str | None) -> bytes | None:
    """The key beside the database: empty if there is none, and `None` if it cannot be read."""
    try:
        return _read(Path(folder, FILE)) if folder else b""
    except FileNotFoundError:
        return b""
    except OSError:
        return None


def make_file(folder: str) -> bytes:
    """The key beside the database. Call it in a write, so that processes take turns."""
    if (key := read_file(folder)) and len(key) in _KEY_BYTES:
        return key
    key = secrets.token_hex(32).encode()
    try:
        descriptor, draft = tempfile.mkstemp(dir=folder, prefix=FILE)  # for its owner alone
        with open(descriptor, "wb") as file:
            file.write(key)
            file.flush()
            os.fsync(descriptor)
        os.replace(draft, Path(folder, FILE))
    except OSError as error:
        raise StoreError(f"cannot write {FILE} in {folder}: {error.strerror}.") from None
    return key


def _read(path: Path) -> bytes:
    with path.open("rb") as file:
        key = file.read(_KEY_BYTES.stop)
    return key.strip() if key.isascii() else key
