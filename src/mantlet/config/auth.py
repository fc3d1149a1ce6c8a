"""The `[auth]` table: whose tokens `mantlet serve` accepts."""

import re
from collections.abc import Iterable
from ipaddress import ip_address
from typing import Annotated, ClassVar, Literal, TypeVar, get_args
from urllib.parse import urlsplit

from msgspec import Meta
from msgspec.structs import replace

from mantlet.config.errors import ConfigError, Key
from mantlet.config.expansion import existing, expand, http_host
from mantlet.config.section import Section

Algorithm = Literal[
    "RS256", "RS384", "RS512", "PS256", "PS384", "PS512",
    "ES256", "ES384", "ES512", "EdDSA", "Ed25519",
]  # fmt: skip
"""Asymmetric only: whoever can verify a token must not be able to make one."""
ALGORITHMS: tuple[Algorithm, ...] = get_args(Algorithm)

Claim = str | tuple[str, ...]
"""A claim's name, a dotted path to a nested one, or the steps of that path as a list."""

ClaimType = Literal["string", "integer", "boolean", "strings"]

KEY_HOLDERS = "key"
"""Stands before the name of an API key's holder, as an issuer's name does before its subjects."""
_TAKEN_NAMES = (KEY_HOLDERS, "local", "oauth", "server")
_ISSUER_NAME = re.compile(r"[a-z][a-z0-9_-]{0,31}")

# Scopes and the resource are quoted in WWW-Authenticate, so neither admits a quote or a space.
_SCOPE = re.compile(r"[\x21\x23-\x5b\x5d-\x7e]+")
_URL = re.compile(r"(?ai)https?://([\w.-]+|\[[\da-f:.]+\])(:\d{1,5})?(/[\w.~%!$&'()*+,;=:@/-]*)?")


class IssuerSettings(Section, frozen=True, kw_only=True):
    """An identity provider, and how to read its tokens."""

    issuer: str = ""
    """The identity provider that issues the tokens. It must equal a token's `iss` claim exactly, a
    trailing slash included."""
    audience: str = ""
    """The name that the provider gives this gateway. It must equal a token's `aud` claim, or be
    listed in it."""
    jwks_file: str | None = None
    """The path of a JWK set with the issuer's public keys. By default Mantlet discovers the keys
    from `issuer`."""
    algorithms: tuple[Algorithm, ...] = ALGORITHMS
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
    required_scopes: tuple[str, ...] | None = None
    """The scopes that every token must have, as they stand in the token. The default for a further
    issuer is those of `[auth]`."""

    hints: ClassVar[dict[str, str]] = {
        "jwks_uri": "Remove it: the keys are discovered from issuer, or read from jwks_file.",
        "secret": "Tokens signed with a shared secret are not accepted. Use the issuer's keys.",
    }


class BrowserSettings(Section, frozen=True, kw_only=True):
    """The client with which the gateway signs people in to its pages."""

    client_id: str
    """The id of a client at `issuer`, with the gateway's `/accounts/signed-in` as redirect URI."""
    client_secret: str = ""
    """That client's secret, if it has one. Write `${VARIABLE}` to keep it out of the file."""
    scopes: tuple[str, ...] = ()
    """The scopes that get this client an access token for the gateway. The default is `openid` and
    the scopes that clients are told to ask for."""
    resource: str | None = None
    """The resource to ask for. The default is the endpoint's public URL. An empty string sends
    none."""


class AuthSettings(IssuerSettings, frozen=True, kw_only=True):
    """Whose tokens and keys the HTTP endpoint accepts. It needs `issuer` and `audience`, or
    `issuers`, or `api_keys`."""

    required_scopes: tuple[str, ...] = ()
    """The scopes that every token must have, as they stand in the token."""
    advertised_scopes: tuple[str, ...] | None = None
    """The scopes that clients are told to ask for. The default is `required_scopes`. Entra wants
    `api://APP/x` here, and puts only `x` in the token."""
    resource: str | None = None
    """The public URL of the endpoint. The default is `audience`, so set this when `audience` is not
    that URL."""
    claims: dict[str, ClaimType] = {}
    """The name and type of each claim that the policy may read, such as `{ email = "string" }`. A
    token may lack one, but is refused if it has one of another type."""
    dpop: Literal["allowed", "required"] = "allowed"
    """With `"required"`, Mantlet refuses tokens that are not bound to the client's key by DPoP.
    With `"allowed"`, it accepts both kinds."""
    dpop_teams: tuple[str, ...] = ()
    """The teams whose members must use DPoP, even if `dpop` is `"allowed"`."""
    issuers: dict[str, IssuerSettings] = {}
    """Further issuers, by a name of your choice. The policy knows their subjects and teams as
    `NAME:subject` and `NAME:team`."""
    api_keys: bool = False
    """Whether to accept the keys that `mantlet keys create` makes. The policy knows their holders
    as `key:NAME`."""
    browser: BrowserSettings | None = None
    """This table lets people sign in at `issuer` with a browser, to connect their own accounts."""

    @property
    def url(self) -> str:
        """The endpoint's public URL. With API keys alone, it may be empty."""
        return self.resource or self.audience

    @property
    def base_url(self) -> str:
        """The public URL of the gateway, which a proxy may have put under a path."""
        return self.url.rstrip("/").removesuffix("/mcp")

    @property
    def every_issuer(self) -> dict[str, IssuerSettings]:
        """By name, which is empty for the issuer in `[auth]` itself."""
        return {"": self, **self.issuers} if self.issuer else self.issuers

    def owner_of(self, word: str) -> str:
        """The further issuer, or `KEY_HOLDERS`, whose name starts this subject or team, if any."""
        name, colon, _ = word.partition(":")
        is_known = name in self.issuers or (self.api_keys and name == KEY_HOLDERS)
        return name if colon and is_known else ""

    def needs_dpop(self, teams: Iterable[str]) -> bool:
        """Whether a member of these teams must prove that a token is their own."""
        return self.dpop == "required" or any(team in self.dpop_teams for team in teams)


