"""Format 1: a row for each value, and for each note of a supplied one. It suits a few at a time."""

# ruff: noqa: S608 - only table names are put into statements

from collections.abc import Mapping, Sequence
from urllib.parse import quote, unquote

from mantlet.dlp.tokens import Value, mint
from mantlet.dlp.vault import contract
from mantlet.dlp.vault.contract import Sighting, VaultEntry
from mantlet.dlp.vault.keys import VaultKeys
from mantlet.dlp.vault.tables import StoredTimes, among, ask_for_scrub, for_rows
from mantlet.store import Transaction
from mantlet.store.contract import Row

VALUES, NOTES = TABLES = "vault_values", "vault_supplied"
TIMES = StoredTimes(
    "vault.clock.1", tuple(f"UPDATE {table} SET expires = expires + ?" for table in TABLES)
)

_ADD = """INSERT INTO vault_values (id, token, sealed, caller, source, servers, expires) VALUES {}
    ON CONFLICT (id) DO NOTHING"""
_RENEW = "UPDATE vault_values SET expires = ?, servers = replace(servers, ?, '') || ? WHERE id"
_NOTE = """INSERT INTO vault_supplied (id, caller, expires) VALUES {}
    ON CONFLICT (id) DO UPDATE SET expires = excluded.expires"""
_MANY = 64


def has_any(tx: Transaction, table: str, caller: str) -> bool:
    """Whether the caller has a row there."""
    return bool(tx.execute(f"SELECT 1 FROM {table} WHERE caller = ? LIMIT 1", (caller,)))


def renew(tx: Transaction, seen: Sighting, values: Mapping[str, Value]) -> dict[str, str | None]:
    """By id, the token of each value that has a row, or `None` if it may not be shown."""
    now = delete_expired(tx)
    ids = _worth_asking_for(tx, VALUES, seen.caller, list(values))
    found = {
        id_: token if seen.may_show(values[id_], source) else None
        for id_, token, source in among(tx, f"SELECT id, token, source FROM {VALUES} WHERE id", ids)
    }
    server = f"<{quote(seen.server)}>"
    among(tx, _RENEW, [id_ for id_ in ids if found.get(id_)], now + seen.ttl, server, server)
    return found


def add(
    tx: Transaction, keys: VaultKeys, seen: Sighting, values: Mapping[str, Value]
) -> dict[str, str]:
    """By id, a token for as many of these new values as there is room for."""
    now = delete_expired(tx)
    ids = sorted(values)[: _room(tx, VALUES, seen.caller)]
    tokens = {id_: mint(values[id_].kind) for id_ in ids}
    shared = seen.caller, seen.source, f"<{quote(seen.server)}>", now + seen.ttl
    rows = [
        (id_, token, keys.seal(seen.caller, token, values[id_]), *shared)
        for id_, token in tokens.items()
    ]
    for_rows(tx, _ADD, rows)
    return tokens


def find(tx: Transaction, caller: str, tokens: Sequence[str]) -> list[Row]:
    """The live rows of these tokens, to be given to `entry`."""
    # The `|| ''` keeps the planner on the tokens' index, and off all of the caller's rows.
    mine = "caller || '' = ? AND expires > ?"
    query = f"SELECT token, sealed, servers FROM {VALUES} WHERE {mine} AND token"
    return among(tx, query, tokens, caller, TIMES.now_for_reading(tx))


def entry(keys: VaultKeys, caller: str, token: str, sealed: str, servers: str) -> VaultEntry:
    """What a row says."""
    names = frozenset(map(unquote, servers[1:-1].split("><")))
    return VaultEntry(keys.unseal(caller, token, sealed), names)


def note(tx: Transaction, caller: str, ids: Sequence[str], ttl: int, *, anyhow: bool) -> bool:
    """Add or renew notes. False if there is no room for them, unless they are wanted `anyhow`."""
    expires = delete_expired(tx) + ttl
    new = len(ids) - len(noted(tx, caller, ids))
    if new and not anyhow and new > _room(tx, NOTES, caller):
        return False
    for_rows(tx, _NOTE, [(id_, caller, expires) for id_ in sorted(ids)])
    return True


def noted(tx: Transaction, caller: str, ids: Sequence[str]) -> list[str]:
    """Those of these notes that are live."""
    query, ids = f"SELECT id FROM {NOTES} WHERE expires + 0 > ? AND id", list(ids)
    ids = _worth_asking_for(tx, NOTES, caller, ids)
    return [id_ for (id_,) in among(tx, query, ids, TIMES.now_for_reading(tx))]


def any_expired(tx: Transaction, now: int) -> bool:
    """Whether `delete_expired` has anything to do."""
    return any(tx.execute(f"SELECT 1 FROM {t} WHERE expires <= ? LIMIT 1", (now,)) for t in TABLES)


def delete_expired(tx: Transaction) -> int:
    """Returns the time."""
    if any_expired(tx, now := TIMES.now_for_writing(tx)):
        for table in TABLES:
            tx.execute(f"DELETE FROM {table} WHERE expires <= ?", (now,))
        ask_for_scrub(tx)
    return now


def _worth_asking_for(tx: Transaction, table: str, caller: str, ids: list[str]) -> list[str]:
    """In order, so that two writers cannot each wait for the other's rows."""
    if len(ids) > _MANY:  # if the caller has fewer rows than that, it is quicker to read them all
        rows = tx.execute(f"SELECT id FROM {table} WHERE caller = ? LIMIT ?", (caller, len(ids)))
        if len(rows) < len(ids):
            return sorted({id_ for (id_,) in rows}.intersection(ids))
    return sorted(ids)


def _room(tx: Transaction, table: str, caller: str) -> int:
    [(count,)] = tx.execute(f"SELECT count(*) FROM {table} WHERE caller = ?", (caller,))
    return max(contract.LIMIT - int(count), 0)
