"""The `[auth]` table: whose tokens `mantlet serve` accepts."""

import re
from ipaddress import ip_address
from typing import Annotated, ClassVar, Literal, get_args
from urllib.parse import urlsplit

from msgspec import Meta
from msgspec.structs import replace

from mantlet.config.errors import ConfigError
from mantlet.config.expansion import existing, expand, http_host
from mantlet.config.section import Section

Algorithm = Literal[
    "RS256", "RS384", "RS512", "PS256", "PS384", "PS512",
    "ES256", "ES384", "ES512", "EdDSA", "Ed25519",
]  # fmt: skip
"""Asymmetric only: whoever can verify a token must not be able to make one."""

Claim = str | tuple[str, ...]
"""A claim's name, a dotted path to a nested one, or the steps of that path as a list."""

ClaimType = Literal["string", "integer", "boolean", "strings"]

# Scopes and the resource are quoted in WWW-Authenticate, so neither admits a quote or a space.
_SCOPE = re.compile(r"[\x21\x23-\x5b\x5d-\x7e]+")
_URL = re.compile(r"(?ai)https?://([\w.-]+|\[[\da-f:.]+\])(:\d{1,5})?(/[\w.~%!$&'()*+,;=:@/-]*)?")


class AuthSettings(Section, frozen=True, kw_only=True):
    """Whose tokens the HTTP endpoint accepts."""

    issuer: str
    """The identity provider that issues the tokens. It must equal a token's `iss` claim exactly, a
    trailing slash included."""
    audience: str
    """The name that the provider gives this gateway. It must equal a token's `aud` claim, or be
    listed in it."""
    resource: str | None = None
    """The public URL of the endpoint. The default is `audience`, so set this when `audience` is not
    that URL."""
    jwks_file: str | None = None
    """The path of a JWK set with the issuer's public keys. By default Mantlet discovers the keys
    from `issuer`."""
    algorithms: tuple[Algorithm, ...] = get_args(Algorithm)
    """The signature algorithms to accept. By default all that Mantlet supports are accepted."""
    leeway_seconds: Annotated[float, Meta(ge=0, le=300)] = 5
    """How many seconds the clocks may differ when Mantlet checks a token's `exp` and `nbf`
    claims."""
    subject_claim: Claim = "sub"
    """The claim that names the caller, who is the `User` in the policy. Choose one that users
    cannot edit."""
    teams_claim: Claim = "groups"
    """The claim that lists the caller's teams."""
    scopes_claim: Claim | None = None
    """The claim that lists the token's scopes. The default is `scope`, or else `scp`."""
    claims: dict[str, ClaimType] = {}
    """The name and type of each claim that the policy may read, such as `{ email = "string" }`. A
    token may lack one, but is refused if it has one of another type."""
    required_scopes: tuple[str, ...] = ()
    """The scopes that every token must have."""
    dpop: Literal["allowed", "required"] = "allowed"
    """With `"required"`, Mantlet refuses tokens that are not bound to the client's key by DPoP.
    With `"allowed"`, it accepts both kinds."""

    hints: ClassVar[dict[str, str]] = {
        "jwks_uri": "Remove it: the keys are discovered from issuer, or read from jwks_file.",
        "secret": "Tokens signed with a shared secret are not accepted. Use the issuer's keys.",
    }


def resolve(auth: AuthSettings, folder: str) -> AuthSettings:
    file, resource = auth.jwks_file, auth.resource
    auth = replace(
        auth,
        issuer=expand(auth.issuer, ("auth", "issuer")),
        audience=expand(auth.audience, ("auth", "audience")),
        resource=resource and expand(resource, ("auth", "resource")),
        jwks_file=None if file is None else existing("file", file, folder, ("auth", "jwks_file")),
    )
    for word in auth.__struct_fields__:
        if word != "required_scopes" and getattr(auth, word) in ("", ()):
            raise ConfigError(("auth", word), "empty. Give it a value.")
    if file is None and not (_is_url(auth.issuer) and is_safe_to_fetch(auth.issuer)):
        raise ConfigError(
            ("auth", "issuer"),
            "keys are discovered only from an https:// URL with no user, query or fragment "
            "(http:// on loopback). Mend it, or name a jwks_file.",
        )
    if not _is_url(auth.resource or auth.audience):
        raise ConfigError(
            ("auth", "resource" if resource else "audience"),
            "clients need the endpoint's public URL, with no user, query or fragment. "
            'Set resource = "https://HOST/mcp".',
        )
    if "" in auth.claims:
        raise ConfigError(("auth", "claims"), "a claim's name is empty. Give it one.")
    for n, scope in enumerate(auth.required_scopes):
        if not _SCOPE.fullmatch(scope):
            raise ConfigError(
                ("auth", "required_scopes", n),
                "not a scope. List each by itself, in ASCII with no space, quote or backslash.",
            )
        if scope == "offline_access":
            raise ConfigError(
                ("auth", "required_scopes", n),
                "offline_access asks for a refresh token, which MCP leaves to the client. "
                "Remove it.",
            )
    return auth


def is_safe_to_fetch(url: str) -> bool:
    """Whether nobody on the way can change the answer: TLS, or no network at all."""
    if not _is_url(url.partition("?")[0]):
        return False
    parts = urlsplit(url)
    return parts.scheme == "https" or is_loopback(parts.hostname or "")


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _is_url(text: str) -> bool:
    return bool(_URL.fullmatch(text) and http_host(text))