S = TypeVar("S", bound=IssuerSettings)


def resolve(auth: AuthSettings, folder: str) -> AuthSettings:
    key = ("auth",)
    if auth.issuer or auth.audience or auth.jwks_file or not (auth.issuers or auth.api_keys):
        auth = _issuer(auth, folder, key)
    auth = replace(
        auth,
        resource=auth.resource and expand(auth.resource, (*key, "resource")),
        issuers={
            name: _issuer(own, folder, (*key, "issuers", name))
            for name, own in auth.issuers.items()
        },
    )
    if auth.resource == "":
        raise ConfigError((*key, "resource"), "empty. Give it a value.")
    if (auth.every_issuer or auth.url) and not _is_url(auth.url):
        raise ConfigError(
            (*key, "audience" if auth.audience and not auth.resource else "resource"),
            "clients need the endpoint's public URL, with no user, query or fragment. "
            'Set resource = "https://HOST/mcp".',
        )
    if "" in auth.claims:
        raise ConfigError((*key, "claims"), "a claim's name is empty. Give it one.")
    if auth.api_keys and auth.dpop == "required":
        raise ConfigError(
            (*key, "api_keys"),
            'dpop = "required" would refuse every key. Require it of some, with dpop_teams.',
        )
    for word in ("required_scopes", "advertised_scopes"):
        _check_scopes(getattr(auth, word), (*key, word))
    _check_apart(auth)
    return replace(auth, browser=auth.browser and _browser(auth, auth.browser))


def _browser(auth: AuthSettings, browser: BrowserSettings) -> BrowserSettings:
    key = "auth", "browser"
    if not (is_safe_to_fetch(auth.url) and is_safe_to_fetch(auth.issuer)):
        raise ConfigError(
            key, "a browser would send secrets in the clear. Give auth an https issuer and URL."
        )
    words = (word for word in ("client_id", "client_secret", "resource") if getattr(browser, word))
    browser = replace(browser, **{w: expand(getattr(browser, w), (*key, w)) for w in words})
    if not browser.client_id:
        raise ConfigError((*key, "client_id"), "empty. Give it a value.")
    for n, scope in enumerate(browser.scopes):
        if not _SCOPE.fullmatch(scope):
            raise ConfigError((*key, "scopes", n), 'not one scope. Write ["one", "another"].')
    return browser


def is_scope(text: str) -> bool:
    return bool(_SCOPE.fullmatch(text))


def _issuer(own: S, folder: str, key: Key) -> S:
    for word in ("issuer", "audience"):
        if not getattr(own, word):
            raise ConfigError((*key, word), "missing. Add it.")
    file = own.jwks_file
    own = replace(
        own,
        issuer=expand(own.issuer, (*key, "issuer")),
        audience=expand(own.audience, (*key, "audience")),
        jwks_file=None if file is None else existing("file", file, folder, (*key, "jwks_file")),
    )
    for word in IssuerSettings.__struct_fields__:
        if word != "required_scopes" and getattr(own, word) in ("", ()):
            raise ConfigError((*key, word), "empty. Give it a value.")
    if file is None and not (_is_url(own.issuer) and is_safe_to_fetch(own.issuer)):
        raise ConfigError(
            (*key, "issuer"),
            "keys are discovered only from an https:// URL with no user, query or fragment "
            "(http:// on loopback). Mend it, or name a jwks_file.",
        )
    _check_scopes(own.required_scopes, (*key, "required_scopes"))
    return own


def _check_scopes(scopes: tuple[str, ...] | None, key: Key) -> None:
    for n, scope in enumerate(scopes or ()):
        if not is_scope(scope):
            raise ConfigError(
                (*key, n),
                "not a scope. List each by itself, in ASCII with no space, quote or backslash.",
            )
        if scope == "offline_access":
            raise ConfigError(
                (*key, n),
                "offline_access asks for a refresh token, which MCP leaves to the client. "
                "Remove it.",
            )


def _check_apart(auth: AuthSettings) -> None:
    """No two issuers may be able to give a caller the same id or the same subject."""
    for name in auth.issuers:
        if not _ISSUER_NAME.fullmatch(name) or name in _TAKEN_NAMES:
            raise ConfigError(
                ("auth", "issuers", name),
                "not a name for an issuer. Use up to 32 lower-case letters, digits, - and _, "
                f"starting with a letter, and none of: {', '.join(_TAKEN_NAMES)}.",
            )
    seen = set()
    for name, own in auth.every_issuer.items():
        key = ("auth", "issuers", name, "issuer") if name else ("auth", "issuer")
        if own.issuer in seen:
            raise ConfigError(key, "is named twice. Keep one table for each issuer.")
        if auth.issuers and "#" in own.issuer:  # where an issuer ends in a caller's id
            raise ConfigError(key, "cannot hold a # beside other issuers. Use its plain URL.")
        seen.add(own.issuer)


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
