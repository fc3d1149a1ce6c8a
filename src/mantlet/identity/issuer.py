"""Verifies one issuer's tokens, and remembers them for as long as its keys stay the same."""

import time
from collections import OrderedDict

from mantlet.config.auth import AuthSettings
from mantlet.identity import claims
from mantlet.identity.discovery import DiscoveredKeys
from mantlet.identity.jose import BadToken, Signed
from mantlet.identity.keys import FileKeys, IssuerKeys

CACHED_TOKENS = 4096


class Issuer:
    """`name` is its name in `auth.issuers`, or empty for the issuer in `[auth]` itself."""

    def __init__(self, auth: AuthSettings, name: str) -> None:
        self._auth = auth
        self._name = name
        self.settings = own = auth.every_issuer[name]
        table = f"auth.issuers.{name}" if name else "auth"
        self._keys: IssuerKeys = (
            FileKeys(own.jwks_file, table) if own.jwks_file else DiscoveredKeys(own.issuer)
        )
        # By token: what it grants, and the key set that vouched for it.
        self._seen: OrderedDict[str, tuple[claims.Grant, object]] = OrderedDict()

    async def recall(self, text: str) -> claims.Grant | None:
        """What a token grants, if today's keys have verified it before. May raise `Refused`."""
        if text in self._seen and time.monotonic() >= self._keys.due:
            await self._keys.refresh()
        grant, keys = self._seen.get(text, (None, None))
        if grant is not None and keys is self._keys.current and time.time() < grant.until:
            return grant
        return None

    async def verify(self, text: str) -> claims.Grant:
        """What a token grants, or raises `Refused`."""
        token = read(text, self.settings.algorithms)
        if time.monotonic() >= self._keys.due:
            await self._keys.refresh()
        if not self._keys.signed(token):
            tried = self._keys.current
            await self._keys.look_again()
            if self._keys.current is tried or not self._keys.signed(token):
                raise claims.invalid("is not signed by one of the issuer's keys")
        # Nothing is awaited from here on, so the keys that are noted are those that verified it.
        grant = claims.grant(text, token.claims, self._auth, time.time(), self._name)
        self._seen[text] = grant, self._keys.current
        if len(self._seen) > CACHED_TOKENS:
            self._seen.popitem(last=False)
        return grant

    async def close(self) -> None:
        self._seen.clear()
        await self._keys.close()


def read(text: str, algorithms: tuple[str, ...]) -> Signed:
    """An access token whose signature is yet to be checked, or raises `Refused`."""
    try:
        token = Signed(text, algorithms)
    except BadToken as error:
        raise claims.invalid(str(error)) from None
    if not claims.is_access_token(token.type, token.claims):
        raise claims.invalid("is not an access token")
    return token
