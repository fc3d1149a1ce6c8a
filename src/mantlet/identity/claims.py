"""From the claims of a token whose signature is good, to a caller."""

from typing import Annotated, Any
from urllib.parse import quote

import msgspec
from msgspec import Meta, Struct

from mantlet.config.auth import AuthSettings, Claim, IssuerSettings
from mantlet.identity.urls import folded
from mantlet.model import Caller, ClaimValue, Json, Refused, Token

# An issuer signs other things with the same keys, and these must not pass: RFC 8725, section 3.12.
_ACCESS_TYPES = ("at+jwt", "jwt", "jose", "")
_OTHER_KINDS = {"typ": ("ID", "Refresh", "Offline", "Logout"), "token_use": ("id",)}
"""By claim: how providers that give every token one `typ` header mark the other kinds."""
_CLIENT_CLAIMS = ("client_id", "azp", "cid", "appid")
"""Where the OAuth client is named: by RFC 9068, OpenID Connect, Okta, and Entra's version 1."""
_DECLARED_TYPES: dict[str, Any] = {
    "string": str,
    "integer": Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)],  # what the policy can hold
    "boolean": bool,
    "strings": tuple[str, ...],
}


class Grant(Struct, frozen=True):
    """What a valid token establishes."""

    caller: Caller
    until: float
    """When it stops being accepted, leeway included."""
    thumbprint: str | None
    """Of the DPoP key that the token is bound to."""
    needs_dpop: bool
    lacks_scope: bool


class _Confirmation(Struct):
    # Required: a token bound in a way that we cannot check must not pass as an unbound one.
    jkt: Annotated[str, Meta(min_length=1)]


class _Registered(Struct):
    iss: str
    aud: str | list[str]
    sub: Annotated[str, Meta(min_length=1)]
    exp: float
    nbf: float = 0
    cnf: _Confirmation | None = None


def is_access_token(header_type: str, claims: Json) -> bool:
    return (
        header_type in _ACCESS_TYPES
        and not isinstance(claims.get("events"), dict)  # a logout or another security event
        and not any(claims.get(name) in marks for name, marks in _OTHER_KINDS.items())
    )


def grant(text: str, claims: Json, auth: AuthSettings, now: float, name: str = "") -> Grant:
    """`name` says which of `auth.every_issuer` has signed the claims."""
    settings = auth.every_issuer[name]
    try:
        token = msgspec.convert(claims, _Registered)
    except msgspec.ValidationError as error:
        raise invalid("needs iss, aud, sub and exp, and any cnf needs jkt", str(error)) from None
    if token.iss != settings.issuer:
        raise wrong_issuer()
    audiences = [token.aud] if isinstance(token.aud, str) else token.aud
    if folded(settings.audience) not in map(folded, audiences):
        raise Refused("auth.wrong_audience", "the token is for another resource. Get one for this.")
    until = token.exp + settings.leeway_seconds
    if now >= until:
        raise Refused("auth.expired", "the token has expired. Get a new one.")
    if now < token.nbf - settings.leeway_seconds:
        raise Refused("auth.invalid_token", "the token is not valid yet. Check the clocks.")
    subject = _find(claims, settings.subject_claim)
    if not subject or not isinstance(subject, str):
        raise invalid("names no subject", f"subject_claim {settings.subject_claim!r} is not text")
    scopes = _names(claims, settings.scopes_claim or ("scope" if "scope" in claims else "scp"))
    client = next(filter(None, (_text(claims, claim) for claim in _CLIENT_CLAIMS)), "")
    caller = Caller(
        caller_id(token.iss, subject, token.sub),
        _qualified(subject, name, auth),
        teams=frozenset(
            _qualified(team, name, auth) for team in _names(claims, settings.teams_claim)
        ),
        scopes=frozenset(word for entry in scopes for word in entry.split(" ") if word),
        token=Token(text, token.exp, client, _text(claims, ("act", "sub"))),
        claims=declared(claims, auth),
    )
    teams = auth.dpop_teams if _omits_teams(claims, settings) else caller.teams
    required = settings.required_scopes
    return Grant(
        caller,
        until,
        token.cnf.jkt if token.cnf else None,
        needs_dpop=auth.needs_dpop(teams),
        lacks_scope=not caller.scopes.issuperset(
            auth.required_scopes if required is None else required
        ),
    )


def declared(claims: Json, settings: AuthSettings) -> tuple[tuple[str, ClaimValue], ...]:
    """The claims that the policy may read. To skip an unreadable one would lift a `forbid`."""
    found = []
    for name, kind in settings.claims.items():
        if (value := _find(claims, name, astray=object())) is None:
            continue
        if kind == "strings" and isinstance(value, str):
            value = [value]  # some providers write a list of one so
        try:
            found.append((name, msgspec.convert(value, _DECLARED_TYPES[kind])))
        except msgspec.ValidationError:
            detail = f'{name!r} is not of the type "{kind}", which auth.claims gives it'
            raise invalid("has a claim of the wrong type", detail) from None
    return tuple(found)


def invalid(problem: str, detail: str = "") -> Refused:
    return Refused("auth.invalid_token", f"the token {problem}. Get a new one.", detail)


def wrong_issuer() -> Refused:
    return Refused("auth.wrong_issuer", "the token is from another issuer. Sign in again.")


def caller_id(issuer: str, subject: str, sub: str) -> str:
    """`sub` stays in the id, so that two accounts with one e-mail address share no state."""
    parts = dict.fromkeys((subject, sub))
    return "#".join((f"oauth:{issuer}", *(quote(part, safe="@:|") for part in parts)))


def _qualified(word: str, issuer_name: str, auth: AuthSettings) -> str:
    """A subject or team as the policy knows it. No issuer can spell one of another's."""
    if issuer_name:
        return f"{issuer_name}:{word}"
    if owner := auth.owner_of(word):
        detail = f'{word!r} starts with "{owner}:", which marks the callers from another source'
        raise invalid("names a subject or team that is not its issuer's", detail)
    return word


def _omits_teams(claims: Json, settings: IssuerSettings) -> bool:
    """Entra says so in place of a long list of groups, and the caller may be in any of them."""
    if settings.teams_claim not in ("groups", ("groups",)):
        return False
    return bool(claims.get("hasgroups") or _find(claims, ("_claim_names", "groups")))


def _find(claims: Json, claim: Claim, astray: object = None) -> Any:
    """`None` if it is missing, and `astray` if its path leads into what is no object."""
    if isinstance(claim, str):
        # A whole name comes first, since names such as "https://example.com/teams" hold dots.
        claim = (claim,) if claim in claims else tuple(claim.split("."))
    value: Any = claims
    for step in claim:
        if not isinstance(value, dict):
            return None if value is None else astray
        value = value.get(step)
    return value


def _text(claims: Json, claim: Claim) -> str:
    value = _find(claims, claim)
    return value if isinstance(value, str) else ""


def _names(claims: Json, claim: Claim) -> frozenset[str]:
    value = _find(claims, claim)
    names = [] if value is None else value if isinstance(value, list) else [value]
    # Skipping an unreadable team would lift every `forbid` that names it.
    if not all(isinstance(name, str) for name in names):
        raise invalid("has unreadable teams or scopes", f"{claim!r} is not text or a list of texts")
    return frozenset(name for name in names if name)
