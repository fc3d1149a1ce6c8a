"""The operating system: processes, pipes, clocks and tasks. Start reading at `children.py`."""
