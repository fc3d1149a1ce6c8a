import json
from decimal import Decimal

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from mantlet.config.dlp import DlpSettings
from mantlet.dlp import tokens
from mantlet.dlp.detector import Detector
from mantlet.dlp.redaction import Redaction, placeholders, restored
from mantlet.protocol import strict

DETECTOR = Detector(DlpSettings())
KINDS = frozenset({"email", "phone", "card", "iban", "ssn", "ip", "secret"})
CARD = 4111111111111111
BEGIN, END = (f"-----{word} PRIVATE KEY-----" for word in ("BEGIN", "END"))
KEY_LINES = [BEGIN, "MIIEvQIBADANBgkq" * 4, END]
RANDOM = "abcdefghijklmnopqrstuvwx27"
VALUES = [
    "a@example.com",
    "ｂ＠example.org",
    "+44 20 7946 0958",
    str(CARD),
    "GB82 WEST 1234 5698 7654 32",
    "ghp_" + "aB3dE6gH9jK2" * 3,
    "\n".join(KEY_LINES),
]
LOOK_ALIKES = [f"<REDACTED_EMAIL_{RANDOM}>", f"REDACTED_CARD_{RANDOM}", tokens.mask("card")]
HALVES = ["<", ">", "<REDACTED_", "REDACTED_EMAIL_", "EMAIL_", "MASKED>", RANDOM, RANDOM[:13]]
GLUE = [*"\"'\\ ,:@-.[]{}\n\u200bé🔑", "\r\n", '\\"', "\\n", "\\u0040", "password=", "ftp://u:"]

seeded = settings(derandomize=True, deadline=None, max_examples=200, database=None)
fragments = st.one_of(
    *map(st.sampled_from, (VALUES, LOOK_ALIKES, HALVES, GLUE)), st.text(max_size=3)
)
texts = st.lists(fragments, max_size=8).map("".join)
numbers = st.sampled_from(
    [CARD, -CARD, 4158675309, 7, *map(Decimal, (f"{CARD}.0", f"0.{CARD}", "1.10", "1E+30"))]
)
data = st.recursive(
    texts | numbers | st.sampled_from([True, None, KEY_LINES]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["phone", "password", "ssn"]) | texts, inner, max_size=3)
    ),
    max_leaves=6,
)


@st.composite
def documents(draw):
    compact = strict.dumps([draw(data), f" {draw(st.sampled_from(VALUES))} "]).decode()
    spelled = json.dumps(json.loads(compact), indent=draw(st.sampled_from([None, 1])))
    return draw(st.sampled_from([compact, spelled]))


def tokenized(message, known=None):
    """The message with tokens in it, and the value of each."""
    redaction = Redaction(message, DETECTOR, KINDS, known or {})
    minted = {value: tokens.mint(value.kind) for value in redaction.values}
    return redaction.replaced(minted), {token: value for value, token in minted.items()}


def assert_round_trip(message, known=None):
    hidden, values = tokenized(message, known)
    assert set(placeholders(hidden)) == set(values)
    assert strict.dumps(restored(hidden, values.__getitem__)) == strict.dumps(message)
    return hidden, values


@pytest.mark.parametrize("value", VALUES + LOOK_ALIKES)
def test_each_value_that_the_generators_use_is_replaced(value):
    hidden, values = assert_round_trip({"text": f"see {value} now"})
    assert [hidden["text"]] == [f"see {token} now" for token in values]


@seeded
@given(texts | documents())
@example(f"<REDACTED_EMAIL_{VALUES[0]}>")
@example(f"<REDACTED_CARD_{CARD}>")
@example(f'"{CARD}""{VALUES[0]}"{LOOK_ALIKES[1]}"')
@example(f"<{LOOK_ALIKES[1]}{LOOK_ALIKES[1]}@example.com>")
def test_restoring_undoes_tokenizing_for_any_text(text):
    assert_round_trip({"text": text})


@seeded
@given(data)
def test_restoring_undoes_tokenizing_for_any_data(value):
    assert_round_trip({"structuredContent": value})


@seeded
@given(
    documents(), st.lists(fragments.filter(bool) | st.sampled_from(["n", "11", "u0"]), max_size=2)
)
def test_json_text_stays_json(text, known):
    hidden, values = assert_round_trip({"text": text}, dict.fromkeys(known, "secret"))
    assert values
    assert type(json.loads(hidden["text"])) is list


def test_a_timestamp_that_passes_luhn_is_unchanged():
    message = {"text": "1748503543012", "structuredContent": {"at": 1748503543012}}
    assert tokenized(message) == (message, {})


def test_two_addresses_side_by_side_are_two_tokens():
    hidden, values = assert_round_trip({"text": "a@example.com b@example.org"})
    assert [values[it].text for it in hidden["text"].split(" ")] == [
        "a@example.com",
        "b@example.org",
    ]


@pytest.mark.parametrize("value", [*VALUES, CARD])
def test_structured_content_and_its_text_copy_get_the_same_token(value):
    copy = {"type": "text", "text": json.dumps({"a": value})}
    hidden, values = tokenized({"content": [copy], "structuredContent": {"a": value}})
    assert hidden["structuredContent"]["a"] in values
    assert json.loads(hidden["content"][0]["text"]) == hidden["structuredContent"]


@pytest.mark.parametrize("number", [CARD, Decimal(CARD), Decimal(f"{CARD}.0")])
def test_a_card_is_found_in_a_number_of_any_type(number):
    hidden, values = assert_round_trip({"structuredContent": {"card": number}})
    assert hidden["structuredContent"]["card"] in values


def test_the_token_of_a_number_is_text_as_a_key():
    _, values = tokenized({"structuredContent": CARD})
    [token] = values
    assert restored({"arguments": {token: token}}, values.get) == {"arguments": {str(CARD): CARD}}


def test_a_look_alike_and_a_value_that_overlap_keep_their_kinds():
    """A look-alike may be restored anywhere, and a token inside a password is still a token."""
    _, values = tokenized({"text": f"{LOOK_ALIKES[0]}tail"}, {">tail": "secret"})
    assert {it.text: it.kind for it in values.values()} == {
        LOOK_ALIKES[0]: "text",
        "tail": "secret",
    }
    _, values = tokenized({"text": f"x{LOOK_ALIKES[0]}"}, {f"x{LOOK_ALIKES[0]}": "secret"})
    assert tokens.Value("text", LOOK_ALIKES[0]) in values.values()


def test_a_secret_that_overlaps_another_value_stays_a_secret():
    _, values = tokenized({"text": "a@example.com/key"}, {"com/key": "secret"})
    assert [it.kind for it in values.values()] == ["secret"]


def test_a_value_without_a_stand_in_stays():
    message = {"text": f'["a@example.com", {CARD}]', "structuredContent": CARD}
    redaction = Redaction(message, DETECTOR, KINDS, {})
    hidden = redaction.replaced({tokens.Value("email", "a@example.com"): "mask"})
    assert hidden == {"text": f'["mask", {CARD}]', "structuredContent": CARD}


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("A@Example.com", "a@example.com", True),
        ("a.b@example.com", "ab@example.com", False),
        ("(415) 555-2671", "4155552671", True),
        ("Pass-word1", "password1", False),
    ],
)
def test_fingerprints_join_only_spellings_of_one_value(one, other, same):
    assert (tokens.fingerprint(one) == tokens.fingerprint(other)) == same
