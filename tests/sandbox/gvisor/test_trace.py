import struct

import pytest

from mantlet.sandbox.gvisor.trace import call_in

NAMES = {165: "mount"}
RAW, CONNECT = (struct.pack("<HHI", 8, kind, 0) for kind in (6, 10))
CONTEXT = b"\x0a\x02\x20\x01"  # holds a field 4 of its own


def address(family):
    return b"\x32\x04" + struct.pack("=HH", family, 0)


@pytest.mark.parametrize(
    ("packet", "name"),
    [
        (RAW + CONTEXT + b"\x20\xa5\x01", "mount"),
        (struct.pack("<HHII", 12, 6, 0, 0) + b"\x20\xa5\x01", "mount"),
        (CONNECT + CONTEXT + b"\x18\x2a" + address(2), "connect"),
        (CONNECT + address(10), "connect"),
        (CONNECT + address(1), None),
        (RAW + b"\x20\x01", None),
        (RAW + b"\x20\xa5", None),
        (RAW + b"\x22\x01\xa5", None),
        (RAW + b"\xff" * 64, None),
        (b"\x08", None),
    ],
)
def test_a_packet_names_its_call_and_a_malformed_one_names_none(packet, name):
    assert call_in(packet, NAMES) == name
