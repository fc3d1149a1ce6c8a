"""Proofs that a request comes from the holder of a token's key: RFC 9449, section 4.3."""

import contextlib
import hashlib
import logging
import time
from collections.abc import Collection, Mapping
from typing import Annotated

import msgspec
from joserfc.util import urlsafe_b64encode

from mantlet.config.auth import is_loopback
from mantlet.identity import urls
from mantlet.identity.jose import BadToken, Signed, public_key
from mantlet.model import Refused
from mantlet.store import Store, StoreError, Transaction

log = logging.getLogger("mantlet")

WINDOW_SECONDS = 60
"""How far a proof's `iat` may be from our clock, either way."""
KEEP_SECONDS = 300
"""How long a used proof outlives its window, for slow writes and for other gateways' clocks."""
SWEEP_SECONDS = 10
_FORGET = "DELETE FROM dpop_proofs WHERE id = ?"


class _Proof(msgspec.Struct):
    jti: Annotated[str, msgspec.Meta(min_length=1)]
    htm: str
    htu: str
    iat: float
    ath: str


class Proofs:
    """Checks DPoP proofs, and accepts each once."""

    def __init__(self, url: str, algorithms: Collection[str], store: Store) -> None:
        self._public = urls.target(url)
        self._algorithms = algorithms
        self._store = store
        self._sweep_at = 0.0

    async def consume(
        self, method: str, headers: Mapping[str, str], token: str, thumbprint: str
    ) -> None:
        """Accept the request's proof, once, or raise `Refused`."""
        proof = self._read(headers.get("dpop"), thumbprint)
        now = time.time()
        if proof.htm != method:
            raise _invalid("is for another HTTP method")
        if not self._is_here(urls.target(proof.htu), headers.get("host", "")):
            raise _invalid("is for another URL")
        if abs(now - proof.iat) > WINDOW_SECONDS:
            raise _invalid(f"was not made within {WINDOW_SECONDS} seconds of now")
        if proof.ath != _digest(token):
            raise _invalid("is for another token")
        await self._spend(_name(proof, thumbprint), proof.iat, now)

    async def give_back(self, headers: Mapping[str, str], thumbprint: str) -> None:
        """Undo the `consume` of this very request."""
        name = _name(self._read(headers.get("dpop"), thumbprint), thumbprint)
        with contextlib.suppress(StoreError):  # then the client must make a new one
            await self._store.write(lambda tx: tx.execute(_FORGET, (name,)))

    def _read(self, text: str | None, thumbprint: str) -> _Proof:
        if not text:
            raise _invalid("is missing")
        try:
            signed = Signed(text, self._algorithms)
        except BadToken as error:
            raise _invalid(str(error)) from None
        if signed.type != "dpop+jwt":
            raise _invalid("does not have the typ dpop+jwt")
        key = public_key(signed.header.get("jwk"))
        if key is None:
            raise _invalid("needs a jwk that is a public key and nothing more")
        if key.thumbprint() != thumbprint or not signed.is_signed_by(key):
            raise _invalid("is not signed by the key that the token is bound to")
        try:
            return msgspec.convert(signed.claims, _Proof)
        except msgspec.ValidationError:
            raise _invalid("needs jti, htm, htu, iat and ath") from None

    def _is_here(self, target: urls.Target | None, host: str) -> bool:
        if target is None:
            return False
        return target == self._public or (
            is_loopback(target[1]) and target == urls.target(f"http://{host}/mcp")
        )

    async def _spend(self, name: str, made: float, now: float) -> None:
        if sweep := now >= self._sweep_at:
            self._sweep_at = now + SWEEP_SECONDS

        def insert(tx: Transaction) -> bool:
            if sweep:
                tx.execute("DELETE FROM dpop_proofs WHERE expires < ?", (int(now),))
            return bool(
                tx.execute(
                    "INSERT INTO dpop_proofs (id, expires) VALUES (?, ?) "
                    "ON CONFLICT (id) DO NOTHING RETURNING id",
                    (name, int(made) + WINDOW_SECONDS + KEEP_SECONDS),
                )
            )

        try:
            first = await self._store.write(insert)
        except StoreError as error:
            log.warning("cannot record a DPoP proof: %s", error)
            raise Refused(
                "auth.unavailable", "proofs cannot be checked at present. Try again.", str(error)
            ) from None
        if not first:
            raise Refused("auth.replayed_proof", "the DPoP proof was used before. Make a new one.")


def _name(proof: _Proof, thumbprint: str) -> str:
    """Scoped to the key, so that nobody can use up another client's ids."""
    return _digest(f"{thumbprint}.{proof.jti}")


def _digest(text: str) -> str:
    return urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).decode()


def _invalid(problem: str) -> Refused:
    return Refused("auth.invalid_proof", f"the DPoP proof {problem}. Send a new one.")
