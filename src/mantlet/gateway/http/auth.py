"""Who sent an HTTP request. It is settled from the headers, before the body is read."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Iterator
from functools import lru_cache, partial

from msgspec.structs import replace

from mantlet.gateway.http.errors import HttpError
from mantlet.gateway.http.log import log
from mantlet.gateway.http.request import HttpRequest
from mantlet.identity import local_caller
from mantlet.identity.bearer import Authenticator, Challenge
from mantlet.model import Caller, Refused

RECHECK_SECONDS = 2.0
"""How long a stream may outlast the revocation of its API key."""

Identify = Callable[[str], Caller]
"""The authenticated sender of one HTTP request, given the name that its client goes by."""


async def authenticate(auth: Authenticator | None, http: HttpRequest) -> Identify:
    if auth is None:
        return lambda client: named(local_caller(client), client, http.source)
    try:
        caller = await auth.authenticate(http.method, http.headers)
    except Challenge as challenge:
        cause = challenge.detail or challenge.message
        log.info("refused a request from %s (%s): %.300s", http.source, challenge.rule, cause)
        raise HttpError.refusing(challenge.status, challenge, headers=challenge.headers) from None
    return partial(named, caller, source=http.source)


@lru_cache(4096)
def named(caller: Caller, client: str, source: str = "") -> Caller:
    """One token and one name give one object, which the policy's caches find at a glance."""
    return replace(caller, client=client, source=source)


@contextlib.contextmanager
def at_expiry(caller: Caller, end: Callable[[], None]) -> Iterator[None]:
    """Call `end` if the caller's token expires, or is revoked, before the block is left."""
    if caller.token is None:
        yield
        return
    timer = asyncio.get_running_loop().call_later(caller.token.expires - time.time(), end)
    recheck = caller.token.recheck
    watch = asyncio.create_task(_until_revoked(recheck, end)) if recheck else None
    try:
        yield
    finally:
        timer.cancel()
        if watch is not None:
            watch.cancel()


async def _until_revoked(recheck: Callable[[], Awaitable[object]], end: Callable[[], None]) -> None:
    with contextlib.suppress(Refused):
        while True:
            await asyncio.sleep(RECHECK_SECONDS)
            await recheck()
    end()
