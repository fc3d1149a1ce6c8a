"""Keeps the values of one result in the state, in transactions that are each short.

A value lives in one place only, a row or a record, and so has one token. Whoever adds a value
checks in the same transaction that it has no row, and that no record has come since the search.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import partial
from itertools import accumulate, islice, takewhile

from mantlet.dlp.tokens import Value
from mantlet.dlp.vault import records, rows
from mantlet.dlp.vault.contract import INLINE, Sighting, off_loop
from mantlet.dlp.vault.index import Index, Listed, Search, marks_of
from mantlet.dlp.vault.keys import VaultKeys
from mantlet.dlp.vault.record import Record, Terms
from mantlet.store import Store, Transaction
from mantlet.system.threads import empty_in_steps, give_way, off_loop_if

FEWEST_IN_A_RECORD = 64
"""Fewer values of a kind get rows, which the database finds without our index."""
_MOST_IN_A_RECORD, _RECORD_BYTES = 2048, 128 * 1024
"""A whole record is opened to restore one value, and written within one turn of the loop."""
_SEARCHED_INLINE = 16
"""So many records, each with at most 2,048 marks, are searched within a millisecond or two."""

_Group = dict[bytes, int]
"""Values of one kind: each one's text, and its place among all the values."""


class _Outdated(Exception):
    """Somebody has added a record since the index was read."""


async def current_index(store: Store, stored: records.Records, index: Index) -> Index:
    """`index`, brought up to date."""
    while True:
        index, is_complete = await store.read(partial(stored.extended, index=index))
        if is_complete:
            return index
        await give_way()


async def may_hold(search: Search, index: Index, count: int) -> list[Listed]:
    """The records in which `search`, for so many values, has yet to look."""
    if not (left := search.left_in(index)):
        return []
    is_long = count > INLINE or len(left) > _SEARCHED_INLINE
    return await off_loop_if(is_long, partial(search.among, left))


