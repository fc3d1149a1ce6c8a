"""Names and encrypts what replicas share about one session or one suspended call.

Both the name and the key come from a secret that the client holds and that is never stored. So a
copy of the state gives away neither a usable session id nor what was said.
"""

import hmac

from mantlet.model import Refused
from mantlet.store import sealing

_FORMAT = "1"


class Topic:
    """`id` may be stored. Only who knows the secret can read or write under it."""

    def __init__(self, secret: str) -> None:
        self.id = hmac.digest(secret.encode(), b"id", "sha256").hex()
        self._key = hmac.digest(secret.encode(), b"key", "sha256")

    def seal(self, plain: bytes) -> str:
        return f"{_FORMAT}.{sealing.seal(self._key, plain, self.id.encode())}"

    def unseal(self, sealed: str) -> bytes:
        version, _, text = sealed.partition(".")
        if version != _FORMAT:
            raise Refused(
                "policy.state_unavailable",
                "a newer Mantlet stored this session. The operator must upgrade every replica.",
            )
        try:
            return sealing.unseal(self._key, text, self.id.encode())
        except sealing.BrokenSeal:
            raise Refused(
                "wire.no_session", "its stored session is damaged. Send initialize again."
            ) from None
