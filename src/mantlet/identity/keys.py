"""The issuer's current public keys, and those keys as a file."""

import logging
import time
from abc import ABC, abstractmethod

import msgspec

from mantlet.identity.jose import PublicKey, Signed, public_key
from mantlet.model import Refused, SetupError

log = logging.getLogger("mantlet")

MAX_BYTES = 1024 * 1024
MAX_KEYS = 100
FILE_SECONDS = 0.1


class NoKeys(Exception):
    """The keys could not be had. The message is for the operator."""


class _KeySet(msgspec.Struct):
    keys: list[object]


class IssuerKeys(ABC):
    """The keys that may sign a token, wherever they come from."""

    def __init__(self) -> None:
        self.current: tuple[PublicKey, ...] = ()
        """Replaced by a new object whenever the set changes, which voids what it had verified."""
        self.due = 0.0
        """From this monotonic time on, `refresh` must come before any use of `current`."""
        self._source: bytes | None = None
        self._problem = ""

    @abstractmethod
    async def refresh(self) -> None:
        """Bring `current` up to date, or raise `Refused`."""

    @abstractmethod
    async def look_again(self) -> None:
        """A token fits no key, so there may be a new one. Anybody can cause this call."""

    @abstractmethod
    async def close(self) -> None: ...

    def signed(self, token: Signed) -> bool:
        # Keys come from the issuer alone: `jwk`, `jku` and `x5u` in a token are never read.
        kid = token.header.get("kid")
        return any(
            token.is_signed_by(key) for key in self.current if kid is None or key.kid in (kid, None)
        )

    def _take(self, source: bytes) -> None:
        if source != self._source:
            self.current, self._source = _parse(source), source
        self._problem = ""

    def _report(self, problem: str) -> None:
        if problem != self._problem:
            log.warning("cannot get the issuer's keys: %s", problem)
        self._problem = problem

    def _unavailable(self) -> Refused:
        return Refused(
            "auth.unavailable", "tokens cannot be checked at present. Try again.", self._problem
        )


class FileKeys(IssuerKeys):
    """The file is the truth: while it is missing or broken, nobody gets in."""

    def __init__(self, path: str, table: str = "auth") -> None:
        super().__init__()
        self._path = path
        try:
            self._read()
        except NoKeys as error:
            raise SetupError(f"{table}.jwks_file: {error}") from None
        if not self.current:
            raise SetupError(
                f"{table}.jwks_file: {path} has no usable key. List the issuer's public keys: "
                "EC, OKP, or RSA of 2048 bits or more, with no private part."
            )

    async def refresh(self) -> None:
        try:
            self._read()
        except NoKeys as error:
            self._report(str(error))
            raise self._unavailable() from None

    async def look_again(self) -> None:
        await self.refresh()

    async def close(self) -> None:
        """Nothing stays open."""

    def _read(self) -> None:
        # Contents are compared, since a rewrite can keep both the size and the timestamp.
        self.due = 0.0
        try:
            with open(self._path, "rb") as file:
                self._take(file.read(MAX_BYTES + 1))
        except OSError as error:
            raise NoKeys(f"cannot read {self._path}: {error.strerror}.") from None
        except NoKeys as error:
            raise NoKeys(f"{self._path}: {error}") from None
        self.due = time.monotonic() + FILE_SECONDS


def _parse(source: bytes) -> tuple[PublicKey, ...]:
    if len(source) > MAX_BYTES:
        raise NoKeys("larger than 1 MiB. Remove the retired keys.")
    try:
        entries = msgspec.json.decode(source, type=_KeySet).keys
    except (ValueError, RecursionError, msgspec.DecodeError):
        raise NoKeys('not a JWK set. It must be {"keys": [...]}.') from None
    if len(entries) > MAX_KEYS:
        raise NoKeys(f"more than {MAX_KEYS} keys. Remove the retired ones.")
    # Issuers also list keys of kinds that we do not use. Those must not spoil the rest.
    return tuple(key for entry in entries if (key := public_key(entry)) is not None)
