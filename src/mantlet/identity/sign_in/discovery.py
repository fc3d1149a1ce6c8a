"""Finds a server's provider (RFC 9728), and the provider's endpoints (RFC 8414 and OpenID)."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar
from urllib.parse import urljoin, urlsplit

from msgspec import Struct
from msgspec.structs import replace

from mantlet.config.oauth import OAuthSettings
from mantlet.identity.challenge import WELL_KNOWN
from mantlet.identity.discovery import metadata_urls
from mantlet.identity.sign_in import web
from mantlet.identity.sign_in.challenge import Challenge, bearer_challenge, scopes_in
from mantlet.identity.sign_in.web import ProviderGuard, Reach, Reply, SignInError, Zone
from mantlet.identity.urls import canonical, target

T = TypeVar("T")

_REDIRECTS = 3
_PING = {"jsonrpc": "2.0", "id": 0, "method": "ping"}
_PING_HEADERS = {"accept": "application/json, text/event-stream"}


class Metadata(Struct, frozen=True):
    """What a provider says of itself, under the names of RFC 8414."""

    issuer: str
    token_endpoint: str
    authorization_endpoint: str | None = None
    registration_endpoint: str | None = None
    revocation_endpoint: str | None = None
    device_authorization_endpoint: str | None = None
    scopes_supported: tuple[str, ...] | None = None
    grant_types_supported: tuple[str, ...] | None = None
    code_challenge_methods_supported: tuple[str, ...] | None = None
    token_endpoint_auth_methods_supported: tuple[str, ...] | None = None
    client_id_metadata_document_supported: bool | None = None
    authorization_response_iss_parameter_supported: bool | None = None


class Provider(Struct, frozen=True):
    """Where one server's tokens come from."""

    metadata: Metadata
    resource: str
    """The server's name in requests for a token (RFC 8707)."""
    scopes: tuple[str, ...]
    """What to ask for in a first sign-in."""
    reach: Reach


class _Resource(Struct):
    resource: str
    authorization_servers: tuple[str, ...]
    scopes_supported: tuple[str, ...] | None = None


async def discover(
    server_url: str,
    settings: OAuthSettings,
    challenge: Challenge | None = None,
    headers: Mapping[str, str] | None = None,
) -> Provider:
    """`challenge` is one that a call has drawn. `headers` are sent to the server alone."""
    # 1. Ask the server without a token. That also shows where it is.
    reach = Reach.of(server_url, settings.issuer)
    sent = {**(headers or {}), **_PING_HEADERS}
    reply, zone = await _knock(reach, "POST", server_url, headers=sent, json=_PING)
    if reply.status in (400, 404, 405):  # the older transport takes only a GET here
        reply, _ = await _knock(reach, "GET", server_url, headers=sent)
    if reach.zone == "public":
        reach = replace(reach, zone=zone)
    first = bearer_challenge(reply.challenge) or Challenge()
    challenge = challenge or first

    # 2. Its metadata names the provider. In revision 2025-03-26 it had none, and was its own.
    named = first.resource_metadata or challenge.resource_metadata
    resource = await _first(reach, _resource_urls(server_url, named), _Resource)
    if resource is not None:
        if not covers(resource.resource, server_url):
            problem = "the server's metadata is for another server. Check its url"
            raise SignInError(problem, resource.resource)
        metadata = await _metadata(reach, _issuer(resource, settings))
    elif settings.issuer:
        metadata = await _metadata(reach, settings.issuer)
    else:
        metadata = await _own_metadata(reach, server_url, is_guarded=reply.status == 401)
    _check(metadata, reach, is_named=bool(settings.issuer))

    # 3. The config's scopes come first, then the challenge's, then all that the server lists.
    listed = scopes_in(" ".join(resource.scopes_supported or ())) if resource else ()
    scopes = settings.scopes or first.scopes or challenge.scopes or listed
    name = resource.resource if resource else canonical(server_url)
    return Provider(
        metadata, name if settings.resource is None else settings.resource, scopes, reach
    )


def covers(resource: str, server_url: str) -> bool:
    """Whether `resource` is the server, or a folder above it at the same origin."""
    above, server = target(resource), target(canonical(server_url))
    if above is None or server is None or above[:3] != server[:3]:
        return False
    return f"{server[3]}/".startswith(f"{above[3].rstrip('/')}/")


