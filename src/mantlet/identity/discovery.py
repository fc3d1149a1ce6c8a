"""The issuer's keys, found through its metadata: RFC 8414 and OpenID Connect Discovery."""

import asyncio
import math
import time
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import msgspec

from mantlet.config.auth import is_safe_to_fetch
from mantlet.identity.keys import MAX_BYTES, IssuerKeys, NoKeys

if TYPE_CHECKING:
    from aiohttp import ClientSession

FRESH_SECONDS = 300.0
STALE_SECONDS = 3600.0
"""How long the last keys serve while the issuer cannot be reached."""
RETRY_SECONDS = 5.0
"""The least time between two retries, and between two fetches that unknown keys cause."""
TIMEOUT_SECONDS = 5.0


class _Metadata(msgspec.Struct):
    issuer: str
    jwks_uri: str


class DiscoveredKeys(IssuerKeys):
    """Keys that are fetched from the issuer, and kept fresh."""

    def __init__(self, issuer: str) -> None:
        super().__init__()
        self._issuer = issuer
        self._flight: asyncio.Task[None] | None = None
        self._usable_until = self._retry_at = self._look_at = -math.inf

    async def refresh(self) -> None:
        if time.monotonic() >= self._retry_at:
            self._start()
        # Once the issuer is known to be down, callers do not wait on each retry.
        if not (self._problem and time.monotonic() < self._usable_until):
            await self._landed()
        if time.monotonic() >= self._usable_until:
            raise self._unavailable()

    async def look_again(self) -> None:
        if time.monotonic() >= max(self._look_at, self._retry_at):
            self._look_at = time.monotonic() + RETRY_SECONDS
            self._start()
        await self._landed()

    async def close(self) -> None:
        if self._flight is not None:
            self._flight.cancel()
            await self._landed()

    def _start(self) -> None:
        if self._flight is None or self._flight.done():
            self._flight = asyncio.create_task(self._update())

    async def _landed(self) -> None:
        if self._flight is not None and not self._flight.done():
            # Unlike a plain await, this leaves the fetch running when one caller hangs up.
            await asyncio.wait([self._flight])

    async def _update(self) -> None:
        try:
            self._take(await _fetch_keys(self._issuer))
        except NoKeys as error:
            self._retry_at = time.monotonic() + RETRY_SECONDS
            self._report(f"{self._issuer}: {error}")
        else:
            self.due = time.monotonic() + FRESH_SECONDS
            self._usable_until = time.monotonic() + STALE_SECONDS


def metadata_urls(issuer: str) -> list[str]:
    """In the order that MCP prescribes."""
    parts = urlsplit(issuer)
    origin, path = f"{parts.scheme}://{parts.netloc}", parts.path.rstrip("/")
    urls = (
        f"{origin}/.well-known/oauth-authorization-server{path}",
        f"{origin}/.well-known/openid-configuration{path}",
        f"{origin}{path}/.well-known/openid-configuration",
    )
    return list(dict.fromkeys(urls))


def may_hold_keys(issuer: str, jwks_uri: str) -> bool:
    """An issuer that speaks TLS cannot send us to a plain port, not even on loopback."""
    return is_safe_to_fetch(jwks_uri) and urlsplit(jwks_uri).scheme in (
        "https",
        urlsplit(issuer).scheme,
    )


async def _fetch_keys(issuer: str) -> bytes:
    import aiohttp

    from mantlet.system.outgoing import http_client

    try:
        async with asyncio.timeout(TIMEOUT_SECONDS), http_client() as session:
            return await _get(session, await _jwks_uri(session, issuer))
    except TimeoutError:
        raise NoKeys(f"no answer in {TIMEOUT_SECONDS:g} seconds.") from None
    except (aiohttp.ClientError, OSError, ValueError) as error:
        raise NoKeys(f"{type(error).__name__}: {str(error)!a}.") from None


async def _jwks_uri(session: "ClientSession", issuer: str) -> str:
    problems = []
    for url in metadata_urls(issuer):
        try:
            metadata = msgspec.json.decode(await _get(session, url), type=_Metadata)
        except NoKeys as error:
            problems.append(str(error))
        except (ValueError, RecursionError, msgspec.DecodeError):
            problems.append(f"{url} gives no issuer and jwks_uri.")
        else:
            if metadata.issuer != issuer:
                problems.append(f"{url} is for the issuer {metadata.issuer[:200]!a}.")
            elif not may_hold_keys(issuer, metadata.jwks_uri):
                problems.append(f"{url} gives a jwks_uri that is not https.")
            else:
                return metadata.jwks_uri
    raise NoKeys(" ".join(problems) + " Mend auth.issuer, or name a jwks_file.")


async def _get(session: "ClientSession", url: str) -> bytes:
    async with session.get(url, allow_redirects=False) as response:
        if response.status != 200:
            raise NoKeys(f"{url!a} answered {response.status}.")
        body = bytearray()
        async for chunk in response.content.iter_chunked(64 * 1024):
            body += chunk
            if len(body) > MAX_BYTES:
                raise NoKeys(f"{url!a} sent more than {MAX_BYTES} bytes.")
        return bytes(body)
