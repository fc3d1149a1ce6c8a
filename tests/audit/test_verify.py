import json

import pytest

from mantlet.audit.record import seal
from mantlet.audit.verify import Tampered, verify
from mantlet.model import SetupError


@pytest.fixture
async def lines(log, export):
    for number in range(5):
        await log.append("decision", {"tool": "réad 😀", "number": number})
    return await export()


def fault(lines):
    with pytest.raises(Tampered) as caught:
        verify(iter(lines))
    return caught.value.fault, caught.value.line, caught.value.seq


def edit(line, **changes):
    return json.dumps(json.loads(line) | changes).encode()


def forge(line, **changes):
    record = json.loads(line) | changes
    del record["hash"]
    return seal(record)[1]


def test_another_spelling_of_the_same_records_verifies(lines):
    again = [json.dumps(dict(reversed(json.loads(x).items()))).encode() + b"\r\n" for x in lines]
    again[0] = b"\xef\xbb\xbf" + again[0]
    (chain,) = verify([*again, b"\r\n"]).values()
    assert (chain.seq, chain.hash) == (5, json.loads(lines[-1])["hash"])


@pytest.mark.parametrize("at", [0, 2, 4])
@pytest.mark.parametrize(
    "change",
    [{"tool": "x"}, {"number": False}, {"seq": 9}, {"v": 2}, {"prev": ""}, {"hash": ""}, {"a": 1}],
)
def test_a_changed_record_is_named(lines, at, change):
    lines[at] = edit(lines[at], **change)
    assert fault(lines) == ("changed", at + 1, at + 1)


def test_no_byte_can_change_unnoticed(lines):
    last = lines[-1]
    for at in range(len(last)):
        changed = last[:at] + bytes([last[at] ^ 1]) + last[at + 1 :]
        assert fault([*lines[:-1], changed])[1] == 5


@pytest.mark.parametrize(
    ("order", "expected"),
    [
        ([1, 2, 3, 4], ("removed", 1, 1)),
        ([1, 0, 2, 3, 4], ("reordered", 1, 1)),
        ([0, 1, 3, 4], ("removed", 3, 3)),
        ([0, 2, 1, 3, 4], ("reordered", 2, 2)),
        ([0, 2, 3, 4, 1], ("reordered", 2, 2)),
        ([0, 1, 1, 2, 3, 4], ("inserted", 3, 2)),
    ],
)
def test_a_record_out_of_place_is_named(lines, order, expected):
    assert fault([lines[at] for at in order]) == expected


def test_a_forgery_with_a_good_hash_is_caught_by_its_neighbour(lines):
    forged = forge(lines[1], tool="x")
    assert fault([lines[0], forged, *lines[2:]]) == ("relinked", 3, 2)
    assert fault([lines[0], forged, *lines[1:]]) == ("inserted", 3, 2)


@pytest.mark.parametrize("junk", [b"junk", b"[]", b"{}", b"\xff", b"[" * 9999, b'{"seq":"3"}'])
def test_garbage_is_tampering(lines, junk):
    assert fault([*lines[:2], junk, *lines[2:]]) == ("unreadable", 3, 0)
    assert fault([*lines[1:], junk]) == ("removed", 1, 1)


def test_a_duplicate_key_is_tampering(lines):
    lines[1] = b'{"tool":"decoy",' + lines[1][1:]
    assert fault(lines) == ("unreadable", 2, 0)


def test_a_newer_format_is_refused(lines):
    with pytest.raises(SetupError, match="format 2, from a newer Mantlet"):
        verify([forge(lines[0], v=2)])


async def test_chains_are_judged_apart(store, log, export):
    for chain in "ababab":
        store.replica = chain
        await log.append("decision", {})
    mixed = sorted(await export(), key=lambda line: json.loads(line)["seq"])
    assert {chain: head.seq for chain, head in verify(mixed).items()} == {"a": 3, "b": 3}
    del mixed[3]
    with pytest.raises(Tampered, match="record 2 of chain 'b' was removed"):
        verify(mixed)


def test_a_chain_alone_misses_truncation(lines):
    assert verify(lines[:3])["local"].seq == 3
