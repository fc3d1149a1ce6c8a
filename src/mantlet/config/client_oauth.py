"""Reads the OAuth keys of a client's entry, which `init` moves into a variable as JSON."""

import json
import re
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from mantlet.config import oauth
from mantlet.config.errors import ConfigError
from mantlet.config.oauth import SIGN_IN, OAuthSettings

_KEYS = {
    "clientid": "client_id",
    "clientsecret": "client_secret",
    "scope": "scopes",
    "scopes": "scopes",
    "resource": "resource",
    "callbackport": "port",
    "redirecturi": "redirect_url",
    "callbackurl": "redirect_url",
}
"""Clients spell these in many ways: `clientId`, `CLIENT_ID` and `oauthClientId` are all one."""
_LOOPBACK = re.compile(r"http://(?:localhost|127\.0\.0\.1|\[::1\]):\d+(?:/|$)")


def settings_in(text: str) -> OAuthSettings:
    """Keys that only the client has a use for are ignored. Raises `ConfigError`."""
    try:
        found = dict(_known(json.loads(text)))
    except (ValueError, AttributeError, RecursionError):
        raise ConfigError(("oauth",), "not a JSON object. Correct it.") from None
    scopes = found.pop("scopes", "")
    words = map(str, scopes) if isinstance(scopes, list) else str(scopes).split()
    if port := found.pop("port", None):
        found.setdefault("redirect_url", f"http://localhost:{port}/callback")
    if not _LOOPBACK.match(str(found.get("redirect_url"))):  # such as the client's own scheme
        found.pop("redirect_url", None)
    # The client has expanded its variables, so what is left is meant as it stands.
    texts = {key: str(value).replace("${", "$${") for key, value in found.items()}
    return oauth.resolve(replace(SIGN_IN, scopes=tuple(words), **texts), ("oauth",))


def _known(table: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            if key in ("oauth", "auth"):
                yield from _known(value)
        elif value and (ours := _KEYS.get(key.lower().replace("_", "").removeprefix("oauth"))):
            yield ours, value
