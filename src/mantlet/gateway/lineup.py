"""Which servers a gateway runs, as its config changes and as their folders come and go."""

import asyncio
import contextlib
import logging
import os
from collections.abc import AsyncIterator

from msgspec.structs import asdict, replace

from mantlet.config import Config, profiles, sandbox
from mantlet.engine import Engine
from mantlet.gateway.builtin.setup import project_guards
from mantlet.gateway.gateway import Gateway
from mantlet.gateway.upstream.setup import link_to
from mantlet.gateway.upstream.supervisor import Server
from mantlet.model import SetupError
from mantlet.store import Store
from mantlet.system.background import Background
from mantlet.system.text import printable

log = logging.getLogger("mantlet")

_ONLY_JUDGED = (
    *("tools", "resources", "dlp", "trusted", "pin", "mode", "methods", "profile", "infer"),
    *("roots", "timeout_seconds", "start_seconds"),
)
"""The keys of a server that its process never learns of. A change to any other restarts it."""
_ROOTS_SECONDS = 1


class Lineup:
    """Gives a gateway its servers. One that would be launched just as before is kept."""

    def __init__(self, gateway: Gateway, store: Store) -> None:
        self._gateway, self._store = gateway, store
        self._servers: dict[str, tuple[object, Server]] = {}
        """Each with what it was launched from."""
        self._missing: set[str] = set()
        self._changing = asyncio.Lock()
        self._background = Background()

    async def start(self, config: Config, engine: Engine) -> None:
        async with self.changing_to(config, engine):
            self._background.spawn(self._watch_roots())

    async def close(self) -> None:
        self._background.cancel()
        await self._background.wait()

    @contextlib.asynccontextmanager
    async def changing_to(self, config: Config, engine: Engine) -> AsyncIterator[None]:
        """Sets the new servers up. The gateway gets them if the block ends without an error."""
        async with self._changing, self._prepared(config, engine):
            yield

    @contextlib.asynccontextmanager
    async def _prepared(self, config: Config, engine: Engine) -> AsyncIterator[None]:
        missing = await _missing_roots(config)
        servers = {}
        async with contextlib.AsyncExitStack() as unless_taken:
            for name, settings in config.settings.servers.items():
                launch = _launch_of(name, config, engine, missing)
                if name in self._servers and self._servers[name][0] == launch:
                    servers[name] = self._servers[name]
                    continue
                resources = await unless_taken.enter_async_context(contextlib.AsyncExitStack())
                connect = await link_to(name, config, engine, self._store, resources)
                servers[name] = launch, Server(name, settings, connect, engine)
                servers[name][1].resources = resources
            yield
            unless_taken.pop_all()
        for name, (_, server) in servers.items():
            server.configure(config.settings.servers[name], engine)
        self._config, self._servers = config, servers
        self._gateway.serve([server for _, server in servers.values()], engine)
        self._report(missing)

    async def _watch_roots(self) -> None:
        """A guard looks for itself, but a sandbox must be set up anew with the folder."""
        while True:
            await asyncio.sleep(_ROOTS_SECONDS)
            async with self._changing:
                if (missing := await _missing_roots(self._config)) == self._missing:
                    continue
                try:
                    async with self._prepared(self._config, self._gateway.engine):
                        pass
                except SetupError as error:
                    log.error("a root has come or gone, and a server cannot follow: %s", error)
                    self._report(missing)

    def _report(self, missing: set[str]) -> None:
        for root in sorted(missing - self._missing):
            log.warning(
                "the root %s is missing, so paths in it are refused until it is back. "
                "Plug its drive in, or correct the path.",
                printable(root),
            )
        for root in sorted((self._missing - missing) & _roots_of(self._config)):
            log.info("the root %s is back.", printable(root))
        self._missing = missing


def _launch_of(name: str, config: Config, engine: Engine, missing: set[str]) -> object:
    """All that goes into starting a server, to be compared and never shown."""
    server = config.settings.servers[name]
    roots = [root for root in server.roots if root not in missing]
    if server.builtin == "code":  # its sessions outlast a change to how its calls are judged
        own_tools = sandbox.tiers_of(server), project_guards(server)
        return replace(server, tools={}, dlp={}, mode=None), own_tools, config.protected
    if server.builtin:  # it enforces its guards itself, and two of them ask the policy
        asks_policy = server.builtin in ("sql", "fetch") and config.settings.policy
        return server, config.protected, engine if asks_policy else None
    own = {word: value for word, value in asdict(server).items() if word not in _ONLY_JUDGED}
    if server.sandbox:
        own |= {"roots": roots, "profile": (server.profile, server.infer)}
        own |= {"protected": config.protected}
    elif (profile := profiles.of(server)) and profile.roots_from_arguments:
        own |= {"roots": roots}  # it looks for its folders only when it starts
    return own, profiles.egress_of(server)


def _roots_of(config: Config) -> set[str]:
    return {root for server in config.settings.servers.values() for root in server.roots}


async def _missing_roots(config: Config) -> set[str]:
    """In a thread, since a network drive that has gone may take long to say so."""
    if not (roots := _roots_of(config)):
        return set()
    return await asyncio.to_thread(lambda: {root for root in roots if not os.path.isdir(root)})
