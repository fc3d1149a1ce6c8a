"""A private value planted anywhere in a message is taken out, and can be put back."""

import base64
import json

import pytest

from mantlet import Refused
from mantlet.config.dlp import DlpSettings
from mantlet.dlp import tokens
from mantlet.dlp.detector import Detector
from mantlet.dlp.plain import Plain
from mantlet.dlp.redaction import Redaction, restored
from mantlet.dlp.walk import walk
from mantlet.protocol import strict
from tests.fuzz.generators import altered, mutated, seeds, some

HELD = "held" + "canary"
DETECTOR = Detector(DlpSettings(fields={"staff": ("badge",)}), [HELD])
KINDS = frozenset({"email", "phone", "card", "iban", "ssn", "secret", "staff"})
# Each holds `canary` or `1111`, which nothing else does.
ANYWHERE = ["canary@example.com", "4111 1111 1111 1111", "ghp_canary" + "aB3dE6gH9j" * 3, HELD]
BY_FIELD = {"ssn": "078051111", "phone": "4155551111", "password": "x9!canaryQ", "badge": "canary"}
NOISE = [
    *"\"'\\,:=|[]{}\t\n é\u200b\u2028＠😀",
    "\\u00",
    "\\ud83d",
    "\\n",
    "\\\\",
    '\\"',
    "x" * 300,
]
NOISE += ["password", "phone", "badge", "<REDACTED_", tokens.mask("card"), "1e5", "\r\n"]


def planted(rng):
    """Data that holds one value, in a form that the manual says is found."""
    if rng.random() < 0.5:
        value = rng.choice(ANYWHERE)
        if rng.random() < 0.3:
            value = value[:3] + rng.choice("\u200b\u00ad\ufe0f") + value[3:]
        text = f"{some(rng, NOISE, 3)} see {value} now {some(rng, NOISE, 3)}"
        return rng.choice([text, text, {text: 1}, {"a": 4111111111111111}])
    name, value = rng.choice(list(BY_FIELD.items()))
    mark = rng.choice(",\t|")
    table = f"id{mark}{name}\n7{mark}{value}\n"
    forms = [{name: value}, {name: [value]}, {"columns": ["id", name], "rows": [[7, value]]}]
    return rng.choice([*forms, {name: value}, table])


def buried(rng, value):
    # Within JSON text, a table is known only by its keys and not by its headings.
    may_be_text = isinstance(value, dict) and "columns" not in value
    may_be_text |= isinstance(value, str) and " see " in value
    for _ in range(rng.randrange(4)):
        match rng.randrange(5):
            case 0:
                value = {"a": value, "b": some(rng, NOISE[:-8], 2)}
            case 1:
                value = [*[{"id": 1}] * 16, {"a": value}]
            case 2:
                value = [None, value]
            case 3 if may_be_text and not isinstance(value, str):
                ascii_only, indent = rng.random() < 0.5, rng.choice([None, 1])
                value = json.dumps(value, ensure_ascii=ascii_only, indent=indent)
    return value


def blob(text, encoding="utf-8"):
    return {"blob": base64.b64encode(text.encode(encoding)).decode()}


def message_with(rng, value):
    forms = [{"structuredContent": value}, {"_meta": {"a": value}}, {"error": {"data": value}}]
    if isinstance(value, str):
        forms += [{"content": [{"type": "text", "text": value}]}] * 2
        forms += [{"contents": [blob(value, rng.choice(["utf-8", "utf-16"]))]}]
    return rng.choice(forms)


def texts(message):
    found = []
    walk(message, lambda it, _: found.append(str(it)) or it)
    return found


def hidden_and_back(message):
    redaction = Redaction(message, DETECTOR, KINDS, {})
    minted = {value: tokens.mint(value.kind) for value in redaction.values}
    hidden = redaction.replaced(minted)
    back = restored(hidden, {token: value for value, token in minted.items()}.__getitem__)
    assert strict.dumps(back) == strict.dumps(message)
    assert not minted or DETECTOR.may_hold(strict.dumps(message), KINDS), message
    return hidden


def is_json(text):
    try:
        return isinstance(strict.loads(text.encode()), dict | list)
    except Refused:
        return False


@pytest.mark.slow
def test_no_planted_value_survives():
    for rng in seeds(1000):
        message = message_with(rng, buried(rng, planted(rng)))
        before, after = texts(message), texts(hidden_and_back(message))
        left = tokens.PLACEHOLDER.sub("", " ".join(after))
        assert "ary" not in left, message
        assert "1111" not in left, message
        assert sum(map(is_json, after)) >= sum(map(is_json, before)), message


def test_a_damaged_message_comes_back_the_same():
    for rng in seeds(800):
        value = buried(rng, planted(rng))
        text = value if isinstance(value, str) else json.dumps(value)
        message = message_with(rng, rng.choice([value, mutated(rng, text, NOISE + ANYWHERE)]))
        if rng.random() < 0.5:
            message = altered(rng, message, ANYWHERE)
        if isinstance(message, dict) and "\\ud800" not in json.dumps(message):
            hidden_and_back(strict.loads(json.dumps(message).encode().replace(b"0" * 400, b"")))


def test_each_stretch_of_plain_text_leads_back_to_where_it_was_written():
    pieces = [*NOISE[:20], "\\u0040", "\\ude00", "\\u005c", "u0041", "n", "\\t", "x" * 260, "Z"]
    for rng in seeds(1000):
        plain = Plain(some(rng, pieces, 12) + " Z")
        at = plain.data.index(b"Z")
        assert plain.raw_range(at, at + 1)[0] == plain.raw.index(b"Z"), plain.raw


def test_a_row_that_is_almost_a_ruler_is_read_once():
    """Read again from each of its dashes, it would outlast the suite's timeout."""
    row = "-" * 200_000 + "x"
    assert row not in hidden_and_back({"text": f"badge,id\n{row},1\n"})["text"]


def test_no_member_is_lost_to_a_key_that_reads_like_a_renamed_one():
    members = {"mask (3)": 0, "a@example.com": 1, "b@example.com": 2}
    redaction = Redaction({"structuredContent": members}, DETECTOR, KINDS, {})
    hidden = redaction.replaced(dict.fromkeys(redaction.values, "mask"))
    assert list(hidden["structuredContent"].values()) == [0, 1, 2]


def test_a_value_is_restored_into_a_blob_whose_code_page_lacks_its_letters():
    message = blob(f"é {tokens.mint('email')}", "latin-1")
    back = restored(message, lambda _: tokens.Value("email", "ж@example.com"))
    assert base64.b64decode(back["blob"]) == b"\xe9 " + "ж@example.com".encode()
