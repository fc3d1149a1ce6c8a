"""The front door for a coding agent's own tools: its shell, its files and its web access.

Start reading at `judge.py`, which takes one event to its answer. An adapter reads the client's
event, `tools.py` says what the tool would do, and `rules.py` puts that before the engine, with the
objections of the rules in `guards/command/`.

Nothing is imported here, since every hook's process loads this package.
"""
