"""The `[approvals]` table."""

import base64

from msgspec.structs import replace

from mantlet.config.errors import ConfigError
from mantlet.config.expansion import expand, http_url
from mantlet.config.section import Seconds, Section

SECRET_PREFIX = "whsec_"  # noqa: S105 - it marks base64, in Standard Webhooks
_SHORTEST_KEY = 24


class ApprovalSettings(Section, frozen=True, kw_only=True):
    """How calls wait for a person."""

    expire_seconds: Seconds = 900
    """How many seconds a held call can wait for approval before it expires."""
    elicit: bool = True
    """Whether to ask the person at the client, if the client can show a question. Otherwise only
    the operator can approve."""
    notify: tuple[str, ...] = ()
    """The URLs that get one signed JSON POST for each held call, such as a Slack webhook's. The
    POST has the hold's id and never its arguments. Write a secret URL as `"${VARIABLE}"`."""
    notify_secret: str | None = None
    """The secret that those POSTs are signed with, as `"${VARIABLE}"`: 24 or more characters, or
    `whsec_` and a key in base64. By default Mantlet makes one, which `mantlet approvals secret`
    prints."""


def resolve(approvals: ApprovalSettings) -> ApprovalSettings:
    """With its variables expanded. No message quotes a value, since each may be a secret."""
    urls = tuple(
        http_url(url, ("approvals", "notify", index)) for index, url in enumerate(approvals.notify)
    )
    key, secret = ("approvals", "notify_secret"), approvals.notify_secret
    if secret is not None and len(signing_key(secret := expand(secret, key))) < _SHORTEST_KEY:
        raise ConfigError(
            key,
            f"not a usable secret. Give {_SHORTEST_KEY} or more characters, or {SECRET_PREFIX} and "
            "as many bytes in base64, or remove the key to have Mantlet make one.",
        )
    return replace(approvals, notify=urls, notify_secret=secret)


def signing_key(secret: str) -> bytes:
    """The key that a secret stands for. It is empty if the secret is malformed."""
    try:
        if secret.startswith(SECRET_PREFIX):
            text = secret.removeprefix(SECRET_PREFIX).rstrip("=")
            return base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
        return secret.encode()
    except ValueError:
        return b""
