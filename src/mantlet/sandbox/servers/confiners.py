"""The two tiers that can hold a server or its install, and how each reaches the egress proxy."""

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

from msgspec.structs import replace

from mantlet.egress import EgressProxy
from mantlet.guards.url.guard import UrlGuard
from mantlet.sandbox.confined import CommandWrapper, Confined
from mantlet.sandbox.contract import SCRATCH, SHARED_MEMORY, Unavailable
from mantlet.sandbox.landlock.launcher import Landlock
from mantlet.sandbox.namespace.bubblewrap import Bubblewrap
from mantlet.sandbox.servers.forwarder import proxy_variables
from mantlet.sandbox.servers.route import OnDecision, route, through
from mantlet.sandbox.view import View

Confiner = Bubblewrap | Landlock
CONFINERS: dict[str, type[Confiner]] = {"namespace": Bubblewrap, "landlock": Landlock}

_NODE_PROXY = str(Path(__file__).resolve().with_name("node_proxy.cjs"))


@cache
def obstacle(tier: str) -> str | None:
    """Why `tier` cannot hold a server on this host, with the remedy. It starts one to find out."""
    try:
        asyncio.run(CONFINERS[tier].find())
    except Unavailable as error:
        return str(error)
    return None


@contextlib.asynccontextmanager
async def route_for(
    kind: type[Confiner], guard: UrlGuard, on_decision: OnDecision, state: str
) -> AsyncIterator[str]:
    """Run a proxy, and yield what `start` needs of it: a socket's path, or a URL with its login."""
    if kind is Bubblewrap:
        async with route(guard, on_decision, state) as socket:
            yield socket
        return
    proxy = EgressProxy(guard, on_decision)
    await proxy.start()
    try:
        yield proxy.url
    finally:
        await proxy.close()


def start(
    confiner: Confiner,
    command: Sequence[str],
    *,
    proxy: str | None,
    view: View,
    writable: Sequence[str],
    env: Mapping[str, str],
    cwd: str,
    disk_mb: int,
    in_home: Mapping[str, str] = {},
    group: CommandWrapper | None = None,
    on_syscall: Callable[[str], None],
) -> Confined:
    """Start `command` with `proxy` as its only way out. Only bubblewrap can keep to `disk_mb`.

    `in_home` gives links to make in its private home folder, each with its target.
    """
    if proxy:
        view = replace(view, paths=(*view.paths, _NODE_PROXY))
        preload = f"--require {json.dumps(_NODE_PROXY, ensure_ascii=False)}"
        env = {**env, "NODE_OPTIONS": f"{preload} {env.get('NODE_OPTIONS', '')}".strip()}
    if isinstance(confiner, Landlock):
        return confiner.start(
            command,
            view=view,
            writable=writable,
            env={**env, **proxy_variables(proxy)} if proxy else env,
            cwd=cwd,
            in_home=in_home,
            proxy_port=urlsplit(proxy).port if proxy else None,
            group=group,
            on_syscall=on_syscall,
        )
    if (home := env.get("HOME")) in (SCRATCH, SHARED_MEMORY):
        links = {f"{home}/{name}": target for name, target in in_home.items()}
        view = replace(view, links=view.links | links)
    return confiner.start(
        through(proxy, command) if proxy else command,
        view=replace(view, paths=(*view.paths, proxy)) if proxy else view,
        writable=writable,
        env=env,
        cwd=cwd,
        disk_mb=disk_mb,
        group=group,
        on_syscall=on_syscall,
    )
