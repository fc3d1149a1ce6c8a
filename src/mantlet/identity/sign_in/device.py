"""The device grant (RFC 8628): the person types a code into a browser on any machine."""

import asyncio
import time
from collections.abc import Callable

from msgspec import Struct

from mantlet.identity.sign_in.registration import DEVICE_GRANT, Client
from mantlet.identity.sign_in.tokens import Denied, Tokens, issue
from mantlet.identity.sign_in.web import ProviderGuard, SignInError

_SLOWER_SECONDS = 5


class NotOffered(SignInError):
    """The provider has no device grant, or none for this client."""

    def __init__(self) -> None:
        super().__init__("the provider offers Mantlet no device grant. Leave out --device")


class _Codes(Struct):
    device_code: str
    user_code: str
    verification_uri: str
    expires_in: float
    interval: float = 5


async def sign_in(
    client: Client, scopes: tuple[str, ...], show: Callable[[str, str], None]
) -> Tokens:
    """`show` is given the page to open and the code to type there."""
    provider = client.provider
    if not (url := provider.metadata.device_authorization_endpoint):
        raise NotOffered
    reply = await client.post(url, {"scope": " ".join(scopes), "resource": provider.resource})
    if (codes := reply.read(_Codes)) is None:
        raise NotOffered
    show(ProviderGuard(provider.reach).accept(codes.verification_uri).url, codes.user_code)
    grant = {"grant_type": DEVICE_GRANT, "device_code": codes.device_code}
    pause, deadline = max(1, codes.interval), time.monotonic() + codes.expires_in
    while time.monotonic() + pause < deadline:
        await asyncio.sleep(pause)
        try:
            return await issue(client, grant, scopes)
        except Denied as denied:
            if denied.code == "slow_down":
                pause += _SLOWER_SECONDS
            elif denied.code != "authorization_pending":
                raise
    raise SignInError("the code was not entered in time. Start again")
