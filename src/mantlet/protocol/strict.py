"""JSON that has one reading.

Mantlet and the server behind it use different parsers. Text on which two parsers can disagree is
refused here, and what is forwarded is always serialized again from what was checked.
"""

import json
import math
import re
import time
from decimal import Decimal, InvalidOperation
from typing import Any

import msgspec

from mantlet.model import Refused

MAX_DEPTH = 128
_LONG = 65536  # from here on, a walk over the values is mostly quicker than a count of brackets
_HUGE, _PAUSE_SECONDS = 2 << 20, 0.002
_ESCAPED_COLON = re.compile(rb"\\u003[aA]")
_SMALLEST_EXPONENT = -400  # below every double; exact arithmetic on far smaller ones is slow


def _exact(text: str) -> Decimal:
    try:
        number = Decimal(text)
    except InvalidOperation:
        raise _out_of_range() from None
    if math.isinf(float(text)) or not _SMALLEST_EXPONENT < number.adjusted() < -_SMALLEST_EXPONENT:
        raise _out_of_range()
    return number


_decode = msgspec.json.Decoder(float_hook=_exact).decode
dumps = msgspec.json.Encoder(decimal_format="number").encode
canonical = msgspec.json.Encoder(decimal_format="number", order="sorted").encode
"""Like `dumps`, with sorted keys: equal values give equal bytes."""


def loads(data: bytes) -> Any:
    """Parse UTF-8 JSON, keeping numbers exact, or raise `Refused`."""
    try:
        value = _decode(data)
        _pause_after(data)
        is_doubtful = _may_have_lost_a_member(data, dumps(value))
    except RecursionError:
        raise _too_deep() from None
    except msgspec.ValidationError:
        raise _out_of_range() from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Refused(
            "wire.malformed",
            f"the message is not valid JSON ({error}). Send UTF-8 JSON, without NaN, Infinity or "
            "lone surrogates.",
        ) from None
    if len(data) > 2 * MAX_DEPTH and (
        len(data) > _LONG or data.count(b"{") + data.count(b"[") > MAX_DEPTH
    ):
        _check_depth(value)
    if is_doubtful:
        _check_keys(data)
    return value


def _pause_after(data: bytes) -> None:
    """A step on huge data holds the interpreter's lock for long. Other calls run between two."""
    if len(data) > _HUGE:
        time.sleep(_PAUSE_SECONDS)


def _may_have_lost_a_member(data: bytes, again: bytes) -> bool:
    if again == data:
        return False
    if len(data) > _LONG:
        _pause_after(data)
        if again == msgspec.json.format(data, indent=-1):
            return False
        _pause_after(data)
    # A member that lost to a later one of the same name takes its colon with it. Only an escaped
    # colon could make up the count, so equal counts without one prove that nothing was lost.
    return data.count(b":") != again.count(b":") or _ESCAPED_COLON.search(data) is not None


def too_large(limit: int) -> Refused:
    return Refused(
        "wire.too_large",
        f"the message is larger than the limit of {limit} bytes. Send or ask for less at a time, "
        "or have the operator raise limits.message_bytes.",
    )


def _check_depth(value: Any) -> None:
    level = [value] if type(value) in (dict, list) else []
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) in (dict, list)
        ]
        if not level:
            return
    raise _too_deep()


def _check_keys(data: bytes) -> None:
    def check(members: list[tuple[str, Any]]) -> None:
        seen = set()
        for key, _ in members:
            if key in seen:
                raise Refused(
                    "wire.duplicate_key", f"the key {key[:80]!r} appears twice. Send it once."
                )
            seen.add(key)

    try:
        json.loads(data, object_pairs_hook=check)
    except RecursionError:  # inside a member that was dropped, which the depth check never saw
        raise _too_deep() from None


def _too_deep() -> Refused:
    return Refused(
        "wire.too_deep", f"the message is nested more than {MAX_DEPTH} levels deep. Flatten it."
    )


def _out_of_range() -> Refused:
    return Refused(
        "wire.number", "a number is too large or too small to be read safely. Send it as a string."
    )
