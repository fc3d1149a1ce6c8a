"""The URL guard: which host does a URL mean? Start reading at `guard.py`."""
