"""The path guard: which file does a path mean? Start reading at `guard.py`."""
