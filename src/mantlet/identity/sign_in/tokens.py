"""A person's tokens: how they are issued, refreshed and revoked."""

import re
import time

from msgspec import Struct, field
from msgspec.structs import replace

from mantlet.identity.sign_in.challenge import scopes_in
from mantlet.identity.sign_in.registration import Client
from mantlet.identity.sign_in.web import NoAnswer, Reply, SignInError

_MARGIN_SECONDS = 30
_HEADER_SAFE = re.compile(r"[!-~]+")
# A provider's own words may quote the request, so only these codes are ever repeated.
_CODES = (
    *("invalid_request", "invalid_client", "invalid_grant", "invalid_scope", "invalid_target"),
    *("unauthorized_client", "unsupported_grant_type", "unsupported_response_type"),
    *("access_denied", "server_error", "temporarily_unavailable"),
    *("authorization_pending", "slow_down", "expired_token"),
)


class Denied(SignInError):
    """The provider has answered with an OAuth error."""

    def __init__(self, code: str, detail: str = "") -> None:
        self.code = code if code in _CODES else "an unknown error"
        super().__init__(f"the provider answered with {self.code}", detail)


class Tokens(Struct, frozen=True):
    """One sign-in, with all that is needed to refresh and to revoke it."""

    client: Client
    access: str
    refresh: str = ""
    due: float | None = None
    """When to refresh, in Unix seconds: a little before `expires`."""
    expires: float | None = None
    asked: tuple[str, ...] = ()
    """The scopes that the person was asked for."""
    granted: tuple[str, ...] = ()
    rotates: bool = True
    """Whether a refresh token may be good for one use only. Assumed until a refresh shows not."""
    since: float = field(default_factory=time.time)
    """When the person signed in. A refresh does not change it."""

    def __repr__(self) -> str:
        return "Tokens(...)"


class _Answer(Struct):
    access_token: str = ""
    token_type: str = "bearer"  # noqa: S105
    refresh_token: str | None = None
    expires_in: float | None = None
    scope: str | list[str] | None = None
    error: str | None = None


async def issue(client: Client, grant: dict[str, str], asked: tuple[str, ...]) -> Tokens:
    """Exchange a grant at the token endpoint."""
    provider, now = client.provider, time.time()
    form = {**grant, "resource": provider.resource}
    answer = _usable(await client.post(provider.metadata.token_endpoint, form))
    due = expires = None
    if (seconds := answer.expires_in) and 0 < seconds < 2**32:
        due, expires = now + seconds - min(_MARGIN_SECONDS, seconds / 4), now + seconds
    scope = " ".join(answer.scope) if isinstance(answer.scope, list) else answer.scope
    granted = scopes_in(scope) if scope else asked
    refresh = answer.refresh_token or ""
    return Tokens(client, answer.access_token, refresh, due, expires, asked, granted)


async def refreshed(old: Tokens) -> Tokens:
    """This spends `old.refresh`. Call it only under the lease that `refreshing` takes."""
    grant = {"grant_type": "refresh_token", "refresh_token": old.refresh}
    new = await issue(old.client, grant, old.granted)
    rotates = new.refresh not in ("", old.refresh)
    refresh = new.refresh or old.refresh
    return replace(new, refresh=refresh, asked=old.asked, rotates=rotates, since=old.since)


async def revoke(tokens: Tokens) -> bool:
    """RFC 7009. False if the provider has no way to revoke."""
    if not (url := tokens.client.provider.metadata.revocation_endpoint):
        return False
    statuses = [
        (await tokens.client.post(url, {"token": token, "token_type_hint": kind})).status
        for kind, token in (("refresh_token", tokens.refresh), ("access_token", tokens.access))
        if token
    ]
    if statuses[0] >= 300:  # many cannot revoke an access token, which soon expires anyway
        raise SignInError(f"the provider did not revoke the tokens (HTTP {statuses[0]})")
    return True


def _usable(reply: Reply) -> _Answer:
    answer = reply.read(_Answer) or _Answer()
    if reply.status in (400, 401) or (answer.error and reply.status < 500 and reply.status != 429):
        raise Denied(answer.error or "")
    if reply.status != 200 or not _HEADER_SAFE.fullmatch(answer.access_token):
        # After these, the provider may have issued tokens that never got here.
        kind = NoAnswer if reply.status in (200, 502, 504) else SignInError
        raise kind(f"the provider gave no usable token (HTTP {reply.status}). Try again later")
    if answer.token_type.lower() != "bearer":
        raise NoAnswer("the provider gave a token that is not a bearer token. Have it issue one")
    return answer
