"""The vault's keyed digests and its encryption. Each has its own key, derived from one secret."""

import hmac
import secrets
from collections.abc import Iterable
from typing import Any, Self

from mantlet.dlp import tokens
from mantlet.dlp.tokens import Value
from mantlet.dlp.vault.contract import damaged, log, newer_format
from mantlet.model import SetupError
from mantlet.store import Store, sealing
from mantlet.store.contract import READ_SECRET
from mantlet.store.key import NoKey, StateKey

_FORMAT, _RECORD_FORMAT = "1", "2"
RECORD_ID_BYTES = 14
"""With two bytes for a place in the record, they make one block of AES."""
_KEY_BYTES = range(32, 4097)


class VaultKeys:
    """Makes the digests that name a vault's rows, and seals its values."""

    def __init__(self, secret: bytes) -> None:
        self._digest_key = hmac.digest(secret, b"mantlet vault digests", "sha256")
        self._cipher_key = hmac.digest(secret, b"mantlet vault values", "sha256")
        self._record_key = hmac.digest(secret, b"mantlet vault records", "sha256")
        self._token_key = hmac.digest(secret, b"mantlet vault tokens", "sha256")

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

    def of_values(self, caller: str, values: Iterable[Value]) -> list[str]:
        return self._digests(f"value {caller}", map(_packed, values))

    def of_fingerprints(self, caller: str, fingerprints: Iterable[str]) -> list[str]:
        return self._digests(f"supplied {caller}", map(_encode, fingerprints))

    def notes_for(self, caller: str, values: Iterable[Value]) -> dict[Value, str]:
        """The note that would mark each value as the caller's own. None does for a look-alike."""
        real = [value for value in values if value.kind != tokens.LOOK_ALIKE]
        notes = self.of_fingerprints(caller, [tokens.fingerprint(value.text) for value in real])
        return dict(zip(real, notes, strict=True))

    def tokens_at(self, caller: str, kind: str, record_id: str, places: Iterable[int]) -> list[str]:
        """The tokens of these places in a record: its random id and the place, encrypted.

        Without the key they cannot be told from random ones, or from those of another record.
        """
        record = bytes.fromhex(record_id)
        blocks = b"".join([record + place.to_bytes(2) for place in places])
        return tokens.spelled(kind, self._token_cipher(caller).encryptor().update(blocks))

    def places_of(self, caller: str, given: Iterable[str]) -> dict[str, tuple[str, int]]:
        """The opposite. Any other token gives the id of a record that does not exist."""
        decrypt = self._token_cipher(caller).decryptor().update
        blocks = {token: decrypt(bits) for token in given if (bits := tokens.bits_of(token))}
        return {
            token: (block[:RECORD_ID_BYTES].hex(), int.from_bytes(block[RECORD_ID_BYTES:]))
            for token, block in blocks.items()
        }

    def seal(self, caller: str, token: str, value: Value) -> str:
        return _seal(_FORMAT, self._cipher_key, f"{caller} {token}", _packed(value))

    def unseal(self, caller: str, token: str, sealed: str) -> Value:
        packed = _unseal(_FORMAT, self._cipher_key, f"{caller} {token}", sealed)
        kind, bare, text = packed.decode(errors="surrogatepass").split(" ", 2)
        return Value(kind, text, bare == "1")

    def seal_record(self, salt: str, binding: str, data: bytes) -> str:
        return _seal(_RECORD_FORMAT, _derived(self._record_key, salt), binding, data)

    def unseal_record(self, salt: str, binding: str, sealed: str) -> bytes:
        return _unseal(_RECORD_FORMAT, _derived(self._record_key, salt), binding, sealed)

    def _token_cipher(self, caller: str) -> Any:
        from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

        # Each block is a message of its own, and no two are alike.
        return Cipher(algorithms.AES(_derived(self._token_key, caller)), modes.ECB())  # noqa: S305

    def _digests(self, purpose: str, messages: Iterable[bytes]) -> list[str]:
        """What `_digest` gives for each, in a third of the time."""
        from cryptography.hazmat.primitives import hashes
        from cryptography.hazmat.primitives.hmac import HMAC

        begun, digests = HMAC(self._digest_key, hashes.SHA256()), []
        begun.update(f"{purpose} ".encode())
        for message in messages:
            digest = begun.copy()
            digest.update(message)
            digests.append(digest.finalize()[:16].hex())
        return digests

    def _digest(self, purpose: str, data: bytes) -> str:
        # Not hmac.digest, which lets go of the interpreter's lock however short the data is.
        return hmac.new(self._digest_key, f"{purpose} ".encode() + data, "sha256").hexdigest()[:32]


def _derived(key: bytes, name: str) -> bytes:
    return hmac.new(key, name.encode(), "sha256").digest()


def _seal(version: str, key: bytes, binding: str, data: bytes) -> str:
    return f"{version}.{sealing.seal(key, data, _encode(f'{version} {binding}'))}"


def _unseal(version: str, key: bytes, binding: str, sealed: str) -> bytes:
    written, _, body = sealed.partition(".")
    if written != version:
        raise newer_format()
    try:
        return sealing.unseal(key, body, _encode(f"{version} {binding}"))
    except sealing.BrokenSeal:
        raise damaged() from None


def _packed(value: Value) -> bytes:
    return f"{value.kind} {'1' if value.bare else '0'} {value.text}".encode(
        "utf-8", "surrogatepass"
    )


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
