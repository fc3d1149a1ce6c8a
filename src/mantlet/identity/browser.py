"""Finds out who is at a browser, by a sign-in at the provider that `[auth]` names.

The provider issues an access token for the gateway, which is checked like an MCP client's. So the
person has the same id in both. An ID token would not do: many providers give it another `sub`.
"""

import time
from typing import NamedTuple

from mantlet.config.auth import AuthSettings
from mantlet.config.oauth import OAuthSettings
from mantlet.identity.bearer import Authenticator
from mantlet.identity.discovery import FRESH_SECONDS, metadata_urls
from mantlet.identity.sign_in import flow, web
from mantlet.identity.sign_in.discovery import Metadata, Provider
from mantlet.identity.sign_in.registration import Client, register
from mantlet.identity.sign_in.web import Reach, SignInError
from mantlet.model import Caller, Refused, SetupError


class Begun(NamedTuple):
    """Keep it where only the browser that began the sign-in has it, such as in a sealed cookie."""

    state: str
    verifier: str


class BrowserSignIn:
    """Keeps nothing between its two steps, so replicas may share them. Both raise `SignInError`."""

    def __init__(self, auth: AuthSettings, tokens: Authenticator, redirect_uri: str) -> None:
        if auth.browser is None:
            raise SetupError("signing in with a browser needs a client. Add [auth.browser].")
        self._auth, self._browser = auth, auth.browser
        self._tokens, self._redirect_uri = tokens, redirect_uri
        usual = auth.required_scopes if auth.advertised_scopes is None else auth.advertised_scopes
        self._scopes = self._browser.scopes or tuple(dict.fromkeys(("openid", *usual)))
        self._known: tuple[Client, float] | None = None

    async def begin(self, *, afresh: bool = False) -> tuple[str, Begun]:
        """Where to send the browser. `afresh` has the provider ask even a person it knows."""
        url, pending = flow.begin(await self._client(), self._scopes)
        if afresh:
            url, _, other = url.partition("&prompt=")  # if there is one, it comes last
            url += f"&prompt=login%20{other}" if other else "&prompt=login"
        return url, Begun(pending.state, pending.verifier)

    async def finish(self, begun: Begun, query: str) -> Caller:
        """`query` is that of the address to which the provider sent the browser back."""
        pending = flow.Pending(await self._client(), self._scopes, *begun)
        try:
            return await self._tokens.caller_of((await flow.finish(pending, query)).access)
        except Refused as refused:
            raise SignInError(
                f"the provider's token is not one that this gateway accepts ({refused.rule}). "
                "The operator must check the scopes and the resource in auth.browser"
            ) from None

    async def _client(self) -> Client:
        if self._known is None or self._known[1] < time.monotonic():
            browser, reach = self._browser, Reach.of(self._auth.issuer)
            resource = self._auth.url if browser.resource is None else browser.resource
            provider = Provider(await self._metadata(reach), resource, self._scopes, reach)
            settings = OAuthSettings(
                grant="authorization_code",
                client_id=browser.client_id,
                client_secret=browser.client_secret,
            )
            client = await register(provider, settings, self._redirect_uri)
            self._known = client, time.monotonic() + FRESH_SECONDS
        return self._known[0]

    async def _metadata(self, reach: Reach) -> Metadata:
        for url in metadata_urls(self._auth.issuer):
            metadata = (await web.request(reach, "GET", url)).read(Metadata)
            if metadata is not None and metadata.issuer == self._auth.issuer:
                return metadata
        raise SignInError("the provider publishes no metadata. The operator must check auth.issuer")
