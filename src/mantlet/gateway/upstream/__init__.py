"""The connections to servers. Start reading at `pool.py`, and at `link.py` for transports."""
