"""Reads PostgreSQL statements, with its own parser. Start reading at `walker.py`."""
