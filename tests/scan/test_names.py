import pytest

from mantlet.scan import scan_definition


@pytest.mark.parametrize(
    ("name", "rules"),
    [("s\u0435nd", ["pin.shadowing"]), ("send", []), ("café", []), ("поиск_v2", []), ("検索", [])],
)
def test_a_name_that_only_looks_latin_is_flagged_on_its_own(name, rules):
    assert [finding.rule for finding in scan_definition({"name": name})] == rules
