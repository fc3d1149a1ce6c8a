"""Signed JSON and public keys, for tokens and proofs alike. joserfc does the cryptography."""

import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import msgspec
from joserfc.errors import JoseError
from joserfc.jwk import ECKey, JWKRegistry, OKPKey, RSAKey
from joserfc.jws import JWSRegistry
from joserfc.util import urlsafe_b64decode

from mantlet.model import Json

PublicKey = RSAKey | ECKey | OKPKey

MAX_LENGTH = 32 * 1024
_COMPACT = re.compile(r"[\w-]+\.[\w-]+\.[\w-]+", re.ASCII)
_PRIVATE_MEMBERS = frozenset({"d", "p", "q", "dp", "dq", "qi", "oth", "k"})
_RSA_BITS = range(2048, 8192 + 1)  # the upper end bounds what a proof can cost to verify
_object = msgspec.json.Decoder(Json).decode


class BadToken(Exception):
    """The message completes "the token ...", and quotes none of it."""


class Signed:
    """A compact JWS with an allowed algorithm. Trust `claims` only after `is_signed_by`."""

    def __init__(self, text: str, algorithms: Collection[str]) -> None:
        if len(text) > MAX_LENGTH:
            raise BadToken(f"is longer than {MAX_LENGTH} characters")
        if not _COMPACT.fullmatch(text):
            raise BadToken("is not a signed JWT")
        self._message, _, signature = text.encode().rpartition(b".")
        try:
            self.header, self.claims = (
                _object(urlsafe_b64decode(part)) for part in self._message.split(b".")
            )
            self._signature = urlsafe_b64decode(signature)
        except (ValueError, RecursionError, msgspec.DecodeError):
            raise BadToken("is not a signed JWT") from None
        name = self.header.get("alg")
        if not isinstance(name, str) or name not in algorithms:
            raise BadToken("is signed with an algorithm that is not allowed")
        if "crit" in self.header or "b64" in self.header:
            raise BadToken("needs a JWS extension that is not supported")
        self._algorithm = JWSRegistry.algorithms[name]

    @property
    def type(self) -> str:
        return str(self.header.get("typ", "")).lower().removeprefix("application/")

    def is_signed_by(self, key: PublicKey) -> bool:
        with suppress(JoseError, ValueError):
            self._algorithm.check_key(key)  # its type, curve, `use` and `alg`
            return self._algorithm.verify(self._message, self._signature, key)
        return False


def public_key(jwk: Any) -> PublicKey | None:
    """The key, unless it is private, symmetric, weak or malformed."""
    if not isinstance(jwk, dict) or not _PRIVATE_MEMBERS.isdisjoint(jwk):
        return None
    try:
        if jwk["kty"] == "RSA":
            modulus = int.from_bytes(urlsafe_b64decode(jwk["n"].encode()))
            if modulus.bit_length() not in _RSA_BITS:
                return None
        key = JWKRegistry.import_key(jwk)
    except (JoseError, ValueError, TypeError, LookupError, AttributeError):
        return None
    return key if isinstance(key, PublicKey) else None
