"""Encrypts what is stored in the state, under a key that is kept outside the database."""

import asyncio
import base64
import contextlib
import json
import os
import tempfile
from pathlib import Path

import platformdirs
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from mantlet.config import Config
from mantlet.model import SetupError
from mantlet.store import Store

_FORMAT = "1."
_NONCE_BYTES = 12
_KEY_BYTES = 32


class CannotUnseal(Exception):
    """The text was sealed under another key or for another place, or it is damaged."""


class Sealer:
    """AES-GCM. `place` says where a value belongs, so that a copy in another row does not open."""

    def __init__(self, key: bytes) -> None:
        self._cipher = AESGCM(key)

    def seal(self, value: bytes, *place: str) -> str:
        nonce = os.urandom(_NONCE_BYTES)
        sealed = nonce + self._cipher.encrypt(nonce, value, json.dumps(place).encode())
        return _FORMAT + base64.b64encode(sealed).decode()

    def open(self, text: str, *place: str) -> bytes:
        try:
            sealed = base64.b64decode(text.removeprefix(_FORMAT), validate=True)
            nonce, rest = sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:]
            return self._cipher.decrypt(nonce, rest, json.dumps(place).encode())
        except (InvalidTag, ValueError):
            raise CannotUnseal from None


async def open_sealer(config: Config, store: Store) -> Sealer:
    """The sealer of this state. Its key is made on first use. Raises `SetupError`."""
    folder = Path(platformdirs.user_state_dir("mantlet") if "://" in config.state else config.state)
    try:
        return Sealer(await asyncio.to_thread(_key_in, folder / "sealing.key"))
    except (OSError, ValueError):
        raise SetupError(f"the key sealing.key in {folder} cannot be used. Restore it.") from None


def _key_in(file: Path) -> bytes:
    if not file.exists():
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=file.parent) as draft:
            draft.write(os.urandom(_KEY_BYTES))
            draft.flush()
            os.fsync(draft.fileno())
            with contextlib.suppress(FileExistsError):  # another process was first
                os.link(draft.name, file)
    return file.read_bytes()
