"""Many values of one kind that came in one result, as plain data. No I/O.

A value keeps its place in its record for life, because its token names that place.
"""

from collections.abc import Iterable
from typing import Self

import msgspec

from mantlet.dlp.tokens import Value
from mantlet.dlp.vault.contract import VaultEntry


class Terms(msgspec.Struct, frozen=True, array_like=True, cache_hash=True):
    """When a value expires, and every server that has given it."""

    expires: int
    servers: frozenset[str]


class _Packed(msgspec.Struct, array_like=True):
    kind: str
    bare: bool
    source: str
    texts: list[bytes]
    terms: list[Terms | None]
    """Each only once. Times count from the record's expiry, which a jump of the clock moves."""
    chosen: list[int]
    """For each text, which of those terms it has."""


_decode = msgspec.msgpack.Decoder(_Packed).decode


class Record(msgspec.Struct):
    """The values, and the terms of each. An erased one has no terms and an empty text."""

    kind: str
    bare: bool
    source: str
    texts: list[bytes]
    terms: list[Terms | None]

    @classmethod
    def unpacked(cls, data: bytes, expires: int) -> Self:
        """The opposite of `packed`."""
        packed = _decode(data)
        known = [terms and Terms(terms.expires + expires, terms.servers) for terms in packed.terms]
        terms = [known[choice] for choice in packed.chosen]
        return cls(packed.kind, packed.bare, packed.source, packed.texts, terms)

    def packed(self, expires: int) -> bytes:
        """Little more than the texts, since most values share their terms."""
        choices = {terms: choice for choice, terms in enumerate(set(self.terms))}
        known = [terms and Terms(terms.expires - expires, terms.servers) for terms in choices]
        chosen = [choices[terms] for terms in self.terms]
        packed = _Packed(self.kind, self.bare, self.source, self.texts, known, chosen)
        return msgspec.msgpack.encode(packed)

    def expiries(self) -> list[int]:
        """Empty once every value is erased."""
        return [terms.expires for terms in set(self.terms) if terms]

    def entry(self, place: int, now: int) -> VaultEntry | None:
        """`None` if that place has no live value."""
        terms = self.terms[place] if place < len(self.terms) else None
        if terms is None or terms.expires <= now:
            return None
        text = self.texts[place].decode(errors="surrogatepass")
        return VaultEntry(Value(self.kind, text, self.bare), terms.servers)

    def live(self, now: int) -> list[int]:
        """The places whose values have not expired."""
        return [place for place, terms in enumerate(self.terms) if terms and terms.expires > now]

    def renew(self, places: Iterable[int], server: str, expires: int) -> None:
        """`server` has given the values at these places again."""
        renewed = {old: Terms(expires, old.servers | {server}) for old in set(self.terms) if old}
        for place in places:
            if old := self.terms[place]:
                self.terms[place] = renewed[old]

    def erase_expired(self, now: int) -> list[int]:
        """Returns the places that are now empty."""
        empty = sorted(set(range(len(self.terms))).difference(self.live(now)))
        for place in empty:
            self.texts[place], self.terms[place] = b"", None
        return empty
