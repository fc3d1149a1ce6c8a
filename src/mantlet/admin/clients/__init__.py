"""The MCP configs of desktop agents and editors: finding, reading and rewriting them.

    for location in clients.find():
        try:
            config = clients.read(location.file, location.client)
        except SetupError as error:  # unreadable, broken, or in a layout that we do not know
            ...
        for entry in config.entries:
            ...

- `find()` lists the config files that exist, for the user and for the current folder.
- `read(file)` takes any name, and tells the client from the path or else from the content. No
  entries means that the file has no servers: a file that it cannot understand is an error.
- An `Entry` is one server as written. `entry.wrapped` is set if it goes through `mantlet run`, and
  holds that command's options. `entry.server_command` and `entry.server_url` say what is reached
  either way. `entry.problem` is set if the entry makes no sense.

Nothing is expanded, and any value may be a secret or hold terminal escapes. Errors are printable
and quote no value.
"""

from mantlet.admin.clients.entries import Entry, Wrapped
from mantlet.admin.clients.locations import Client, Location, find
from mantlet.admin.clients.reading import ClientConfig, read

__all__ = ["Client", "ClientConfig", "Entry", "Location", "Wrapped", "find", "read"]
