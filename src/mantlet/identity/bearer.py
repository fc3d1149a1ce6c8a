"""From a request's headers to its caller, as an OAuth resource server."""

import contextlib
from collections.abc import Mapping

from mantlet.config.auth import ALGORITHMS, AuthSettings
from mantlet.identity import api_keys, claims
from mantlet.identity.challenge import Challenge, ProtectedResource
from mantlet.identity.dpop import Proofs
from mantlet.identity.issuer import Issuer, read
from mantlet.model import Caller, Refused
from mantlet.store import Store

__all__ = ["Authenticator", "Challenge"]


class Authenticator:
    """Serves one event loop. Raises `SetupError` if a key file is of no use."""

    def __init__(self, settings: AuthSettings, store: Store) -> None:
        self._settings = settings
        self._resource = ProtectedResource(settings)
        self.metadata = self._resource.metadata
        self.metadata_paths = self._resource.metadata_paths
        self._issuers = [Issuer(settings, name) for name in settings.every_issuer]
        self._api_keys = api_keys.ApiKeys(store) if settings.api_keys else None
        self._proofs = Proofs(settings.url, settings.algorithms, store)

    async def authenticate(self, http_method: str, headers: Mapping[str, str]) -> Caller:
        """The caller, or raises `Challenge`. Header names are in lower case."""
        header = headers.get("authorization", "")
        try:
            scheme, text = _split(header)
            if self._api_keys and (text.startswith(api_keys.PREFIX) or not self._issuers):
                caller = await self._api_keys.caller(text)
                needs_dpop = self._settings.needs_dpop(caller.teams)
                _check_binding(scheme, is_bound=False, needs_dpop=needs_dpop)
                return caller
            grant = await self._grant(text)
            is_bound = grant.thumbprint is not None
            _check_binding(scheme, is_bound=is_bound, needs_dpop=grant.needs_dpop)
            if grant.thumbprint is not None:
                await self._proofs.consume(http_method, headers, text, grant.thumbprint)
            return _if_in_scope(grant)
        except Refused as refused:
            raise self._resource.challenge(refused, dpop=header[:5].lower() == "dpop ") from None

    async def give_back_proof(self, headers: Mapping[str, str]) -> None:
        """For a request that was authenticated and then did nothing, so it may be sent again."""
        scheme, text = _split(headers["authorization"])
        if scheme == "dpop":
            with contextlib.suppress(Refused):  # its token has expired meanwhile
                if thumbprint := (await self._grant(text)).thumbprint:
                    await self._proofs.give_back(headers, thumbprint)

    async def caller_of(self, text: str) -> Caller:
        """For a token that Mantlet has itself got from an issuer, so it needs no proof."""
        return _if_in_scope(await self._grant(text))

    async def close(self) -> None:
        for issuer in self._issuers:
            await issuer.close()

    async def _grant(self, text: str) -> claims.Grant:
        for issuer in self._issuers:
            if known := await issuer.recall(text):
                return known
        # The token only chooses whose keys must have signed it.
        named = read(text, ALGORITHMS).claims.get("iss")
        for issuer in self._issuers:
            if issuer.settings.issuer == named or len(self._issuers) == 1:
                return await issuer.verify(text)
        raise claims.wrong_issuer()


def _if_in_scope(grant: claims.Grant) -> Caller:
    if grant.lacks_scope:
        raise Refused("auth.insufficient_scope", "the token lacks a required scope. Ask for it.")
    return grant.caller


def _check_binding(scheme: str, *, is_bound: bool, needs_dpop: bool) -> None:
    if is_bound and scheme != "dpop":
        raise Refused(
            "auth.dpop_required", "the token is bound to a key. Send it as DPoP, with a proof."
        )
    if not is_bound and (scheme == "dpop" or needs_dpop):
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
