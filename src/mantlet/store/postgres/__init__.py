"""The state in PostgreSQL, for replicas. Start reading at `store.py`."""
