"""The controls that the engine applies, a folder each. Start at each one's `stage.py`.

The stage for private data is `mantlet/dlp/stage.py`, since that package is also a public library.
"""
