"""A vault in HashiCorp Vault, shared by every process that names the same mount.

A caller's values are spread over a few secrets, `mantlet/callers/CALLER/SHARD`, each a ledger that
is changed by check-and-set. A value lies in the same shard as the note that could exempt it.
"""

import asyncio
import contextlib
import json
import random
import secrets
from collections import defaultdict
from collections.abc import Callable, Collection, Coroutine, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import msgspec

from mantlet.config.dlp import DlpSettings
from mantlet.dlp.tokens import Value
from mantlet.dlp.vault import contract
from mantlet.dlp.vault.contract import T, Vault, VaultEntry, off_loop, unavailable
from mantlet.dlp.vault.keys import VaultKeys
from mantlet.dlp.vault.kv import TIMEOUT_SECONDS, Kv
from mantlet.dlp.vault.ledger import Ledger, LedgerRow
from mantlet.model import Json, Refused
from mantlet.system.clock import SKEW_SECONDS, Clock

SHARDS = 32
"""Enough that a full shard of short values stays under Vault's usual 1 MiB for a secret."""
_FORMAT = 1
_THREADS = 4
_TRIES = 40
_FEW_TOKENS = 16
_CLAIM_MILLISECONDS = 3 * TIMEOUT_SECONDS * 1000


class _Shard(msgspec.Struct):
    records: dict[str, LedgerRow] = {}
    notes: dict[str, int] = {}
    claimed_until: int = 0
    """Deletion has no check-and-set, so whoever means to delete first keeps the writers out."""
    clock: Clock = msgspec.field(default_factory=Clock)


