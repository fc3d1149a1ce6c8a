"""Serves clients over Streamable HTTP. Start reading at `server.py`."""
