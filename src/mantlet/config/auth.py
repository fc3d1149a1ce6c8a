"""The `[auth]` table: whose tokens `mantlet serve` accepts."""

from typing import Literal

from mantlet.config.section import Section


class AuthSettings(Section, frozen=True, kw_only=True):
    issuer: str
    audience: str
    jwks_file: str | None = None
    teams_claim: str = "groups"
    dpop: Literal["allowed", "required"] = "allowed"


def resolve(auth: AuthSettings, folder: str) -> AuthSettings:
    return auth
