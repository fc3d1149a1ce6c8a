import json

import pytest

from mantlet.system.text import printable


@pytest.mark.parametrize(
    "character", "\0\n\r\t\x1b\x7f\x85\x9b\u200b\u2028\u202e\u2066\u3164\ufeff\udcff\U000e0041"
)
def test_what_could_mislead_is_spelt_out_as_json_does(character):
    shown = printable(f"a{character}b")
    assert shown.isascii()
    assert shown.isprintable()
    assert json.loads(f'"{shown}"') == f"a{character}b"


@pytest.mark.parametrize("text", ["", 'C:\\a "b".txt', "café 日本語 שלום 😀"])
def test_ordinary_text_is_unchanged(text):
    assert printable(text) == text
