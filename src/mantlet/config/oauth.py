"""A server's `oauth` table: how Mantlet gets the token that it shows that server."""

import re
from typing import ClassVar, Literal
from urllib.parse import urlsplit

from msgspec.structs import replace

from mantlet.config.auth import is_loopback
from mantlet.config.errors import ConfigError, Key
from mantlet.config.expansion import expand, http_host
from mantlet.config.section import Section

_SCOPE = r"[!#-\[\]-~]+"  # RFC 6749, section 3.3
_ABSOLUTE_URI = r"[A-Za-z][A-Za-z0-9+.-]*:[!\"$-~]+"  # RFC 8707 allows no fragment


class OAuthSettings(Section, frozen=True, kw_only=True):
    """How Mantlet gets its token for one server."""

    grant: Literal["client_credentials", "token_exchange"]
    """With `"client_credentials"`, Mantlet gets one token of its own. With `"token_exchange"`, it
    exchanges each caller's token for one that is meant for this server."""
    token_url: str
    """The provider's token endpoint. It must use https, or http on a loopback address."""
    client_id: str
    """Mantlet's client id at the provider."""
    client_secret: str
    """Mantlet's client secret at the provider. Write `${VARIABLE}` to keep it out of the file."""
    scopes: tuple[str, ...] = ()
    """The scopes to ask for."""
    audience: str = ""
    """The provider's name for the server."""
    resource: str | None = None
    """The server's URI, to send in the token request. Without an `audience`, the default is the
    server's `url`. An empty string sends none."""

    hints: ClassVar[dict[str, str]] = {
        "scope": 'Write scopes = ["one", "another"].',
        "scopes": 'Write scopes = ["one", "another"].',
    }


def resolve(oauth: OAuthSettings, key: Key) -> OAuthSettings:
    oauth = replace(
        oauth,
        token_url=_token_url(oauth.token_url, (*key, "token_url")),
        client_id=_filled(oauth.client_id, (*key, "client_id")),
        client_secret=_filled(oauth.client_secret, (*key, "client_secret")),
        audience=oauth.audience and _filled(oauth.audience, (*key, "audience")),
        resource=oauth.resource and _filled(oauth.resource, (*key, "resource")),
    )
    for n, scope in enumerate(oauth.scopes):
        if not re.fullmatch(_SCOPE, scope):
            raise ConfigError((*key, "scopes", n), 'not one scope. Write ["one", "another"].')
    if oauth.resource and not re.fullmatch(_ABSOLUTE_URI, oauth.resource):
        raise ConfigError(
            (*key, "resource"), "not an absolute URI without a fragment. For a name, use audience."
        )
    if oauth.grant == "token_exchange" and oauth.resource == "" and not oauth.audience:
        raise ConfigError(
            (*key, "resource"), "empty, so the token would be for no one server. Add an audience."
        )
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
