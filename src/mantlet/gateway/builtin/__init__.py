"""Servers that run inside the gateway, behind the same engine as any other. See `setup.py`."""
