import sys

import pytest

from mantlet.cli.common.styling import say


@pytest.mark.parametrize(
    ("is_terminal", "no_color", "shown"),
    [(True, "", "\x1b[31ma\\u001b\x1b[0m"), (True, "1", "a\\u001b"), (False, "", "a\\u001b")],
)
def test_colour_is_for_terminals(is_terminal, no_color, shown, monkeypatch, capsys):
    monkeypatch.setenv("NO_COLOR", no_color)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: is_terminal)
    say(("red", "a\x1b"))
    assert capsys.readouterr().out == f"{shown}\n"
