"""Bounds the values in a message before it is parsed. Each costs far more than its few bytes."""

from mantlet.model import Refused

MAX_VALUES = 3_000_000
"""Counted as commas and opening brackets, so that a message of fewer bytes needs no count."""
_FOR_BYTES = 16 * 1024 * 1024
_LONG_NUMBER = b"0" * 100  # converting one takes quadratic time, so each digit counts as a value

_ALIKE = bytes.maketrans(b"[{123456789", b",,000000000")
_OTHERS = bytes(set(range(256)) - set(b'",[{0123456789'))


def check(data: bytes, limit: int) -> None:
    """The bound grows with a `limit` of bytes that is above the usual one."""
    most = MAX_VALUES * max(limit, _FOR_BYTES) // _FOR_BYTES
    if _marks(data).count(b",") <= most:
        return
    # What stands in strings is no value. Two quotes in a row change nothing about the rest.
    marks = _marks(data.replace(b"\\\\", b"").replace(b'\\"', b"")).replace(b'""', b"")
    if sum(map(len, marks.split(b'"')[::2])) > most:
        raise Refused(
            "wire.too_large",
            f"the message holds more than {most} values. Send or ask for less at a time, or have "
            "the operator raise limits.message_bytes.",
        )


def _marks(data: bytes) -> bytes:
    """The quotes, and a comma for each value."""
    kept = data.translate(_ALIKE, _OTHERS)
    return kept.replace(_LONG_NUMBER, b"," * len(_LONG_NUMBER)).translate(None, b"0")
