"""What the config says about the logged calls: their roots, and which tools only list."""

import os
from functools import lru_cache
from itertools import chain

from msgspec.structs import replace

from mantlet.admin.unstarted import load_unstarted
from mantlet.config import Config, load, profiles
from mantlet.config.document import document
from mantlet.config.settings import ServerSettings
from mantlet.model import object_at

_UNKNOWN = ServerSettings()


def read(file: str) -> Config:
    """A config that must never be run: the variables that only start its servers may be unset."""
    with document(os.path.expanduser(file)) as tables:
        names = list(object_at(tables, "servers"))
    configs = [load_unstarted(file, name)[0] for name in names] or [load(file, or_hooks=True)]
    servers = {name: server for each in configs for name, server in each.settings.servers.items()}
    return replace(configs[0], settings=replace(configs[0].settings, servers=servers))


class ConfiguredServers:
    """Answers questions about the config's servers."""

    def __init__(self, servers: dict[str, ServerSettings]) -> None:
        self.servers = servers
        self._roots = {name: tuple(map(os.path.realpath, servers[name].roots)) for name in servers}
        self.exposed = {
            name: {word for tool in own.tools.values() for word in profiles.exposed_by(tool.args)}
            for name, own in servers.items()
        }
        self.only_lists = lru_cache(4096)(self._only_lists)

    def is_inside_a_root(self, server: str, folder: str) -> bool:
        """Whether the folder is below one of the server's roots, and holds no server's root."""
        inside = any(holds(root, folder) for root in self._roots.get(server, ()))
        every_root = chain.from_iterable(self._roots.values())
        return inside and not any(holds(folder, root) for root in every_root)

    def filtered_kind(self, server: str, tool: str) -> str | None:
        entry = self.servers.get(server, _UNKNOWN).tools.get(tool)
        return entry.filter.type if entry and entry.filter else None

    def _only_lists(self, name: str, tool: str) -> bool:
        server = self.servers.get(name, _UNKNOWN)
        readings = [server]
        if server.profile is None and tool not in server.tools:  # it was recognised as it started
            readings = [
                profiles.apply(replace(server, profile=profile))
                for profile in profiles.RECOGNISED_UNASKED
            ]
        return any(profiles.only_lists(one.tools[tool]) for one in readings if tool in one.tools)


def holds(folder: str, path: str) -> bool:
    return path == folder or path.startswith(os.path.join(folder, ""))
