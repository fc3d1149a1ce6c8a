import pytest

from mantlet import Refused
from mantlet.guards.name import NameGuard


@pytest.mark.parametrize(
    "name",
    [
        "HEAD~1",
        "a..b",
        "a...b",
        "fix/-x",
        "./-x",
        "HEAD:src/a.py",
        "HEAD:.env.example",
        "",
        "2 days ago",
        "2026-01-01T10:00:00",
    ],
)
def test_allowed(name):
    assert NameGuard().check(name) == []


@pytest.mark.parametrize(
    ("name", "rule"),
    [
        ("--output=x", "path.option_like"),
        (" -x", "path.option_like"),
        ("HEAD:.env", "path.credential"),
        (":0:config/.ENV", "path.credential"),
        ("a/../../b", "path.outside_root"),
        ("%2e%2e/b", "path.outside_root"),
        ("a\n-x", "path.invalid"),
        (1, "path.invalid"),
    ],
)
def test_refused(name, rule):
    with pytest.raises(Refused) as refused:
        NameGuard().check(name)
    assert refused.value.rule == rule


def test_a_lift_switches_off_one_rule_only():
    guard = NameGuard(lift=["path.option_like"])
    assert guard.check("-x") == []
    with pytest.raises(Refused):
        guard.check("-x/.env")
