"""What a server needs whose callers each use their own account."""

import re

from mantlet.config.auth import AuthSettings
from mantlet.config.errors import ConfigError, Key
from mantlet.config.oauth import SIGN_IN
from mantlet.config.settings import ServerSettings

_HEADER = re.compile(r"(?ai)(?!mcp-|content-|(host|accept|connection|transfer-encoding)$)[\w-]+")


def check(server: ServerSettings, auth: AuthSettings | None, key: Key) -> None:
    """Refuse any key with which one person's credential could serve another."""
    header, oauth = server.api_key_header, server.oauth
    if header and server.account != "api_key":
        raise ConfigError((*key, "api_key_header"), 'has no use without account = "api_key".')
    if header and not _HEADER.fullmatch(header):
        raise ConfigError((*key, "api_key_header"), "cannot carry a key. Write a name: X-Api-Key.")
    if server.account is None:
        return
    key = (*key, "account")
    if auth is None or auth.browser is None:
        raise ConfigError(key, "people must sign in to connect one. Add [auth] and [auth.browser].")
    if server.shared:
        raise ConfigError(key, "each caller needs its own connection. Remove shared = true.")
    if (header.lower() or "authorization") in map(str.lower, server.headers):
        raise ConfigError(key, "headers already gives everybody one credential. Remove that.")
    if oauth and (server.account == "api_key" or oauth.grant != SIGN_IN.grant):
        raise ConfigError(key, "the oauth table gives another credential. Keep one.")
    for word in ("share_sign_in", "redirect_url"):
        if oauth and getattr(oauth, word):
            raise ConfigError(key, f"oauth.{word} is for `mantlet login`. Remove it.")
