"""Values that were restored are found again, whether they are few or many."""

import threading

import pytest

from mantlet.dlp.known import KnownValues
from mantlet.dlp.recent import RecentValues


@pytest.mark.parametrize("others", [0, 5000])
def test_each_place_of_each_value_is_found(others):
    kinds = {"ab": "pin", "word-1": "secret", "word-12": "badge", "é\nüber": "note", "": "none"}
    known = KnownValues(kinds | {f"word-x{n}": "secret" for n in range(others)})
    text = "ab word-12, word-3 é\nüber word-1"
    expected = {("pin", 0, 2), ("secret", 3, 9), ("badge", 3, 10), ("note", 19, 25)}
    for finder in known, known.within(f"more {text}"):
        found = {(span.kind, span.start, span.end) for span in finder.find(text)}
        assert found == expected | {("secret", 26, 32)}
    assert known.within("word-3 and so on") is None


def test_a_value_that_is_restored_again_outlives_a_look_in_another_thread(monkeypatch):
    recent, now = RecentValues(10), 0
    adding = threading.Thread(target=recent.add, args=("a", "hunter2", "secret"))

    def clock():
        if now and not adding.ident:  # the look has read the old entry, and is about to drop it
            adding.start()
            adding.join(0.05)
        return now

    monkeypatch.setattr("mantlet.dlp.recent.time", type("Time", (), {"monotonic": clock}))
    recent.add("a", "hunter2", "secret")
    now = 11
    recent.of(None)
    adding.join()
    assert recent.of("a")["hunter2"] == "secret"
