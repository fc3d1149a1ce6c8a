"""Who is at the browser. It is kept in a sealed cookie, which every replica can open."""

import hmac
import secrets
import time
from urllib.parse import parse_qsl

import msgspec
from msgspec import Struct

from mantlet.gateway.http.accounts.page import Problem, redirect
from mantlet.gateway.http.request import HttpRequest
from mantlet.identity.browser import Begun, BrowserSignIn
from mantlet.identity.sealing import CannotUnseal, Sealer
from mantlet.identity.sign_in.flow import PENDING_SECONDS

_VISIT_SECONDS = 1800
_FORM_BYTES = 32 * 1024
_PLACE = "browser.1"


class Visitor(Struct, frozen=True, tag=True):
    """A person who has signed in at this browser."""

    id: str
    """The same as their caller's."""
    subject: str
    csrf: str
    """A secret of this visit, which each form must bring back."""
    expires: float


class _Arriving(Struct, frozen=True, tag=True):
    """A browser that has been sent to the provider."""

    begun: Begun
    wanted: str
    expires: float


class Visitors:
    """Signs browsers in and out. `base_url` is the gateway's public address."""

    def __init__(self, sign_in: BrowserSignIn, sealer: Sealer, base_url: str) -> None:
        self._sign_in, self._sealer, self._base_url = sign_in, sealer, base_url
        # With this prefix, a neighbouring host cannot plant the cookie. Plain HTTP is loopback.
        is_secure = base_url.lower().startswith("https:")
        self._name = "__Host-mantlet" if is_secure else "mantlet"
        self._attributes = "Path=/; HttpOnly; SameSite=Lax" + "; Secure" * is_secure

    def of(self, http: HttpRequest) -> Visitor | None:
        found = self._read(http)
        return found if isinstance(found, Visitor) else None

    async def send_to_provider(self, http: HttpRequest, wanted: str, *, afresh: bool) -> None:
        """This ends any visit. `wanted` is the path of ours to come back to."""
        url, begun = await self._sign_in.begin(afresh=afresh)
        self._write(http, _Arriving(begun, wanted, time.time() + PENDING_SECONDS))
        redirect(http, url)

    async def welcome(self, http: HttpRequest) -> None:
        """The provider has sent the browser back."""
        if not isinstance(arriving := self._read(http), _Arriving):
            raise Problem(400, "This browser began no sign-in, or took too long. Start again.")
        caller = await self._sign_in.finish(arriving.begun, http.query)
        csrf, expires = secrets.token_urlsafe(32), time.time() + _VISIT_SECONDS
        self._write(http, Visitor(caller.id, caller.subject, csrf, expires))
        redirect(http, self._base_url + arriving.wanted)

    def _read(self, http: HttpRequest) -> Visitor | _Arriving | None:
        for cookie in http.headers.get("cookie", "").replace(",", ";").split(";"):
            name, _, sealed = cookie.strip().partition("=")
            if name != self._name:
                continue
            try:
                plain = self._sealer.open(sealed, _PLACE, self._base_url)
            except CannotUnseal:
                continue
            found: Visitor | _Arriving = msgspec.json.decode(plain, type=Visitor | _Arriving)
            return found if time.time() < found.expires else None
        return None

    def _write(self, http: HttpRequest, value: Visitor | _Arriving) -> None:
        sealed = self._sealer.seal(msgspec.json.encode(value), _PLACE, self._base_url)
        http.response_headers["set-cookie"] = f"{self._name}={sealed}; {self._attributes}"


async def read_form(http: HttpRequest, visitor: Visitor) -> dict[str, str]:
    """The fields of a form, if it came from a page that this visitor was shown."""
    body = await http.read_body(_FORM_BYTES, to_the_end=False)
    form = dict(parse_qsl(body.decode(errors="replace"), keep_blank_values=True))
    if not hmac.compare_digest(form.get("csrf", "").encode(), visitor.csrf.encode()):
        raise Problem(403, "This form is not from your present visit. Open the page again.")
    return form
