"""The SQL guard: which tables and columns does a statement touch? Start at `guard.py`."""
