"""The built-in `sql` server. Start reading at `server.py`."""
