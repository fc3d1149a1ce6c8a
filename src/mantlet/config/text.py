"""Reads the operator's text files, however an editor saved them."""

import codecs
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

from mantlet.model import SetupError
from mantlet.system.text import printable

# UTF-32 comes first, because its little-endian mark starts with that of UTF-16.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_DRAFTS: ContextVar[Mapping[str, str] | None] = ContextVar("drafts", default=None)


@contextmanager
def drafted(texts: Mapping[str, str]) -> Iterator[None]:
    """Within the block, these files are read as if they had these texts, to try a change out."""
    token = _DRAFTS.set({os.path.realpath(file): text for file, text in texts.items()})
    try:
        yield
    finally:
        _DRAFTS.reset(token)


def exists(file: str) -> bool:
    """Whether there is a file, a link or a draft of that name."""
    return os.path.lexists(file) or _draft_of(file) is not None


def _draft_of(file: str) -> str | None:
    drafts = _DRAFTS.get()
    return drafts.get(os.path.realpath(file)) if drafts else None


def read_text(file: str) -> str:
    """The file's text, with no byte-order mark and with every line ending in a line feed."""
    if (draft := _draft_of(file)) is not None:
        return draft
    try:
        with open(file, "rb") as stream:
            data = stream.read()
    except OSError as error:
        raise SetupError(
            f"{printable(file)}: cannot be read: {error.strerror}. Check the path and permissions."
        ) from None
    encoding = _encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        raise SetupError(
            f"{printable(file)}:{line}: not valid {encoding.upper()}. Save the file as UTF-8."
        ) from None
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _encoding(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    return unmarked_encoding(data)


def unmarked_encoding(data: bytes) -> str:
    """Our formats start with an ASCII character, so a zero beside it means UTF-16."""
    return {0: "utf-16-be", 1: "utf-16-le"}.get(data.find(0, 0, 2), "utf-8")
