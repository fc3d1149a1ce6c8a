"""The controls that the engine applies, a folder each. Start at each one's `stage.py`."""
