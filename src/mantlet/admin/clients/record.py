"""Remembers how entries were laid out before `init`, so that `--undo` gives the same bytes.

Unwrapping gives an entry that means the same. The record says how to spell the original with
pieces of that one, by position. So it holds no value from the config, only the odd character that
the unwrapped entry lacks.
"""

import contextlib
import hashlib
import json
import os

import msgspec
from msgspec import Struct, field

from mantlet.admin.clients.reading import failure
from mantlet.admin.clients.writing import write_atomically
from mantlet.config.errors import Key
from mantlet.config.loading import config_of
from mantlet.config.settings import Settings

Piece = str | tuple[int, int]


class Layout(Struct, frozen=True):
    """How one entry was spelt before `init`."""

    digest: str = ""
    """Of the unwrapped entry that `pieces` point into."""
    pieces: tuple[Piece, ...] = ()


class UndoRecord(Struct, tag_field="version", tag=1):
    """The layouts of the entries in one config file."""

    salt: str = field(default_factory=lambda: os.urandom(16).hex())
    wrapped: dict[str, Layout] = {}
    """By entry, those that `init` wrapped."""
    found_wrapped: set[str] = set()
    """Those that the user had wrapped before."""

    def remember(self, entry: Key, unwrapped: str, original: str) -> None:
        self.found_wrapped.discard(key_of(entry))
        same = unwrapped == original
        layout = Layout() if same else Layout(self._digest(unwrapped), _pieces(unwrapped, original))
        self.wrapped[key_of(entry)] = layout

    def restore(self, entry: Key, unwrapped: str) -> str:
        """The original, or `unwrapped` itself if the entry has been edited since."""
        layout = self.wrapped.pop(key_of(entry), Layout())
        if layout.digest != self._digest(unwrapped):
            return unwrapped
        return "".join(
            piece if isinstance(piece, str) else unwrapped[slice(*piece)] for piece in layout.pieces
        )

    def note(self, *fact: str | int) -> None:
        """Keeps a fact about the file, as an entry with no layout."""
        self.wrapped[key_of(fact)] = Layout()

    def has(self, *fact: str | int) -> bool:
        return key_of(fact) in self.wrapped

    def forget(self, *fact: str | int) -> bool:
        """Takes a fact out, and says whether it was noted."""
        return self.wrapped.pop(key_of(fact), None) is not None

    def _digest(self, text: str) -> str:
        return hashlib.sha256((self.salt + text).encode()).hexdigest()


def key_of(entry: Key) -> str:
    return hashlib.sha256(json.dumps(entry).encode()).hexdigest()[:16]


def load(file: str) -> UndoRecord:
    """An empty record if there is none that can be read, since undoing works without."""
    try:
        with open(_place(file), "rb") as stream:
            return msgspec.json.decode(stream.read(), type=UndoRecord)
    except (OSError, ValueError, msgspec.MsgspecError):
        return UndoRecord()


def save(file: str, record: UndoRecord) -> None:
    place = _place(file)
    if not (record.wrapped or record.found_wrapped):
        with contextlib.suppress(OSError):
            os.remove(place)
        return
    try:
        for folder in (os.path.dirname(os.path.dirname(place)), os.path.dirname(place)):
            os.makedirs(folder, mode=0o700, exist_ok=True)
        write_atomically(place, msgspec.json.encode(record))
    except OSError as error:
        raise failure(
            place,
            f"the record for --undo cannot be written: {error.strerror}. "
            "Set MANTLET_STATE to a folder that Mantlet may write to.",
        ) from None


def _place(file: str) -> str:
    name = hashlib.sha256(os.fsencode(os.path.realpath(file))).hexdigest()[:32]
    return os.path.join(config_of(Settings(), None).state_folder, "init", f"{name}.json")


def _pieces(source: str, wanted: str) -> tuple[Piece, ...]:
    pieces: list[Piece] = []
    at = 0
    while at < len(wanted):
        length, too_long = 0, len(wanted) - at + 1
        while too_long - length > 1:
            middle = (length + too_long) // 2
            is_there = wanted[at : at + middle] in source
            length, too_long = (middle, too_long) if is_there else (length, middle)
        start = source.find(wanted[at : at + length])
        pieces.append((start, start + length) if length else wanted[at])
        at += length or 1
    return tuple(pieces)
