"""The gVisor tier, on runsc. Start reading at `tier.py`."""
