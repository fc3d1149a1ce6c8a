"""Finds, reads and rewrites the MCP configs of the clients in `mantlet.known_clients`.

Start reading at `reading.py`, which turns a file into entries, and then `changes.py`, which puts
them behind Mantlet and takes them out again. `hooks.py` does the same for a client's hooks.
Nothing is expanded, and any value may be a secret or hold terminal escapes. Errors are printable
and quote no value.
"""

from mantlet.admin.clients.entries import ClientEntry, Wrapped
from mantlet.admin.clients.locations import find
from mantlet.admin.clients.reading import ClientConfig, read

__all__ = ["ClientConfig", "ClientEntry", "Wrapped", "find", "read"]