class Deposit:
    """Renews the values that the caller has, and adds the others while there is room."""

    def __init__(self, store: Store, keys: VaultKeys, seen: Sighting, index: Index) -> None:
        self._store, self._keys, self._seen = store, keys, seen
        self._records = records.Records(keys, seen.caller)
        self._waiting: defaultdict[tuple[str, bool], _Group] = defaultdict(dict)
        self._ids: list[str] = []
        self._values: list[Value] = []
        self.index = index
        self.tokens: dict[Value, str] = {}
        """Of the values that are kept and may be shown."""

    async def keep(self, ids: list[str], values: Collection[Value], *, of_notes: bool) -> None:
        """`ids` are the digests of `values`. That list is left empty."""
        self._ids, self._values = ids, list(values)
        await off_loop(len(ids), self._sort)
        search = Search(ids, of_notes=of_notes)
        many = [key for key, group in self._waiting.items() if len(group) >= FEWEST_IN_A_RECORD]
        while any(self._waiting.values()):
            for listed in await may_hold(search, self.index, len(ids)):
                await self._renew_record(listed.id)
            try:
                if key := next((key for key in many if self._waiting[key]), None):
                    await self._add_record(*key, search)
                elif any(self._waiting.values()):
                    await self._add_rows()
            except _Outdated:
                self.index = await current_index(self._store, self._records, self.index)
        await off_loop(len(ids), partial(empty_in_steps, ids, self._values))

    def _sort(self) -> None:
        for number, value in enumerate(self._values):
            self._waiting[value.kind, value.bare][_text_of(value)] = number

    def _by_id(self, numbers: Iterable[int]) -> dict[str, Value]:
        return {self._ids[number]: self._values[number] for number in numbers}

    async def _renew_record(self, id_: str) -> None:
        def renew(tx: Transaction) -> tuple[_Group, list[bytes], dict[int, Value]]:
            now = records.TIMES.now_for_writing(tx)
            if (opened := self._records.open(tx, id_)) is None:
                return {}, [], {}
            record = opened.record
            group, texts = self._waiting.get((record.kind, record.bare), {}), record.texts
            found = [place for place in record.live(now) if texts[place] in group]
            shown = {place: self._values[group[texts[place]]] for place in found}
            if seen.suspect and record.source != seen.source:
                shown = {place: one for place, one in shown.items() if one not in seen.suspect}
            if shown:
                record.renew(shown, seen.server, now + seen.ttl)
                self._records.save(tx, opened)
            return group, [texts[place] for place in found], shown

        seen = self._seen
        group, found, shown = await self._store.write(renew)
        await self._settle(group, found, id_, shown)

    async def _add_record(self, kind: str, bare: bool, search: Search) -> None:
        def add(tx: Transaction) -> tuple[dict[int, str | None], Listed | None, list[int]]:
            in_rows = self._renew_rows(tx, numbers)
            now = records.TIMES.now_for_writing(tx)
            new = self._new_among(numbers, in_rows)[: self._records.room(tx, now)]
            if not new:
                return in_rows, None, []
            kept = texts if new == numbers else [_text_of(self._values[number]) for number in new]
            terms = Terms(now + seen.ttl, frozenset({seen.server}))
            record = Record(kind, bare, seen.source, kept, [terms] * len(new))
            marks = marks_of(map(self._ids.__getitem__, new))
            return in_rows, self._records.add(tx, self.index, record, marks), new

        seen, group = self._seen, self._waiting[kind, bare]
        texts = _for_one_record(group)
        numbers = list(islice(group.values(), len(texts)))
        in_rows, listed, new = await self._store.write(add)
        self._take(in_rows)
        if listed:
            self.index += (listed,)
            search.passed.add(listed.id)
        shown = dict(enumerate(map(self._values.__getitem__, new)))
        await self._settle(group, texts, listed.id if listed else "", shown)

    async def _add_rows(self) -> None:
        def add(tx: Transaction) -> dict[int, str | None]:
            found = self._renew_rows(tx, numbers)
            if new := self._new_among(numbers, found):
                added = rows.add(tx, self._keys, self._seen, self._by_id(new))
                found |= {number: added.get(self._ids[number]) for number in new}
            return found

        numbers = [number for group in self._waiting.values() for number in group.values()]
        self._take(await self._store.write(add))
        self._waiting.clear()

    def _renew_rows(self, tx: Transaction, numbers: list[int]) -> dict[int, str | None]:
        """The token of each of these values that has a row, or `None` if it may not be shown."""
        if not self._records.is_complete(tx, self.index):
            raise _Outdated
        if not rows.has_any(tx, rows.VALUES, self._seen.caller):
            return {}
        found, ids = rows.renew(tx, self._seen, self._by_id(numbers)), self._ids
        return {number: found[ids[number]] for number in numbers if ids[number] in found}

    def _new_among(self, numbers: list[int], in_rows: Collection[int]) -> list[int]:
        if not ((suspect := self._seen.suspect) or in_rows):
            return numbers
        return [n for n in numbers if n not in in_rows and self._values[n] not in suspect]

    def _take(self, in_rows: dict[int, str | None]) -> None:
        self.tokens |= {self._values[number]: token for number, token in in_rows.items() if token}

    async def _settle(
        self, group: _Group, texts: list[bytes], record_id: str, shown: dict[int, Value]
    ) -> None:
        """These texts wait no longer. Those that are `shown` get the tokens of their places."""

        def settle() -> None:
            for text in texts:
                group.pop(text, None)
            if shown:
                kind = next(iter(shown.values())).kind
                tokens = self._keys.tokens_at(self._seen.caller, kind, record_id, shown)
                self.tokens.update(zip(shown.values(), tokens, strict=True))

        await off_loop(len(texts), settle)
        if len(texts) <= INLINE and any(self._waiting.values()):
            await give_way()  # as the hop to a thread would have done


def _text_of(value: Value) -> bytes:
    return value.text.encode("utf-8", "surrogatepass")


def _for_one_record(texts: Iterable[bytes]) -> list[bytes]:
    first = list(islice(texts, _MOST_IN_A_RECORD))
    fitting = takewhile(_RECORD_BYTES.__ge__, accumulate(map(len, first)))
    return first[: len(list(fitting)) + 1]
