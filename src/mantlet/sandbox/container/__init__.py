"""The container tier, on Podman or Docker. Start reading at `tier.py`."""
