"""Which checks count as heavy, and what comes back from one that is made apart."""

import subprocess

import pytest

from mantlet.guards.schema.guard import HeavyCheck, SchemaGuard
from mantlet.model import Refused

CHOICES = [{"type": "number", "minimum": n, "maximum": n} for n in range(300)]
SCHEMA = {"properties": {"values": {"type": "array", "items": {"anyOf": CHOICES}}}}


def test_a_check_of_many_steps_is_not_made_lightly():
    guard = SchemaGuard(SCHEMA)
    guard.check({"values": [299] * 100}, if_light=True)
    with pytest.raises(HeavyCheck):
        guard.check({"values": [299] * 3000}, if_light=True)


def test_nor_is_a_mismatch_that_takes_many_steps_to_explain():
    guard = SchemaGuard(SCHEMA)
    with pytest.raises(Refused, match=r"values\.0"):
        guard.check({"values": [300]}, if_light=True)
    with pytest.raises(HeavyCheck):
        guard.check({"values": [300] * 100}, if_light=True)


def test_the_other_process_is_taken_at_its_word(monkeypatch):
    """It is a stand-in here, and real in `tests/engine/test_heavy_work.py`."""
    answers = iter([b"null", b'["schema.invalid_arguments", "too large", ""]'])
    monkeypatch.setattr(
        subprocess, "run", lambda argv, **_: subprocess.CompletedProcess(argv, 0, next(answers))
    )
    guard = SchemaGuard(SCHEMA)
    guard.check_apart({"values": [1]})
    with pytest.raises(Refused, match="too large") as refused:
        guard.check_apart({"values": [300]})
    assert refused.value.rule == "schema.invalid_arguments"
