"""Reads the operator's text files, however an editor saved them."""

import codecs

from mantlet.model import SetupError
from mantlet.system.text import printable

# UTF-32 comes first, because its little-endian mark starts with that of UTF-16.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(file: str) -> str:
    """The file's text, with no byte-order mark and with every line ending in a line feed."""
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
