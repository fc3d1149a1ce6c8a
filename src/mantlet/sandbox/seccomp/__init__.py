"""The filter on a sandbox's system calls. Start reading at `rules.py`."""