async def _knock(reach: Reach, method: str, url: str, **options: Any) -> tuple[Reply, Zone]:
    """Ask the server itself. As for a call, a 307 or 308 is followed within its origin."""
    reply, zone = await web.locate(reach, method, url, read_body=False, **options)
    for _ in range(_REDIRECTS):
        moved = _joined(url, reply.location)
        if reply.status not in (307, 308) or not (target(moved) and covers(_origin(url), moved)):
            break
        url = moved
        reply = await web.request(reach, method, url, read_body=False, **options)
    return reply, zone


def _resource_urls(server_url: str, named: str) -> list[str]:
    origin, path = _origin(server_url), urlsplit(server_url).path.rstrip("/")
    urls = (named, f"{origin}{WELL_KNOWN}{path}", f"{origin}{WELL_KNOWN}")
    return list(dict.fromkeys(filter(None, urls)))


def _issuer(resource: _Resource, settings: OAuthSettings) -> str:
    for issuer in resource.authorization_servers:
        if not settings.issuer or _is_same_issuer(issuer, settings.issuer):
            return issuer
    problem = "the server names no provider, or not the one in oauth.issuer. Check that key"
    raise SignInError(problem, " ".join(resource.authorization_servers))


async def _metadata(reach: Reach, issuer: str) -> Metadata:
    ProviderGuard(reach).accept(issuer)
    if target(issuer) is None:
        raise SignInError("the server's provider has no usable URL. Tell its operator", issuer)
    metadata = await _first(reach, metadata_urls(issuer), Metadata)
    if metadata is None:
        raise SignInError("the server's provider publishes no metadata. Tell its operator", issuer)
    if not _is_same_issuer(metadata.issuer, issuer):
        problem = "the provider's metadata is for another issuer. Tell the server's operator"
        raise SignInError(problem, f"{metadata.issuer} instead of {issuer}")
    return metadata


async def _own_metadata(reach: Reach, server_url: str, *, is_guarded: bool) -> Metadata:
    origin = _origin(server_url)
    if metadata := await _first(reach, metadata_urls(origin), Metadata):
        if not covers(origin, metadata.issuer):
            problem = "the server's metadata is for another issuer. Name that as oauth.issuer"
            raise SignInError(problem, metadata.issuer)
        return metadata
    if not is_guarded:
        raise SignInError("the server offers no sign-in, and asks for none. Check its url")
    endpoints = (f"{origin}/{path}" for path in ("token", "authorize", "register"))
    token, authorize, register = endpoints
    return Metadata(origin, token, authorize, register, code_challenge_methods_supported=("S256",))


def _check(metadata: Metadata, reach: Reach, *, is_named: bool) -> None:
    guard = ProviderGuard(reach)
    for url in filter(None, (metadata.token_endpoint, metadata.authorization_endpoint)):
        guard.accept(url)
    # Some providers have PKCE and do not say so. The config can vouch for one by naming it.
    methods = metadata.code_challenge_methods_supported
    if "S256" not in (methods or ()) and not (is_named and methods is None):
        raise SignInError(
            "the provider does not say that it has PKCE with S256. If you know that it has, "
            "name it as oauth.issuer in the config",
            metadata.issuer,
        )


async def _first(reach: Reach, urls: Iterable[str], shape: type[T]) -> T | None:
    """The first document that is there. Each redirect is checked like the URL before it."""
    for url in urls:
        reply = await web.request(reach, "GET", url)
        for _ in range(_REDIRECTS):
            if 300 <= reply.status < 400 and reply.location:
                url = _joined(url, reply.location)
                reply = await web.request(reach, "GET", url)
        if reply.status >= 500:  # which must not be taken for a server of an older revision
            raise SignInError(f"the sign-in's metadata gave HTTP {reply.status}. Try later", url)
        if reply.status == 200 and (document := reply.read(shape)) is not None:
            return document
    return None


def _joined(url: str, location: str) -> str:
    try:
        return urljoin(url, location)
    except ValueError:
        return location  # which the guard refuses


def _is_same_issuer(one: str, other: str) -> bool:
    """Letter for letter, but for the slash that libraries put after a bare host."""
    return one == other or (
        one.removesuffix("/") == other.removesuffix("/") and one.removesuffix("/").count("/") == 2
    )


def _origin(url: str) -> str:
    return "/".join(canonical(url).split("/")[:3])
