import json
import sys

import pytest

from mantlet.cli.common.styling import say, say_json
from mantlet.system.right_to_left import isolated, isolated_html
from mantlet.system.text import printable

HEBREW, ARABIC = "שלום עולם", "مرحبا بالعالم"
ZWNJ, ZWJ = "\u200c", "\u200d"


@pytest.mark.parametrize(
    "text",
    [
        HEBREW,
        f"می{ZWNJ}خواهم",
        f"क्{ZWJ}ष",
        f"👩{ZWJ}💻",
        f"❤\ufe0f{ZWJ}🔥",
        f"🏃{ZWJ}♀\ufe0f",
        "1\ufe0f\u20e3",
    ],
)
def test_a_joiner_that_is_spelling_stays(text):
    assert printable(text) == text


@pytest.mark.parametrize(
    "text",
    [
        f"pay{ZWNJ}pal",
        f"pay{ZWJ}💻",
        f"ی{ZWNJ}{ZWNJ}خ",
        f"د{ZWNJ}ر",  # these two never join, so nothing would show it
        f"می{ZWNJ}",
        f"ש{ZWNJ}ל",
        f"a\ufe0f{ZWJ}🔥",
        "1\ufe0f",
        *(f"של{control}ום" for control in "\u202e\u2067\u2069\u200f\u061c\x1b"),
    ],
)
def test_any_other_invisible_character_is_spelt_out(text):
    shown = printable(text)
    assert (shown.isprintable(), "\ufe0f" in shown, json.loads(f'"{shown}"')) == (True, False, text)


@pytest.mark.parametrize(
    "marked",
    [
        f"to: ‹{HEBREW}› 100 200",
        "/‹דוח›/‹שנתי›.‹ישן›.txt",
        '["‹אחד›","‹שניים›"]',
        "‹דנה›  ‹שלום›",
        "‹שלח 3 קבצים, בבקשה.› ok",
        "cp ‹אחד› secret ‹שניים›",
        f"‹می{ZWNJ}خواهم›",
        "plain",
    ],
)
def test_a_phrase_is_isolated_and_its_neighbours_are_not(marked):
    text = marked.replace("‹", "").replace("›", "")
    assert isolated(text) == marked.replace("‹", "\u2067").replace("›", "\u2069")
    assert isolated_html(text) == marked.replace("‹", '<bdi dir="rtl">').replace("›", "</bdi>")


def test_a_page_keeps_its_attributes_and_a_sentence_its_marked_words():
    untouched = f'<title>{HEBREW}</title><input value="{ARABIC}"><option>{ARABIC}</option>'
    assert isolated_html(untouched) == untouched
    sentence = "שלח <del>מכתב</del> <ins>קובץ</ins> לדנה"
    assert isolated_html(f"<p>{sentence}</p>") == f'<p><bdi dir="rtl">{sentence}</bdi></p>'


def test_only_a_terminal_gets_isolates(capsys, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    say(f"{HEBREW}\u202e 1")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    say(f"{HEBREW}\u202e 1")
    say_json(HEBREW)
    assert capsys.readouterr().out.splitlines() == [
        f"{HEBREW}\\u202e 1",
        f"\u2067{HEBREW}\u2069\\u202e 1",
        f'"{HEBREW}"',
    ]
