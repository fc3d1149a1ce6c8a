"""A server's `oauth` table: how Mantlet gets the token that it shows that server."""

import re
from typing import ClassVar, Literal
from urllib.parse import urlsplit

from msgspec.structs import replace

from mantlet.config.auth import is_loopback
from mantlet.config.errors import ConfigError, Key
from mantlet.config.expansion import expand, http_host
from mantlet.config.section import Section

SCOPE = r"[!#-\[\]-~]+"  # RFC 6749, section 3.3
_ABSOLUTE_URI = r"[A-Za-z][A-Za-z0-9+.-]*:[!\"$-~]+"  # RFC 8707 allows no fragment
EXCHANGES = ("token_exchange", "on_behalf_of")
"""The grants that trade a caller's own token for another."""
_OF_SIGN_IN = ("issuer", "client_metadata_url", "redirect_url", "share_sign_in")


class OAuthSettings(Section, frozen=True, kw_only=True):
    """How Mantlet gets its token for one server."""

    grant: Literal["authorization_code", "client_credentials", "token_exchange", "on_behalf_of"]
    """With `"authorization_code"`, a person signs in, as with no `oauth` table at all. With
    `"client_credentials"`, Mantlet gets one token of its own. With `"token_exchange"`, it
    exchanges each caller's token for one that is meant for this server. `"on_behalf_of"` is
    Microsoft Entra's form of that exchange."""
    token_url: str = ""
    """The provider's token endpoint. It must use https, or http on a loopback address. A sign-in
    discovers it, and every other grant needs it."""
    client_id: str = ""
    """Mantlet's client id at the provider. A sign-in without one registers a client itself."""
    client_secret: str = ""
    """Mantlet's client secret at the provider. Write `${VARIABLE}` to keep it out of the file. A
    sign-in can do without one."""
    scopes: tuple[str, ...] = ()
    """The scopes to ask for."""
    audience: str = ""
    """The provider's name for the server."""
    resource: str | None = None
    """The server's URI, to send in the token request. Without an `audience`, the default is the
    server's `url`. An empty string sends none."""
    issuer: str = ""
    """The only provider to accept for a sign-in. It may be on a private network."""
    client_metadata_url: str = ""
    """The https URL of a client ID metadata document that you host, for a sign-in at a provider
    that takes one."""
    redirect_url: str = ""
    """The loopback address to which the browser returns after `mantlet login`, if the client is
    registered with a fixed one. The default is `http://127.0.0.1:PORT/callback` on a free port."""
    share_sign_in: bool = False
    """Whether, with `[auth]`, every caller uses the sign-in that `mantlet login` has stored."""

    hints: ClassVar[dict[str, str]] = {
        "scope": 'Write scopes = ["one", "another"].',
        "scopes": 'Write scopes = ["one", "another"].',
    }


SIGN_IN = OAuthSettings(grant="authorization_code")
"""What holds for a remote server that has no `oauth` table."""


def resolve(oauth: OAuthSettings, key: Key) -> OAuthSettings:
    signs_in = oauth.grant == SIGN_IN.grant
    for word in ("token_url", "audience") if signs_in else _OF_SIGN_IN:
        if getattr(oauth, word):
            raise ConfigError((*key, word), f'has no use with grant = "{oauth.grant}". Remove it.')
    oauth = _for_sign_in(oauth, key) if signs_in else _for_token_endpoint(oauth, key)
    oauth = replace(
        oauth,
        audience=oauth.audience and _filled(oauth.audience, (*key, "audience")),
        resource=oauth.resource and _filled(oauth.resource, (*key, "resource")),
    )
    for n, scope in enumerate(oauth.scopes):
        if not re.fullmatch(SCOPE, scope):
            raise ConfigError((*key, "scopes", n), 'not one scope. Write ["one", "another"].')
    if oauth.resource and not re.fullmatch(_ABSOLUTE_URI, oauth.resource):
        raise ConfigError(
            (*key, "resource"), "not an absolute URI without a fragment. For a name, use audience."
        )
    if oauth.grant == "on_behalf_of" and (oauth.audience or oauth.resource or not oauth.scopes):
        raise ConfigError(
            (*key, "scopes"),
            'Entra names the server by a scope alone. Write scopes = ["api://ID/.default"], with '
            "no audience or resource.",
        )
    if oauth.grant == "token_exchange" and oauth.resource == "" and not oauth.audience:
        raise ConfigError(
            (*key, "resource"), "empty, so the token would be for no one server. Add an audience."
        )
    return oauth


def _for_token_endpoint(oauth: OAuthSettings, key: Key) -> OAuthSettings:
    for word in ("token_url", "client_id", "client_secret"):
        if not getattr(oauth, word):
            raise ConfigError((*key, word), f'missing or empty. grant = "{oauth.grant}" needs it.')
    return replace(
        oauth,
        token_url=_token_url(oauth.token_url, (*key, "token_url")),
        client_id=_filled(oauth.client_id, (*key, "client_id")),
        client_secret=_filled(oauth.client_secret, (*key, "client_secret")),
    )


def _for_sign_in(oauth: OAuthSettings, key: Key) -> OAuthSettings:
    readers = dict.fromkeys(("client_id", "client_secret"), _filled)
    readers |= dict.fromkeys(("issuer", "client_metadata_url", "redirect_url"), _token_url)
    written = {word: text for word in readers if (text := getattr(oauth, word))}
    oauth = replace(oauth, **{w: readers[w](text, (*key, w)) for w, text in written.items()})
    if oauth.client_secret and not oauth.client_id:
        raise ConfigError((*key, "client_secret"), "belongs to no client. Add client_id.")
    document, back = urlsplit(oauth.client_metadata_url), urlsplit(oauth.redirect_url)
    if oauth.client_metadata_url and (document.scheme != "https" or not document.path.strip("/")):
        raise ConfigError((*key, "client_metadata_url"), "write it as https://HOST/PATH.")
    if oauth.redirect_url and (back.scheme != "http" or not back.port or back.query):
        raise ConfigError((*key, "redirect_url"), "write it as http://127.0.0.1:PORT/PATH.")
    return oauth


def _filled(written: str, key: Key) -> str:
    value = expand(written, key)
    if not value or not value.isprintable():
        raise ConfigError(
            key, "empty, or holds a line break or the like. Correct it, or the variable in it."
        )
    return value


def _token_url(written: str, key: Key) -> str:
    url = _filled(written, key)
    if not http_host(url) or re.search(r"[ \\#]", url):
        raise ConfigError(key, "not an https URL. Write it as https://HOST/PATH.")
    parts = urlsplit(url)
    if "@" in parts.netloc:
        raise ConfigError(key, "holds a user or a password. Use client_id and client_secret.")
    if parts.scheme == "http" and not is_loopback(str(parts.hostname)):
        raise ConfigError(key, "would send secrets in the clear. Use https, or a loopback address.")
    return url
