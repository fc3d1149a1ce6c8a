"""A refusal says which path, or which missing root, it is about."""

import pytest

from mantlet.guards import PathJail
from mantlet.guards.path.guard import RemovableRoot
from mantlet.guards.totals import counted_together, naming
from mantlet.model import Refused


def test_a_path_is_named_only_within_a_list():
    with pytest.raises(Refused) as alone, naming("b"):
        raise Refused("path.invalid", "no.")
    with pytest.raises(Refused) as listed, counted_together(), naming("b"):
        raise Refused("path.invalid", "no.")
    assert (alone.value.message, listed.value.message) == ("no.", "for 'b', no.")


def test_a_missing_root_costs_only_its_own_paths(tmp_path):
    here, gone = tmp_path / "here", tmp_path / "gone"
    here.mkdir()
    jail = PathJail([here, RemovableRoot(gone)])
    assert jail.check(here / "a", "write")
    with pytest.raises(Refused) as refused:
        jail.check(gone / "a", "write")
    assert refused.value.rule == "path.root_missing"
    gone.mkdir()
    assert jail.check(gone / "a", "write")
