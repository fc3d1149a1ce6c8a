import pytest

from mantlet.guards.contract import lifted


def test_liftable_rules_are_returned():
    assert lifted(["x.a"], {"x.a", "x.b"}) == lifted("x.a", {"x.a"}) == {"x.a"}


def test_other_rules_are_named_beside_those_that_can_be_lifted():
    with pytest.raises(ValueError, match=r"'x\.c'.*: x\.a, x\.b\."):
        lifted(["x.a", "x.c"], {"x.b", "x.a"})
