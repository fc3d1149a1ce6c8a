"""The `code` server: runs Python and shell in sandboxes. Start at `server.py`."""
