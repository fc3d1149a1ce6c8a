"""The rules for what may go anywhere: a coding agent's own tools, and servers that work like them.

`shell.reader` says what a command would touch. `files.py`, `commands.py` and `hosts.py` object to
that, for the hooks and for the command guard alike. `guard.py` is that guard, and `losses.py` has
what it holds beyond the hooks, since no client asks its user about a server's command.
"""
