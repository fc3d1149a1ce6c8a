"""Ed25519 signatures on records. `cryptography` is imported on first use, not at start."""

import logging
from collections.abc import Collection
from functools import cached_property
from typing import TYPE_CHECKING, Self

from mantlet.audit.stored import line_of, parsed
from mantlet.model import Json, SetupError
from mantlet.protocol.strict import canonical
from mantlet.store import Store, notes
from mantlet.store.contract import READ_SECRET

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

SECRET = "audit.checkpoint"  # noqa: S105 (the name of the secret)
_CONTEXT = b"mantlet audit checkpoint\n"  # so that nothing else that the key signs passes for one
_PEM_BYTES = 65536
RECENT_CHECKPOINTS = 100
"""After a change of key, the warning ends once this many checkpoints have the new one."""

_LAST = "audit.signer"  # the public key of the last process to start, which may not have signed yet
_IN_STATE = "state"  # stands for the state's own key, which takes a slow import to spell out
_RECENT = f"""SELECT a.record FROM (
    SELECT chain, seq FROM audit_checkpoints ORDER BY time DESC LIMIT {RECENT_CHECKPOINTS}
) c JOIN audit a ON a.chain = c.chain AND a.seq = c.seq"""  # noqa: S608 - a constant


class Signer:
    """Holds the private key that signs checkpoints."""

    def __init__(self, seed: bytes) -> None:
        self._seed = seed

    @classmethod
    async def open(cls, key_file: str | None, store: Store) -> Self:
        return cls(await store.secret(SECRET)) if key_file is None else cls.from_file(key_file)

    @classmethod
    def from_file(cls, path: str) -> Self:
        from cryptography.exceptions import UnsupportedAlgorithm
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
        from cryptography.hazmat.primitives.serialization import load_pem_private_key

        remedy = "Make one with `openssl genpkey -algorithm ed25519 -out FILE`."
        try:
            with open(path, "rb") as file:
                key = load_pem_private_key(file.read(_PEM_BYTES), None)
        except OSError as error:
            raise SetupError(
                f"cannot read audit.key_file {path!r}: {error.strerror}. {remedy}"
            ) from None
        except (ValueError, TypeError, UnsupportedAlgorithm):
            key = None
        if not isinstance(key, Ed25519PrivateKey):
            raise SetupError(
                f"audit.key_file {path!r} is not an unencrypted Ed25519 key in PEM. {remedy}"
            )
        return cls(key.private_bytes_raw())

    @cached_property
    def _key(self) -> "Ed25519PrivateKey":
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

        return Ed25519PrivateKey.from_private_bytes(self._seed)

    def public(self) -> str:
        """The public key, as 64 hexadecimal digits."""
        return self._key.public_key().public_bytes_raw().hex()

    def sign(self, record: Json) -> Json:
        """`record`, with `key` and `signature` added."""
        record = {**record, "key": self.public()}
        return {**record, "signature": self._key.sign(_message(record)).hex()}


def signed_by(record: Json, keys: Collection[str]) -> bool:
    from cryptography.exceptions import InvalidSignature
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

    key, signature = record.get("key"), record.get("signature")
    if type(key) is not str or type(signature) is not str or key not in keys:
        return False
    try:
        raw = bytes.fromhex(signature)
        Ed25519PublicKey.from_public_bytes(bytes.fromhex(key)).verify(raw, _message(record))
    except (InvalidSignature, ValueError):
        return False
    return raw.hex() == signature  # another spelling would be a change that nobody signed


def public_key(text: bytes) -> str | None:
    """The key in `text`, which is what `Signer.public` gives or PEM. None if it is neither."""
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
    from cryptography.hazmat.primitives.serialization import load_pem_public_key

    try:
        if b"-----" in text:
            key = load_pem_public_key(text)
        else:
            key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(text.decode("utf-8-sig")))
    except (ValueError, UnsupportedAlgorithm):
        return None
    return key.public_bytes_raw().hex() if isinstance(key, Ed25519PublicKey) else None


def _message(record: Json) -> bytes:
    return _CONTEXT + canonical({k: v for k, v in record.items() if k not in ("signature", "hash")})


async def compare_keys(key_file: str | None, store: Store) -> None:
    """Warn if others on this state sign with another key. Go on, as that may be deliberate."""
    signer = await Signer.open(key_file, store)
    own = _IN_STATE if key_file is None else signer.public()
    last = {value for (value,) in await store.look_up(READ_SECRET, (_LAST,))}
    records = (parsed(line_of(record)) for (record,) in await store.look_up(_RECENT))
    keys = {str(record["key"]) for record in records if "key" in record}
    if last != {own}:
        await store.write(lambda tx: tx.execute(notes.WRITE, (_LAST, own)))
    others = last - {own}
    if keys:
        others |= keys - {signer.public()}
    if others:
        logging.getLogger("mantlet").warning(
            "this process signs the audit log with %s, but others on this state have used another "
            "key. Give every process the same audit.key_file. If you changed the key on purpose, "
            "give `mantlet audit verify` each public key with --key, or it reports tampering.",
            "the state's own key" if key_file is None else f"the key in {key_file}",
        )
