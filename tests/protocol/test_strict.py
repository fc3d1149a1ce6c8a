"""JSON with two readings is refused, and all other JSON reads as the standard library reads it."""

import json
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mantlet.model import Refused
from mantlet.protocol import strict

DEEP = strict.MAX_DEPTH + 1
REFUSED = {
    "wire.duplicate_key": [
        rb'{"a":1,"a":1}',
        rb'{"a":1,"\u0061":2}',
        rb'{"/":1,"\/":2}',
        '{"😀":1,"\\ud83d\\ude00":2}'.encode(),
        rb'[{"x":{"":1,"":2}}]',
        rb'{"a":1,"a":"\u003a"}',  # the escaped colon makes up for the lost one
        rb'{"a":1,"a":"\u003A"}',
    ],
    "wire.too_deep": [
        b"[" * DEEP + b"]" * DEEP,
        b'{"a":' * DEEP + b"1" + b"}" * DEEP,
        b"[" * 100_000,
    ],
    "wire.number": [b"1e309", b"-1e309", b"1e-999999999", b"1e" + b"9" * 30, b"9" * 5000],
    "wire.malformed": [
        *(b"NaN", b"Infinity", b"-Infinity", b"01", b"1.", b"+1"),
        *(rb'"\ud800"', rb'"\udc00"', rb'"\ud800\u0041"', rb'{"\ud800":1}', b'"\xed\xa0\x80"'),
        *(b'"\xff"', b'{"\xff":1}', b'"\xc0\xaf"', b'"a\nb"', b"\xef\xbb\xbf{}"),
        *(b"", b"{} {}", b"[1,]", b"{'a':1}", b"{}//", "{}".encode("utf-16")),
    ],
}


def rule_for(data):
    with pytest.raises(Refused) as refused:
        strict.loads(data)
    return refused.value.rule


@pytest.mark.parametrize(
    ("rule", "data"),
    [(rule, data) for rule, cases in REFUSED.items() for data in cases],
    ids=lambda value: str(value[:30]),
)
def test_ambiguous_or_broken_text_is_refused(rule, data):
    assert rule_for(data) == rule


@pytest.mark.parametrize(
    "data",
    [
        b"[" * strict.MAX_DEPTH + b"]" * strict.MAX_DEPTH,
        b"[" + b"[]," * 500 + b"{}]",
        b'"' + b"[{" * 500 + b'"',
        rb'{"a":1,"A":2,"b":{"a":3}}',
        rb'{"url":"http\u003a//x","b":"\\u003a"}',
        rb'"\ud83d\ude00 \u0000"',
        b' {"a" : 1}\r\n',
    ],
    ids=lambda data: str(data[:30]),
)
def test_ordinary_text_is_read(data):
    assert strict.loads(data) == json.loads(data)


def test_numbers_are_written_as_they_were_read():
    data = b"[0.1234567890123456789012345,-123456789012345678901234567890,1.10,-0.0,1E+308,5E-324]"
    assert strict.dumps(strict.loads(data)) == data


def test_equal_values_have_one_canonical_form():
    assert strict.canonical({"b": 1, "a": {"d": 1, "c": 2}}) == b'{"a":{"c":2,"d":1},"b":1}'


def spellings(character):
    units = character.encode("utf-16-be").hex(" ", 2).split()
    escaped = ["".join(rf"\u{case(unit)}" for unit in units) for case in (str.lower, str.upper)]
    return [json.dumps(character, ensure_ascii=False)[1:-1], *escaped]


# So few characters that keys often collide, and those most likely to upset a count of colons.
PIECES = [piece for character in 'a:\\"😀' for piece in spellings(character)] + ["u003a"]
STRINGS = st.lists(st.sampled_from(PIECES), max_size=2).map(lambda it: f'"{"".join(it)}"')
DOCUMENTS = st.recursive(
    STRINGS | st.sampled_from(["1", "-2.50", "3e2", "18446744073709551616", "true", "null"]),
    lambda values: (
        st.lists(values, max_size=3).map(lambda it: f"[{','.join(it)}]")
        | st.lists(st.tuples(STRINGS, values).map(":".join), max_size=5).map(
            lambda it: f"{{{','.join(it)}}}"
        )
    ),
    max_leaves=10,
)


@pytest.mark.slow
@settings(derandomize=True, max_examples=500, deadline=None, database=None)
@given(DOCUMENTS)
def test_it_agrees_with_the_standard_library(text):
    repeated = []

    def note(members):
        repeated.append(len(dict(members)) < len(members))
        return dict(members)

    expected = json.loads(text, object_pairs_hook=note, parse_float=Decimal)
    if any(repeated):
        assert rule_for(text.encode()) == "wire.duplicate_key"
    else:
        value = strict.loads(text.encode())
        assert value == expected == json.loads(strict.dumps(value), parse_float=Decimal)
