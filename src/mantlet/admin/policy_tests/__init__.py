"""Runs the tests that an operator writes for a policy. Start at `run.py`."""
