"""What is done for speed on large messages gives what the plain way gives."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mantlet.config.dlp import DlpSettings
from mantlet.dlp import plain, scanner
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


@pytest.mark.parametrize(
    "odd",
    [
        *("git@example.com", "a@2x.png", "a@example.com\nb@example.com", "a\\u0040example.com"),
        *("+1 415 555 26", "+1 415 555 2671 12", "4111111111111112", "4111111111111111", "Ann"),
    ],
)
@pytest.mark.parametrize("form", ["zoë{}@example.com", "+1 415 555 {}", "123-45-{}", "T-{}"])
def test_an_odd_cell_in_a_column_of_like_values_is_judged_as_it_is_alone(form, odd):
    kinds, alike = KINDS | {"ticket"}, [form.format(n) for n in range(1000, 1008)]
    for cells in alike, [*alike, odd]:
        alone = [OWN_DETECTOR.find(cell, kinds) for cell in cells]
        assert list(OWN_DETECTOR.find_in_column(cells, kinds)) == alone
        assert all(alone[:8])


HEADING = ["id", "name", "Mobile"]
LISTS = [[1, "Ann [a]", "n/a"], [76543210, 'Bo "B" Lee', "0171 2000001"], [3, None, 1712000002]]


@pytest.mark.parametrize("write", [json.dumps, lambda table: json.dumps(table, indent=2), repr])
@pytest.mark.parametrize("table", [[HEADING, *LISTS], {"columns": HEADING, "rows": LISTS}])
def test_rows_as_lists_are_read_in_a_text_as_in_structured_content(table, write):
    after = ' and [[1, 2, "0171 2000003"]]'
    hidden = masked(write(table) + after)
    assert (hidden.count("phone"), "76543210" in hidden, hidden.endswith(after)) == (2, True, True)
    assert json.loads(masked(json.dumps(table))) == masked(table)


def test_a_list_of_pairs_is_no_table_of_passwords():
    pairs = '[["password", "Enter it"], ["Xk29fjq0Lm", "Code"]]'
    assert masked(pairs) == pairs
    assert "Xk29" not in masked('{"columns": ["password"], "rows": [["Xk29fjq0Lm"]]}')


def test_re2s_public_way_finds_the_same_if_its_private_one_is_gone(monkeypatch):
    def found():
        scanner._compiled.cache_clear()
        scanner._has_quick_search.cache_clear()
        data = "é ab a ab".encode()
        return [scanner.ranges(r"\ba(b)?", data, grouped) for grouped in (False, True)]

    with monkeypatch.context() as patch:
        patch.setattr(scanner, "_quick_search", lambda compiled: compiled.gone)
        without = found()
    assert without == found() == [[(3, 5), (6, 7), (8, 10)], [(4, 5), (6, 7), (9, 10)]]


NUMBERS = ["+1 415 555 2671", "0171 2000001", "078-05-1120", "78051120", "4111111111111111", "12"]
NUMBERS += ["a@example.com", "(415) 555-2671 ext. 12", "10.0.0.1", "+44 20 7946 0958 7", "Ann"]
MEMBERS = st.tuples(st.sampled_from(["phone", "ssn", "card", "note"]), st.sampled_from(NUMBERS))


@seeded
@given(st.lists(MEMBERS, max_size=4).map(dict), st.booleans())
def test_names_are_passed_over_only_if_they_would_add_nothing(row, as_table):
    text = f"{','.join(row)}\n{','.join(row.values())}" if as_table else json.dumps(row)
    quickly = DETECTOR.find(text, KINDS)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mantlet.dlp.detector._Plan.has_found_all_fields", lambda *_: False)
        assert DETECTOR.find(text, KINDS) == quickly
