"""The authorization code grant with PKCE, in two halves with a browser between them."""

import base64
import hashlib
import hmac
import secrets
from collections.abc import Iterable
from urllib.parse import parse_qsl, quote, urlencode

from msgspec import Struct

from mantlet.identity.sign_in.discovery import Provider
from mantlet.identity.sign_in.registration import Client
from mantlet.identity.sign_in.tokens import Denied, Tokens, issue
from mantlet.identity.sign_in.web import ProviderGuard, SignInError

PENDING_SECONDS = 600
"""How long a person has to finish a sign-in."""
_OFFLINE = "offline_access"


class Pending(Struct, frozen=True):
    """A sign-in that has begun. It holds secrets, and is good for one `finish`."""

    client: Client
    scopes: tuple[str, ...]
    state: str
    verifier: str

    def __repr__(self) -> str:
        return "Pending(...)"

    def is_answered_by(self, query: str) -> bool:
        """Whether this query of a redirect belongs to this sign-in."""
        state = dict(parse_qsl(query)).get("state", "")
        return hmac.compare_digest(state.encode(errors="replace"), self.state.encode())


def scopes_for(provider: Provider, more: Iterable[str] = ()) -> tuple[str, ...]:
    """What to ask for. For a step-up, `more` holds the earlier scopes and the challenge's."""
    scopes = [*provider.scopes, *more]
    # Alone, it would take the place of the provider's default scopes.
    if scopes and _OFFLINE in (provider.metadata.scopes_supported or ()):
        scopes.append(_OFFLINE)
    return tuple(dict.fromkeys(scopes))


def begin(client: Client, scopes: tuple[str, ...]) -> tuple[str, Pending]:
    """The URL for the person's browser, and what `finish` needs."""
    provider = client.provider
    if not provider.metadata.authorization_endpoint:
        raise SignInError("the provider has no page to sign in at. Try `mantlet login --device`")
    pending = Pending(client, scopes, secrets.token_urlsafe(32), secrets.token_urlsafe(48))
    digest = hashlib.sha256(pending.verifier.encode()).digest()
    fields = {
        "response_type": "code",
        "client_id": client.id,
        "redirect_uri": client.redirect_uri,
        "state": pending.state,
        "code_challenge": base64.urlsafe_b64encode(digest).decode().rstrip("="),
        "code_challenge_method": "S256",
        "resource": provider.resource,
        "scope": " ".join(scopes),
        "prompt": "consent" if _OFFLINE in scopes else "",  # or OpenID ignores that scope
    }
    query = urlencode({name: value for name, value in fields.items() if value}, quote_via=quote)
    page = ProviderGuard(provider.reach).accept(provider.metadata.authorization_endpoint).url
    page = page.partition("#")[0]
    return f"{page}{'&' if '?' in page else '?'}{query}", pending


async def finish(pending: Pending, query: str) -> Tokens:
    """`query` is that of the address to which the provider sent the browser back."""
    pairs = parse_qsl(query, keep_blank_values=True)
    answer, metadata = dict(pairs), pending.client.provider.metadata
    if len(answer) != len(pairs) or not pending.is_answered_by(query):
        raise SignInError("that address belongs to another sign-in. Start again")
    # RFC 9207. Until this has passed, not even an error is believed.
    is_promised = metadata.authorization_response_iss_parameter_supported
    if (is_promised or "iss" in answer) and answer.get("iss") != metadata.issuer:
        raise SignInError("the answer does not name the issuer that was asked. Tell its operator")
    if "error" in answer or not answer.get("code"):
        raise Denied(answer.get("error", ""), answer.get("error_description", ""))
    grant = {
        "grant_type": "authorization_code",
        "code": answer["code"],
        "code_verifier": pending.verifier,
        "redirect_uri": pending.client.redirect_uri,
    }
    return await issue(pending.client, grant, pending.scopes)
