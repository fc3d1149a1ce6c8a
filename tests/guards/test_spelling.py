"""Parameters that a server could read differently from us."""

import pytest

from mantlet.guards.spelling import check_shape
from mantlet.model import Refused


@pytest.mark.parametrize(
    ("params", "rule"),
    [
        ({"arguments": '{"path": "a"}'}, "wire.invalid_arguments"),
        ({"arguments": ["a"]}, "wire.invalid_arguments"),
        ({"arguments": {}, "Arguments": {"path": "a"}}, "wire.ambiguous_key"),
    ],
)
def test_what_has_a_second_reading_is_refused(params, rule):
    with pytest.raises(Refused) as refused:
        check_shape(params)
    assert refused.value.rule == rule


@pytest.mark.parametrize("params", [{}, {"arguments": None}, {"arguments": {"Name": 1}, "own": 2}])
def test_ordinary_parameters_pass(params):
    assert check_shape(params) is None
