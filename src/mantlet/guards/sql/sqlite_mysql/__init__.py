"""Reads SQLite and MySQL statements, with sqlglot. Start reading at `walker.py`."""
