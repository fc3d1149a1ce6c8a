"""A server's `oauth` table: how Mantlet gets the token that it shows that server."""

from typing import Literal

from mantlet.config.mistakes import Key
from mantlet.config.section import Section


class OAuthSettings(Section, frozen=True, kw_only=True):
    grant: Literal["client_credentials", "token_exchange"]


def resolve(oauth: OAuthSettings, key: Key) -> OAuthSettings:
    return oauth
