"""Checks arguments against a tool's JSON Schema, in bounded time. Start at `guard.py`."""
