"""The namespace tier, on bubblewrap. Start reading at `tier.py`."""
