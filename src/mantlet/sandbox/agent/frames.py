"""What the agent says to the host, and the kernel to the agent.

A frame is one byte for its kind, four for its length, and that many more. A job travels the other
way: a line of JSON that gives sizes, then the bytes of its files, then its code as JSON.
"""

from __future__ import annotations

import os
import re

READY, ENDED = b"Y", b"X"
STDOUT, STDERR, BACKGROUND, RESULT, VALUE = b"O", b"E", b"B", b"R", b"V"
# A file or picture comes in pieces, and counts only once it is closed. A file's close names it.
FILE_PIECE, FILE, IMAGE_PIECE, IMAGE = b"p", b"P", b"i", b"I"
NOTE = b"N"
"""A key of the host's table of notes, a space, and the name that it is about, if any."""

HEADER_BYTES = 5
PIECE_BYTES = 65536

MOST_FILES = 100
MOST_IMAGES = 20
IMAGE_BYTES = 3_750_000  # 5 MB as base64, which is as much as model APIs take
IMAGE_SIDE = 8000
VALUE_CHARACTERS = 16_000
NAME_CHARACTERS = 200
"""Of a name in a note."""
WORD_CHARACTERS = 120


def cut(text: str, length: int) -> str:
    """Shorten it, but finish the word or number: half of a private value would go unrecognised."""
    rest = re.match(r"(?:\S| (?=[A-Z]*\d))*", text[length : length + WORD_CHARACTERS])
    end = length + (rest.end() if rest else 0)
    return text if end >= len(text) else f"{text[:end]} ..."


def frame(kind: bytes, data: bytes = b"") -> bytes:
    return kind + len(data).to_bytes(4, "big") + data


def write(fd: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(fd, rest) :]


def take_frame(buffer: bytearray) -> tuple[bytes, bytes] | None:
    """Remove the first frame, if it is whole. `ValueError` if it is too long to be one."""
    end = HEADER_BYTES + int.from_bytes(buffer[1:HEADER_BYTES], "big")
    if len(buffer) >= HEADER_BYTES and end > HEADER_BYTES + 16 * PIECE_BYTES:
        raise ValueError("a frame is too long")
    if len(buffer) < end:
        return None
    taken = bytes(buffer[:1]), bytes(buffer[HEADER_BYTES:end])
    del buffer[:end]
    return taken
