"""The state in a SQLite file, for one machine. Start reading at `store.py`."""
