"""What an operator does to API keys. Each change is committed together with its audit record."""

import re
import secrets
import time
from collections.abc import Iterable

from mantlet.audit import AuditLog
from mantlet.config.auth import AuthSettings, is_scope
from mantlet.identity import api_keys
from mantlet.identity.api_keys import ApiKey
from mantlet.model import Json, SetupError
from mantlet.store import Store, Transaction
from mantlet.system.text import printable, utc_time

MAX_DAYS = 730

_NAME = re.compile(r"[a-z0-9][a-z0-9._@-]{0,63}")
_ID = re.compile(r"[0-9a-f]{12}")
_WHOLE_KEY = re.compile(rf"{api_keys.PREFIX}({_ID.pattern})_\w{{64}}")


def draft(
    auth: AuthSettings | None, name: str, teams: Iterable[str], scopes: Iterable[str], seconds: int
) -> ApiKey:
    """A key that is yet to be stored. Raises `SetupError` for one that could never be used."""
    teams, scopes = tuple(sorted(set(teams))), tuple(sorted(set(scopes)))
    if auth is None or not auth.api_keys:
        raise SetupError("this config accepts no API keys. Add api_keys = true to its [auth].")
    if not _NAME.fullmatch(name) or _ID.fullmatch(name):
        raise SetupError(
            "not a name for a key. Use up to 64 lower-case letters, digits and . _ @ -, starting "
            "with a letter or a digit, and not 12 hex digits as in a key's id."
        )
    if not all(team and team.isprintable() for team in teams):
        raise SetupError("--team: a team's name is empty or cannot be printed. Mend it.")
    if not all(map(is_scope, scopes)):
        raise SetupError(
            "--scope: give each by itself, in ASCII with no space, quote or backslash."
        )
    if bound := sorted(set(teams) & set(auth.dpop_teams)):
        raise SetupError(
            f"auth.dpop_teams requires DPoP of {bound[0]}, which a key cannot give. "
            "Choose another team."
        )
    if not 0 < seconds <= MAX_DAYS * 86400:
        raise SetupError(f"--expires: a key lasts from 1s to {MAX_DAYS}d. Choose a time between.")
    now = int(time.time())
    return ApiKey(secrets.token_hex(6), name, teams, scopes, now, now + seconds)


async def create(store: Store, audit: AuditLog, key: ApiKey, by: str) -> str:
    """Store the key, and return its text."""

    def write(tx: Transaction) -> str:
        _record(tx, audit, "create", key, by)
        return api_keys.add(tx, key)

    return await store.write(write)


async def revoke(store: Store, audit: AuditLog, which: str, by: str) -> list[ApiKey]:
    """Revoke the key with this id, or all with this name. Returns those that were not yet."""
    if pasted := _WHOLE_KEY.fullmatch(which):  # which an error must not repeat
        which = pasted[1]

    def write(tx: Transaction) -> list[ApiKey]:
        keys = api_keys.every(tx)
        named = [key for key in keys if which in (key.id, key.name, api_keys.holder(key.name))]
        if not named:
            raise SetupError(
                f'no key has the id or name "{printable(which)}". See `mantlet keys list`.'
            )
        revoked = [api_keys.revoke(tx, key) for key in named if key.revoked is None]
        for key in revoked:
            _record(tx, audit, "revoke", key, by)
        return revoked

    return await store.write(write)


def describe(key: ApiKey) -> Json:
    """For a listing and for the audit log."""
    return {
        "id": key.id,
        "subject": api_keys.holder(key.name),
        "status": key.status,
        "teams": list(key.teams),
        "scopes": list(key.scopes),
        "created": utc_time(key.created),
        "expires": utc_time(key.expires),
    }


def _record(tx: Transaction, audit: AuditLog, action: str, key: ApiKey, by: str) -> None:
    about = describe(key)
    caller = {"subject": about["subject"], "client": ""}
    granted = {word: about[word] for word in ("teams", "scopes", "expires")}
    audit.append_in(
        tx, "key", {"action": action, "key": key.id, "caller": caller, **granted, "by": by}
    )
