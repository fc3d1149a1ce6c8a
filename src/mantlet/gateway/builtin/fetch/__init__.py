"""The built-in `fetch` server. Start reading at `server.py`."""
