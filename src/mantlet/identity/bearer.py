"""From a request's headers to its caller, as an OAuth resource server."""

import time
from collections import OrderedDict
from collections.abc import Mapping

from mantlet.config.auth import AuthSettings
from mantlet.identity import claims
from mantlet.identity.challenge import Challenge, ProtectedResource
from mantlet.identity.discovery import DiscoveredKeys
from mantlet.identity.dpop import Proofs
from mantlet.identity.jose import BadToken, Signed
from mantlet.identity.keys import FileKeys, IssuerKeys
from mantlet.model import Caller, Refused
from mantlet.store import Store

__all__ = ["Authenticator", "Challenge"]

CACHED_TOKENS = 4096


class Authenticator:
    """Serves one event loop. Raises `SetupError` if the key file or a scope is of no use."""

    def __init__(self, settings: AuthSettings, store: Store) -> None:
        self._settings = settings
        self._resource = ProtectedResource(settings)
        self.metadata = self._resource.metadata
        self.metadata_paths = self._resource.metadata_paths
        self._keys: IssuerKeys = (
            FileKeys(settings.jwks_file) if settings.jwks_file else DiscoveredKeys(settings.issuer)
        )
        self._proofs = Proofs(self._resource.url, settings.algorithms, store)
        self._required = frozenset(settings.required_scopes)
        # By Authorization header: what it grants, and the key set that vouched for it.
        self._seen: OrderedDict[str, tuple[claims.Grant, object]] = OrderedDict()

    async def authenticate(self, http_method: str, headers: Mapping[str, str]) -> Caller:
        """The caller, or raises `Challenge`. Header names are in lower case."""
        header = headers.get("authorization", "")
        try:
            grant = self._recall(header) or await self._verify(header)
            if grant.thumbprint is not None:
                await self._proofs.consume(
                    http_method, headers, _split(header)[1], grant.thumbprint
                )
            if not self._required <= grant.caller.scopes:
                raise Refused(
                    "auth.insufficient_scope", "the token lacks a required scope. Ask for it."
                )
        except Refused as refused:
            raise self._resource.challenge(refused, dpop=header[:5].lower() == "dpop ") from None
        return grant.caller

    async def close(self) -> None:
        self._seen.clear()
        await self._keys.close()

    def _recall(self, header: str) -> claims.Grant | None:
        if time.monotonic() >= self._keys.due:
            return None
        return self._cached(header)

    def _cached(self, header: str) -> claims.Grant | None:
        grant, keys = self._seen.get(header, (None, None))
        if grant is not None and keys is self._keys.current and time.time() < grant.until:
            return grant
        return None

    async def _verify(self, header: str) -> claims.Grant:
        scheme, text = _split(header)
        token = self._read(text)
        if time.monotonic() >= self._keys.due:
            await self._keys.refresh()
            if known := self._cached(header):
                return known
        if not self._keys.signed(token):
            tried = self._keys.current
            await self._keys.look_again()
            if self._keys.current is tried or not self._keys.signed(token):
                raise claims.invalid("is not signed by one of the issuer's keys")
        # Nothing is awaited from here on, so the keys that are noted are those that verified it.
        grant = claims.grant(text, token.claims, self._settings, time.time())
        self._check_binding(scheme, bound=grant.thumbprint is not None)
        self._seen[header] = grant, self._keys.current
        if len(self._seen) > CACHED_TOKENS:
            self._seen.popitem(last=False)
        return grant

    def _read(self, text: str) -> Signed:
        try:
            token = Signed(text, self._settings.algorithms)
        except BadToken as error:
            raise claims.invalid(str(error)) from None
        if not claims.is_access_token(token.type, token.claims):
            raise claims.invalid("is not an access token")
        return token

    def _check_binding(self, scheme: str, *, bound: bool) -> None:
        if bound and scheme != "dpop":
            raise Refused(
                "auth.dpop_required", "the token is bound to a key. Send it as DPoP, with a proof."
            )
        if not bound and (scheme == "dpop" or self._settings.dpop == "required"):
            raise Refused(
                "auth.dpop_required", "the token is not bound to a key. Get a DPoP-bound one."
            )


def _split(header: str) -> tuple[str, str]:
    scheme, _, text = header.strip(" ").partition(" ")
    scheme, text = scheme.lower(), text.lstrip(" ")
    if scheme not in ("bearer", "dpop") or not text:
        raise Refused("auth.missing_token", "send an access token in the Authorization header.")
    # Our server refuses a repeated header, but a proxy in front may have joined the two.
    if ", " in text:
        raise Refused("auth.invalid_request", "send one Authorization header, with one token.")
    return scheme, text
