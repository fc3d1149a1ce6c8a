"""Names and encrypts what replicas share about one session or one suspended call.

Both the name and the key come from a secret that the client holds and that is never stored. So a
copy of the state gives away neither a usable session id nor what was said.
"""

import base64
import hmac
import os

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from mantlet.model import Refused

_FORMAT = "1"
_NONCE_BYTES = 12


class Topic:
    """`id` may be stored. Only who knows the secret can read or write under it."""

    def __init__(self, secret: str) -> None:
        self.id = hmac.digest(secret.encode(), b"id", "sha256").hex()
        self._cipher = AESGCM(hmac.digest(secret.encode(), b"key", "sha256"))

    def seal(self, plain: bytes) -> str:
        nonce = os.urandom(_NONCE_BYTES)
        data = nonce + self._cipher.encrypt(nonce, plain, None)
        return f"{_FORMAT}.{base64.b64encode(data).decode()}"

    def unseal(self, sealed: str) -> bytes:
        version, _, text = sealed.partition(".")
        if version != _FORMAT:
            raise Refused(
                "policy.state_unavailable",
                "a newer Mantlet stored this session. The operator must upgrade every replica.",
            )
        try:
            data = base64.b64decode(text)
            return self._cipher.decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], None)
        except (InvalidTag, ValueError):
            raise Refused(
                "wire.no_session", "its stored session is damaged. Send initialize again."
            ) from None
