"""The vault's keyed digests and its encryption. Each has its own key, derived from one secret."""

import hmac
import secrets
from typing import Self

from mantlet.dlp import tokens
from mantlet.dlp.tokens import Value
from mantlet.dlp.vault.contract import log, newer_format, unavailable
from mantlet.model import SetupError
from mantlet.store import Store, sealing
from mantlet.store.contract import READ_SECRET
from mantlet.store.key import NoKey, StateKey

_FORMAT = "1"
_KEY_BYTES = range(32, 4097)


class VaultKeys:
    """Makes the digests that name a vault's rows, and seals its values."""

    def __init__(self, secret: bytes) -> None:
        self._digest_key = hmac.digest(secret, b"mantlet vault digests", "sha256")
        self._cipher_key = hmac.digest(secret, b"mantlet vault values", "sha256")

    @classmethod
    def random(cls) -> Self:
        return cls(secrets.token_bytes(32))

    @classmethod
    def from_file(cls, path: str) -> Self:
        try:
            with open(path, "rb") as file:
                secret = file.read(_KEY_BYTES.stop)
        except OSError as error:
            raise SetupError(f"cannot read dlp.key_file {path}: {error.strerror}.") from None
        if len(secret) not in _KEY_BYTES:
            raise SetupError(
                f"dlp.key_file {path} must hold 32 to 4096 random bytes. Make it with "
                "`openssl rand -hex 32`."
            )
        return cls(secret.strip() if secret.isascii() else secret)

    @classmethod
    async def of_state(cls, store: Store, key: StateKey) -> Self:
        # A state from before there was a `StateKey` has the vault's own secret in its database.
        if rows := await store.look_up(READ_SECRET, ("vault",)):
            return cls(bytes.fromhex(rows[0][0]))
        try:
            return cls(await key.derive("vault"))
        except NoKey as missing:
            if missing.place == "given":
                raise
            # Rows under different keys never meet, so this harms none that are stored.
            log.warning("%s Meanwhile only this process can restore the values it hides.", missing)
            return cls.random()

    def of_caller(self, caller_id: str) -> str:
        return self._digest("caller", _encode(caller_id))

    # Below, `caller` is the digest above. Its length is fixed, so what follows it is unambiguous.

    def of_source(self, caller: str, source: bytes) -> str:
        return self._digest(f"source {caller}", source)

    def of_value(self, caller: str, value: Value) -> str:
        return self._digest(f"value {caller}", _packed(value))

    def of_fingerprint(self, caller: str, fingerprint: str) -> str:
        return self._digest(f"supplied {caller}", _encode(fingerprint))

    def note_for(self, caller: str, value: Value) -> str | None:
        """The note that would mark `value` as the caller's own. None does for a look-alike."""
        if value.kind == tokens.LOOK_ALIKE:
            return None
        return self.of_fingerprint(caller, tokens.fingerprint(value.text))

    def seal(self, caller: str, token: str, value: Value) -> str:
        sealed = sealing.seal(self._cipher_key, _packed(value), _binding(caller, token))
        return f"{_FORMAT}.{sealed}"

    def unseal(self, caller: str, token: str, sealed: str) -> Value:
        version, _, body = sealed.partition(".")
        if version != _FORMAT:
            raise newer_format()
        try:
            packed = sealing.unseal(self._cipher_key, body, _binding(caller, token))
        except sealing.BrokenSeal:
            raise unavailable("a stored value has been damaged or altered.") from None
        kind, bare, text = packed.decode(errors="surrogatepass").split(" ", 2)
        return Value(kind, text, bare == "1")

    def _digest(self, purpose: str, data: bytes) -> str:
        # Not hmac.digest, which lets go of the interpreter's lock however short the data is.
        return hmac.new(self._digest_key, f"{purpose} ".encode() + data, "sha256").hexdigest()[:32]


def _binding(caller: str, token: str) -> bytes:
    return _encode(f"{_FORMAT} {caller} {token}")


def _packed(value: Value) -> bytes:
    return _encode(f"{value.kind} {value.bare:d} {value.text}")


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
