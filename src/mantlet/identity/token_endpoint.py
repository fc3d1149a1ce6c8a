"""Asks an OAuth token endpoint for a token. No message repeats what was sent or what came back."""

import asyncio
import base64
import re
from typing import NamedTuple
from urllib.parse import quote

import aiohttp
import msgspec

from mantlet import __version__
from mantlet.config.oauth import OAuthSettings
from mantlet.identity.credential_source import NoCredential
from mantlet.identity.urls import canonical
from mantlet.system.outgoing import http_client

_GRANTS = {
    "client_credentials": "client_credentials",
    "token_exchange": "urn:ietf:params:oauth:grant-type:token-exchange",
    "on_behalf_of": "urn:ietf:params:oauth:grant-type:jwt-bearer",
}
_ACCESS_TOKEN = "urn:ietf:params:oauth:token-type:access_token"  # noqa: S105
_USABLE_TYPES = (None, _ACCESS_TOKEN, "urn:ietf:params:oauth:token-type:jwt")
_HEADERS = {"accept": "application/json", "user-agent": f"mantlet/{__version__}"}
_TIMEOUT_SECONDS = 10
_ANSWER_BYTES = 256 * 1024
_UNSTATED_SECONDS = 60
_HEADER_SAFE = re.compile(r"[!-~]+")
# An endpoint's own words may quote the request, so only these codes are ever shown.
_REMEDIES = {
    "invalid_client": "Check client_id and client_secret",
    "unauthorized_client": "Allow this grant for the client, at the provider",
    "unsupported_grant_type": "Check that the provider offers this grant",
    "invalid_scope": "Check scopes",
    "invalid_target": "Check audience and resource",
    "invalid_grant": "Check that the provider accepts this caller for this server",
    "access_denied": "Check that the provider accepts this caller for this server",
    "invalid_request": "Check the provider's log",
    "interaction_required": "The user must sign in again, as the provider's policy asks",
    "consent_required": "The user or an administrator must consent, at the provider",
}


class GrantRefused(NoCredential):
    """The provider has said no, which asking again at once would not change."""

    def __init__(self, code: str, status: int) -> None:
        said = f"gave no usable token (HTTP {status}). Check token_url and the provider's log"
        if code in _REMEDIES:
            said = f"said {code}. {_REMEDIES[code]}"
        super().__init__(f"its token endpoint {said}")
        self.code = code


class Issued(NamedTuple):
    """A token, and how long it lasts."""

    token: str
    seconds: float


class _Answer(msgspec.Struct):
    access_token: str = ""
    token_type: str = "bearer"  # noqa: S105
    issued_token_type: str | None = None
    expires_in: float | None = None
    error: str = ""


class _Login(NamedTuple):
    """One way to show the client's secret. A request uses only one."""

    headers: dict[str, str]
    form: dict[str, str]


class TokenEndpoint:
    """A client of one OAuth token endpoint."""

    def __init__(self, settings: OAuthSettings, server_url: str) -> None:
        self._url = settings.token_url
        self._on_behalf = settings.grant == "on_behalf_of"
        resource = settings.resource
        if resource is None and not (settings.audience or self._on_behalf):
            resource = canonical(server_url)
        form = {
            "grant_type": _GRANTS[settings.grant],
            "scope": " ".join(settings.scopes),
            "audience": settings.audience,
            "resource": resource,
        }
        self._form = {name: value for name, value in form.items() if value}
        # RFC 6749, section 2.3.1: each half is encoded before they are joined.
        pair = f"{quote(settings.client_id, safe='')}:{quote(settings.client_secret, safe='')}"
        basic = f"Basic {base64.b64encode(pair.encode()).decode()}"
        # RFC 6749 binds a provider to take the first, and OAuth 2.1 only the second.
        self._logins = [
            _Login({"authorization": basic}, {}),
            _Login({}, {"client_id": settings.client_id, "client_secret": settings.client_secret}),
        ]
        if self._on_behalf:  # Entra documents the second
            self._logins.reverse()

    async def ask(self, subject_token: str | None) -> Issued:
        form = dict(self._form)
        if subject_token is not None and self._on_behalf:
            form |= {"assertion": subject_token, "requested_token_use": "on_behalf_of"}
        elif subject_token is not None:
            form["subject_token"] = subject_token
            form["subject_token_type"] = form["requested_token_type"] = _ACCESS_TOKEN
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                issued = await self._log_in(form)
        except TimeoutError:
            raise _failure("did not answer in time. Check token_url") from None
        except aiohttp.ClientSSLError:
            raise _failure("could not set up TLS. Check its certificate") from None
        except (aiohttp.ClientError, OSError, ValueError):
            raise _failure("could not be reached. Check token_url") from None
        if subject_token is not None and subject_token in issued.token:
            raise _failure("handed back the caller's own token. Have it issue one for this server")
        return issued

    async def _log_in(self, form: dict[str, str]) -> Issued:
        for login in self._logins:
            status, body = await self._post(form | login.form, _HEADERS | login.headers)
            answer = _parsed(body)
            if status != 401 and answer.error != "invalid_client":
                break
        issued = _issued(status, answer)
        self._logins = [login]
        return issued

    async def _post(self, form: dict[str, str], headers: dict[str, str]) -> tuple[int, bytes]:
        # A redirect is not followed: it would take the secrets to a host that nobody named.
        async with (
            http_client() as http,
            http.post(self._url, data=form, headers=headers, allow_redirects=False) as reply,
        ):
            body = bytearray()
            async for chunk in reply.content.iter_any():
                body += chunk
                if len(body) > _ANSWER_BYTES:
                    raise _failure("sent too long an answer. Check token_url")
            return reply.status, bytes(body)


def _parsed(body: bytes) -> _Answer:
    try:
        # Not strict, because some providers write `expires_in` as a string.
        return msgspec.json.decode(body, type=_Answer, strict=False)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return _Answer()


def _issued(status: int, answer: _Answer) -> Issued:
    if 300 <= status < 400:
        raise _failure("sent a redirect, which Mantlet does not follow. Give its final URL")
    if status in (400, 401, 403) or (answer.error in _REMEDIES and status < 500 and status != 429):
        raise GrantRefused(answer.error, status)
    if status != 200 or not _HEADER_SAFE.fullmatch(answer.access_token):
        raise _failure(f"gave no usable token (HTTP {status}). Check token_url")
    if answer.token_type.lower() != "bearer":
        raise _failure("gave a token that is not a bearer token. Have it issue one")
    if answer.issued_token_type not in _USABLE_TYPES:
        raise _failure("gave a token that is not an access token. Have it issue one")
    seconds = _UNSTATED_SECONDS if answer.expires_in is None else answer.expires_in
    return Issued(answer.access_token, seconds)


def _failure(what: str) -> NoCredential:
    return NoCredential(f"its token endpoint {what}")
