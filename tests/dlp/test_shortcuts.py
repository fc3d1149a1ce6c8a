"""What is done for speed on large messages gives what the plain way gives."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mantlet.config.dlp import DlpSettings
from mantlet.dlp import plain
from mantlet.dlp.detector import Detector
from mantlet.dlp.redaction import Redaction
from mantlet.dlp.walk import has_few_values

seeded = settings(derandomize=True, max_examples=150, deadline=None, database=None)
DETECTOR = Detector(DlpSettings())
KINDS = frozenset({"email", "phone", "card", "ssn", "secret"})
PIECES = ["\\", "\\\\", '"', "n", "t", "u0040", "u005c", "ud83d", "ude00", "\u200b", "＠", "a"]
PIECES += ["u200b", "uff3c", "＼", "’", "é", "𝐀", "ａｂｃｄｅｆｇｈｉ"]
CELLS = ["plain", "a@example.com", "a\\u0040example.com", 4111111111111111, 7, "415 555 2671"]
CELLS += [{"blob": "YUBleGFtcGxlLmNvbQ=="}, [["ssn"], [78051120]], "<REDACTED_CARD_MASKED>"]
ROWS = st.dictionaries(st.sampled_from(["a", "phone", "password"]), st.sampled_from(CELLS))


def masked(content):
    redaction = Redaction({"structuredContent": content}, DETECTOR, KINDS, {})
    return redaction.replaced({it: it.kind for it in redaction.values})["structuredContent"]


@seeded
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_escapes_mean_the_same_in_a_long_text(text):
    padding = b" " * 300
    assert plain.unmasked(text.encode() + padding) == plain.unmasked(text.encode()) + padding


@seeded
@given(ROWS)
def test_a_row_in_a_long_list_is_treated_as_it_is_alone(row):
    assert masked([*[{"id": 1}] * 20, row])[-1] == masked([row])[0]


@seeded
@given(st.lists(st.sampled_from(['"', "\\", ",", 1.5, ["x"], "a@example.com", 4111111111111111])))
def test_json_in_a_text_stays_json_with_only_its_values_replaced(items):
    expected = [
        {"a@example.com": "email", "4111111111111111": "card"}.get(str(it), it) for it in items
    ]
    assert json.loads(masked(json.dumps(items))) == expected


def test_values_are_counted_at_every_depth():
    message = {"a": [1, {"b": [2, 3]}]}
    assert [has_few_values(message, most) for most in (5, 6)] == [False, True]


OWN = DlpSettings(
    patterns={"ticket": r"^T-\d+$"}, fields={"badge": ("badge",)}, exceptions=("41*1",)
)
OWN_DETECTOR = Detector(OWN, ["held-word"])
KEY = "ghp_" + "aB3dE6gH9jK2" * 3
WHOLE = ["b@example.com", "+44 20 7946 0958", "4155552671", "4111111111111111", "Ann", "", "T-12"]
AROUND = [
    " ",
    '"',
    ":",
    "=",
    "\n",
    "\\n",
    "\u200b",
    "：",
    "é",
    "phone",
    "password",
    "held-word",
    KEY,
]


@seeded
@given(
    st.lists(st.lists(st.sampled_from(WHOLE * 4 + AROUND), max_size=3).map("".join), min_size=4),
    st.sampled_from(["", "note", "phone", "card", "password", "badge"]),
)
def test_a_cell_in_a_column_is_judged_as_it_is_alone(cells, field):
    kinds = KINDS | {"ticket", "badge"}
    alone = [OWN_DETECTOR.find(cell, kinds, field) for cell in cells]
    assert list(OWN_DETECTOR.find_in_column(cells, kinds, field)) == alone


@pytest.mark.parametrize("cell", [KEY, f"{KEY}@example.com", f"see {KEY}"])
@pytest.mark.parametrize("column", ["name", "email", "phone"])
def test_a_secret_in_one_cell_of_a_long_table_is_found(cell, column):
    rows = [
        {"name": "Ann Lee", "email": f"ann{n}@example.com", "phone": f"+1 415 555 {n:04}"}
        for n in range(300)
    ]
    rows[280][column] = cell
    csv = "\n".join(",".join(row) for row in (rows[0], *map(dict.values, rows)))
    for table in (rows, json.dumps(rows), csv):
        hidden = json.dumps(masked(table))
        assert (hidden.count("secret"), "ghp_" in hidden, "@" in hidden) == (1, False, False)
