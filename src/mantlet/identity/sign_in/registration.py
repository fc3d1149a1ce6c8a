"""Which OAuth client Mantlet is at a provider, and how that client proves itself."""

import base64
import time
from urllib.parse import quote, urlsplit

from msgspec import Struct

from mantlet import __version__
from mantlet.config.auth import is_loopback
from mantlet.config.oauth import OAuthSettings
from mantlet.identity.sign_in import web
from mantlet.identity.sign_in.discovery import Provider
from mantlet.identity.sign_in.web import Reply, SignInError

DEVICE_GRANT = "urn:ietf:params:oauth:grant-type:device_code"
_NONE, _BASIC, _POST = "none", "client_secret_basic", "client_secret_post"


class Client(Struct, frozen=True):
    """A client at one provider. It is never shown to another."""

    provider: Provider
    id: str
    redirect_uri: str
    secret: str = ""
    method: str = _NONE
    """How the secret is sent."""
    is_dynamic: bool = False
    expires: float = 0
    """When the secret ends, in Unix seconds, or 0 for never."""

    def __repr__(self) -> str:
        return f"Client({self.id!r})"

    async def post(self, url: str, form: dict[str, str]) -> Reply:
        """Send a form to one of the provider's endpoints. Empty fields are left out."""
        headers = {}
        if self.method == _BASIC:  # RFC 6749, section 2.3.1: each half is encoded first
            pair = f"{quote(self.id, safe='')}:{quote(self.secret, safe='')}"
            headers["authorization"] = f"Basic {base64.b64encode(pair.encode()).decode()}"
        else:
            form = {**form, "client_id": self.id, "client_secret": self.secret}
        data = {name: value for name, value in form.items() if value}
        return await web.request(self.provider.reach, "POST", url, data=data, headers=headers)


class _Registered(Struct):
    client_id: str = ""
    client_secret: str | None = None
    client_secret_expires_at: float | None = None
    token_endpoint_auth_method: str | None = None
    error_description: str | None = None


async def register(
    provider: Provider,
    settings: OAuthSettings,
    redirect_uri: str,
    earlier: Client | None = None,
    *,
    for_device: bool = False,
) -> Client:
    """The configured client, or else a metadata document, or else a dynamic registration.

    `earlier` is the client that was last used for this server. It serves again if it fits.
    """
    metadata = provider.metadata
    has_moved = earlier is not None and earlier.provider.metadata.issuer != metadata.issuer
    if settings.client_id:
        if earlier and earlier.id == settings.client_id and has_moved and not settings.issuer:
            raise SignInError(
                "the server has moved to another provider than the one that knows "
                "oauth.client_id. If you expect that, name the new one as oauth.issuer",
                metadata.issuer,
            )
        method = _method(provider, _BASIC, _POST) if settings.client_secret else _NONE
        return Client(provider, settings.client_id, redirect_uri, settings.client_secret, method)
    if settings.client_metadata_url and metadata.client_id_metadata_document_supported:
        return Client(provider, settings.client_metadata_url, redirect_uri)
    if earlier and earlier.is_dynamic and not (has_moved or for_device):
        is_current = not earlier.expires or time.time() < earlier.expires
        if is_current and earlier.redirect_uri == redirect_uri:
            own = earlier.secret, earlier.method, True, earlier.expires
            return Client(provider, earlier.id, redirect_uri, *own)
    return await _register_dynamically(provider, redirect_uri, for_device=for_device)


async def _register_dynamically(
    provider: Provider, redirect_uri: str, *, for_device: bool
) -> Client:
    """RFC 7591."""
    remedy = "Register a client with the provider, and give it as oauth.client_id in the config"
    metadata = provider.metadata
    if not metadata.registration_endpoint:
        raise SignInError(f"the provider does not register clients by itself. {remedy}")
    grants = ["authorization_code", *[DEVICE_GRANT] * for_device]
    if "refresh_token" in (metadata.grant_types_supported or ["refresh_token"]):
        grants.append("refresh_token")
    method = _method(provider, _NONE, _BASIC, _POST)
    is_native = is_loopback(urlsplit(redirect_uri).hostname or "")
    description = {
        "client_name": "Mantlet",
        "software_version": __version__,
        "application_type": "native" if is_native else "web",
        "redirect_uris": [redirect_uri],
        "grant_types": grants,
        "response_types": ["code"],
        "token_endpoint_auth_method": method,
    }
    url = metadata.registration_endpoint
    reply = await web.request(provider.reach, "POST", url, json=description)
    answer = reply.read(_Registered) or _Registered()
    if reply.status not in (200, 201) or not answer.client_id:
        problem = f"the provider did not register Mantlet (HTTP {reply.status}). {remedy}"
        raise SignInError(problem, answer.error_description or "")
    secret = answer.client_secret or ""
    if not secret:
        method = _NONE
    elif answer.token_endpoint_auth_method in (_NONE, _BASIC, _POST):
        method = answer.token_endpoint_auth_method
    elif method == _NONE:  # it has issued a secret unasked
        method = _method(provider, _BASIC, _POST, _NONE)
    secret, expires = "" if method == _NONE else secret, answer.client_secret_expires_at or 0
    return Client(provider, answer.client_id, redirect_uri, secret, method, True, expires)


def _method(provider: Provider, *preferred: str) -> str:
    offered = provider.metadata.token_endpoint_auth_methods_supported or ()
    return next((method for method in preferred if method in offered), preferred[0])
