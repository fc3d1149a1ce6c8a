"""Checks that bytes are a picture of a size that clients take, without decoding any of it."""

import contextlib
import struct
import zlib

from mantlet.sandbox.agent.frames import IMAGE_BYTES, IMAGE_SIDE
from mantlet.sandbox.contract import Image

_PNG = b"\x89PNG\r\n\x1a\n"
_JPEG_START, _JPEG_END = b"\xff\xd8", b"\xff\xd9"
_JPEG_FRAMES, _JPEG_SCAN = (0xC0, 0xC1, 0xC2), 0xDA
_MOST_PARTS = 4096


def as_image(data: bytes, name: str | None = None) -> Image | None:
    """The media type comes from the bytes alone."""
    if len(data) <= IMAGE_BYTES:
        with contextlib.suppress(struct.error):
            if data.startswith(_PNG) and _fits(*_png_size(data)):
                return Image(data, "image/png", name)
            if data.startswith(_JPEG_START) and _fits(*_jpeg_size(data)):
                return Image(data, "image/jpeg", name)
    return None


def _fits(*sides: int) -> bool:
    return all(0 < side <= IMAGE_SIDE for side in sides)


def _png_size(data: bytes) -> tuple[int, ...]:
    """Zeros unless it is sound chunks, from a header to an end that nothing follows."""
    at, kinds = len(_PNG), list[bytes]()
    while at < len(data) and len(kinds) < _MOST_PARTS and kinds[-1:] != [b"IEND"]:
        size, kind = struct.unpack_from(">I4s", data, at)
        end = at + 8 + size
        if struct.unpack_from(">I", data, end)[0] != zlib.crc32(data[at + 4 : end]):
            return 0, 0
        kinds.append(kind)
        at = end + 4
    is_whole = at == len(data) and kinds[-1:] == [b"IEND"] and b"IDAT" in kinds
    return struct.unpack_from(">II", data, 16) if is_whole and kinds[0] == b"IHDR" else (0, 0)


def _jpeg_size(data: bytes) -> tuple[int, ...]:
    """Zeros unless its segments lead through a frame header to a scan, and it has an end."""
    at, size = len(_JPEG_START), (0, 0)
    for _ in range(_MOST_PARTS):
        mark, kind, length = struct.unpack_from(">BBH", data, at)
        if mark != 0xFF:
            break
        if kind in _JPEG_FRAMES:
            size = struct.unpack_from(">HH", data, at + 5)
        if kind == _JPEG_SCAN and data.endswith(_JPEG_END):
            return size
        at += 2 + length
    return 0, 0