class HashicorpVault(Vault):
    """Keeps each caller's values as ledgers in KV secrets."""

    def __init__(self, settings: DlpSettings, keys: VaultKeys | None) -> None:
        super().__init__(settings.ttl_seconds)
        self._kv = Kv(settings)
        self._known_keys = keys
        # Our own threads, so that a Vault that hangs holds up nothing else.
        self._threads = ThreadPoolExecutor(_THREADS, "mantlet-vault")
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def tokenize(
        self, caller_id: str, server: str, source: bytes, values: Collection[Value]
    ) -> dict[Value, str]:
        keys = await self._keys()
        caller = keys.of_caller(caller_id)
        origin = keys.of_source(caller, source)

        def spread() -> tuple[dict[str, list[Value]], dict[Value, str]]:
            shares, notes = defaultdict(list), keys.notes_for(caller, values)
            for value in values:
                digest = notes.get(value) or keys.of_values(caller, [value])[0]
                shares[_path(caller, digest)].append(value)
            return shares, notes

        def keep(share: list[Value], ledger: Ledger) -> dict[Value, str]:
            own = {value: notes[value] for value in share if value in notes}
            return ledger.tokenize(share, own, server, origin, **self._terms())

        shares, notes = await off_loop(len(values), spread)
        parts = await _all(
            self._change(path, partial(keep, share)) for path, share in shares.items()
        )
        return await off_loop(len(values), partial(_joined, parts))

    async def note_supplied(self, caller_id: str, fingerprints: Collection[str]) -> None:
        keys = await self._keys()
        caller = keys.of_caller(caller_id)

        def spread() -> dict[str, set[str]]:
            shares = defaultdict(set)
            for note in keys.of_fingerprints(caller, fingerprints):
                shares[_path(caller, note)].add(note)
            return shares

        def keep(share: set[str], ledger: Ledger) -> None:
            ledger.note(share, **self._terms())

        shares = await off_loop(len(fingerprints), spread)
        await _all(self._change(path, partial(keep, share)) for path, share in shares.items())

    async def resolve(self, caller_id: str, tokens: Collection[str]) -> dict[str, VaultEntry]:
        folder = f"callers/{(await self._keys()).of_caller(caller_id)}/"

        def look(path: str) -> dict[str, VaultEntry]:
            data = self._kv.read(path)[1]
            if data is None or (len(tokens) <= _FEW_TOKENS and _lacks(data, tokens)):
                return {}
            shard = _unwrapped(data, _Shard)
            ledger = Ledger(shard.records, clock=shard.clock)
            ledger.follow_clock()
            return ledger.resolve(tokens, contract.now())

        names = await self._run(self._kv.names, folder)
        parts = await _all(self._run(look, folder + name) for name in names)
        return await off_loop(len(tokens), partial(_joined, parts))

    async def erase_expired(self) -> None:
        # This timer is the only one. A Vault that is down is reported by the requests below.
        with contextlib.suppress(Refused):
            await self._run(self._kv.renew_token)
        failure = None
        for folder in await self._run(self._kv.names, "callers/"):
            for name in await self._run(self._kv.names, f"callers/{folder}"):
                try:
                    await self._run(self._erase, f"callers/{folder}{name}")
                except Refused as error:  # one bad secret must not keep the others alive
                    failure = error
        if failure:
            raise failure

    async def close(self) -> None:
        await super().close()
        # A deletion that has begun is finished, or its claim would keep the writers out.
        await asyncio.to_thread(self._threads.shutdown, cancel_futures=True)
        self._kv.close()

    def _terms(self) -> dict[str, int]:
        return {"now": contract.now(), "ttl": self._ttl, "limit": contract.LIMIT // SHARDS}

    async def _run(self, work: Callable[..., T], *args: object) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._threads, work, *args)

    async def _keys(self) -> VaultKeys:
        if self._known_keys is None:
            self._known_keys = await self._run(self._shared_keys)
        return self._known_keys

    async def _change(self, path: str, change: Callable[[Ledger], T]) -> T:
        def attempt() -> list[T]:
            version, shard = self._read(path)
            if _is_claimed(shard):
                return []
            ledger = Ledger(shard.records, shard.notes, shard.clock)
            ledger.follow_clock()
            ledger.drop_expired(contract.now())
            outcome = change(ledger)
            stored = self._write(
                path, _Shard(ledger.records, ledger.notes, 0, ledger.clock), version
            )
            return [outcome] if stored else []

        async with self._turns.setdefault(path, asyncio.Lock()):
            for tries in range(_TRIES):
                if done := await self._run(attempt):
                    return done[0]
                await asyncio.sleep(random.uniform(0, 0.005 * tries))  # noqa: S311 - jitter
        raise unavailable("other processes keep changing it. Try again.")

    # The methods below block.

    def _shared_keys(self) -> VaultKeys:
        if (data := self._kv.read("key")[1]) is None:
            self._kv.write("key", _wrapped(secrets.token_hex(32)), 0)
            data = self._kv.read("key")[1]
        if data is None:  # with a new key, we would not find what running gateways store
            raise unavailable(
                "the secret mantlet/key has been deleted. Undelete it or set dlp.key_file, and "
                "turn off the mount's delete_version_after."
            )
        return VaultKeys(_unwrapped(data, str).encode())

    def _erase(self, path: str) -> None:
        version, shard = self._read(path)
        if _is_claimed(shard):
            return
        ledger = Ledger(shard.records, shard.notes, shard.clock)
        has_jumped, now = ledger.follow_clock(), contract.now()
        if (ledger.drop_expired(now) or has_jumped) and ledger:
            # If this loses, the winner has dropped them: every writer does.
            self._write(path, _Shard(ledger.records, ledger.notes, 0, ledger.clock), version)
        if not ledger and self._write(path, _Shard({}, {}, now + _CLAIM_MILLISECONDS), version):
            self._kv.destroy(path)
        else:
            self._kv.destroy_history(path)

    def _read(self, path: str) -> tuple[int, _Shard]:
        version, data = self._kv.read(path)
        return version, _Shard() if data is None else _unwrapped(data, _Shard)

    def _write(self, path: str, shard: _Shard, version: int) -> bool:
        return self._kv.write(path, _wrapped(shard), version)


def _is_claimed(shard: _Shard) -> bool:
    """A claim that was made while the clock was ahead does not keep the writers out."""
    return 0 < shard.claimed_until - contract.now() <= _CLAIM_MILLISECONDS + SKEW_SECONDS * 1000


def _lacks(data: Json, tokens: Collection[str]) -> bool:
    """Searching a shard's text is far quicker than parsing it."""
    text = data.get("json") if data.get("format") == _FORMAT else None
    return type(text) is str and not any(token in text for token in tokens)


def _joined(parts: list[dict[Any, T]]) -> dict[Any, T]:
    return {key: member for part in parts for key, member in part.items()}


def _path(caller: str, digest: str) -> str:
    return f"callers/{caller}/{int(digest, 16) % SHARDS}"


def _wrapped(content: object) -> Json:
    # As one ASCII string, which Vault's own JSON parser cannot alter.
    return {"format": _FORMAT, "json": json.dumps(msgspec.to_builtins(content))}


def _unwrapped(data: Json, shape: type[T]) -> T:
    if data.get("format", _FORMAT) != _FORMAT:
        raise contract.newer_format()
    try:
        return msgspec.convert(json.loads(data["json"]), shape)
    except (KeyError, TypeError, ValueError, msgspec.ValidationError):
        raise unavailable("a secret under mantlet/ has been damaged or altered.") from None


async def _all(works: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Like `gather`, but the first failure ends the rest."""
    tasks = [asyncio.create_task(work) for work in works]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
