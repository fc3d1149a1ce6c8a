"""Encrypts the records of sign-ins, under the state's key."""

import json

from mantlet.config import Config
from mantlet.model import SetupError
from mantlet.store import Store
from mantlet.store.key import NoKey, StateKey
from mantlet.store.sealing import BrokenSeal as CannotUnseal
from mantlet.store.sealing import seal, unseal

__all__ = ["CannotUnseal", "Sealer", "open_sealer"]

_FORMAT = "1."


class Sealer:
    """`place` says where a value belongs, so that a copy in another row does not open."""

    def __init__(self, key: bytes) -> None:
        self._key = key

    def seal(self, value: bytes, *place: str) -> str:
        return _FORMAT + seal(self._key, value, json.dumps(place).encode())

    def open(self, text: str, *place: str) -> bytes:
        return unseal(self._key, text.removeprefix(_FORMAT), json.dumps(place).encode())


async def open_sealer(config: Config, store: Store) -> Sealer:
    """The sealer of this state. Raises `SetupError` if its key is lost, locked away or wrong."""
    try:
        return Sealer(await StateKey.of(store, config).derive("sign-ins"))
    except NoKey as missing:
        raise SetupError(str(missing)) from None
