"""The hosts that a command may always reach: those of `--egress`, and the user's registries."""

import asyncio
import contextlib
import glob
import os
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from mantlet.guards.url.guard import Target, UrlGuard
from mantlet.guards.url.hosts import HostList
from mantlet.model import SetupError
from mantlet.sandbox.servers import registry
from mantlet.sandbox.servers.grants import PYTHON, is_under, text_of
from mantlet.sandbox.servers.launchers import Wanted
from mantlet.sandbox.servers.program import CannotConfine

_UNSET = "http://unset.invalid"
_ANY_PACKAGE = Wanted("npm", (), "", None, (), {})
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_PIP_WHEELS = (f"{sys.base_prefix}/lib/python3*/ensurepip/_bundled", "/usr/share/python-wheels")


class ListedHosts:
    """Settings inside `roots` choose no registry, since a command can write them."""

    def __init__(self, egress: Sequence[str], roots: Sequence[str], memory: Path) -> None:
        """`memory` is a file in which to keep the tools' default registries."""
        self._roots, self._memory = roots, memory
        self._indexes = list(_python_indexes(os.environ, roots))
        self._npm = list(_npm_registries(os.environ, roots))
        self._entries = [*egress, *_hosts([*self._indexes, *self._npm])]
        try:
            self._listed = HostList("--egress", self._entries)
        except ValueError as error:
            raise SetupError(str(error)) from None
        self.guard = UrlGuard(allow_hosts=["*", *self._entries])
        """It accepts these hosts and every public one."""
        self.entries = tuple(self._entries)
        self._has_defaults = False
        self._unread: list[str] = []
        """Indexes that the command has used, and that may keep their files on another host."""

    @property
    def no_proxy(self) -> str:
        """Loopback is the sandbox's own, unless a listed host is on the machine's."""
        words = ("localhost", "127.", "::1")
        is_listed = any(word in entry.lower() for entry in self.entries for word in words)
        return "" if is_listed else ",".join(_LOOPBACK)

    async def has(self, target: Target) -> bool:
        """What is slow to find out is left until a host is not among those known."""
        if not self._listed.matches(target.host, target.port):
            if not self._has_defaults:
                self._has_defaults = True
                self._add(_hosts(await asyncio.to_thread(self._defaults)))
            if self._unread:
                used = registry.Registry(tuple(self._unread), {}, {})
                self._unread = []
                self._add(await registry.file_hosts(used, "pip"))
        for index in list(self._indexes):
            if f"{target.host}:{target.port}" in _hosts([index]):
                self._indexes.remove(index)
                self._unread.append(index)
        return self._listed.matches(target.host, target.port)

    def _add(self, hosts: Sequence[str]) -> None:
        self._entries += hosts
        self._listed = HostList("--egress", self._entries)

    def _defaults(self) -> list[str]:
        """The tools are asked, so that we name no host of our own."""
        known = dict(line.split(" ", 1) for line in text_of(self._memory).splitlines())
        unset = {tool for tool, urls in (("npm", self._npm), ("pip", self._indexes)) if "" in urls}
        env, missing = os.environ, unset - known.keys()
        pips = [f"{wheel}/pip" for top in _PIP_WHEELS for wheel in glob.glob(f"{top}/pip-*.whl")]
        with contextlib.suppress(CannotConfine):
            npm = shutil.which("npm")  # if it is linked from the project, it must not run out here
            if "npm" in missing and npm and not is_under(os.path.realpath(npm), self._roots):
                known["npm"] = registry.npm_default(npm, env)
        with contextlib.suppress(CannotConfine):
            if "pip" in missing:
                known["pip"] = registry.pip_default([PYTHON, "-I", *(pips[:1] or ["-mpip"])], env)
        draft = self._memory.with_suffix(f".{os.getpid()}")
        draft.write_text("".join(f"{tool} {url}\n" for tool, url in known.items()), "utf-8")
        draft.replace(self._memory)
        if "pip" in unset & known.keys():
            self._indexes.append(known["pip"])
        return [known[tool] for tool in unset & known.keys()]


def _python_indexes(env: Mapping[str, str], roots: Sequence[str]) -> Iterator[str]:
    """pip's and uv's. An empty one stands for the default."""
    pip = registry.pip_settings(env, env.get("XDG_CONFIG_HOME") or "~/.config", roots)
    yield pip.get("index-url", "")
    yield from (env.get("PIP_EXTRA_INDEX_URL") or pip.get("extra-index-url", "")).split()
    with contextlib.suppress(CannotConfine):  # the tool will say what is wrong with its settings
        found = registry.uv_registry(_ANY_PACKAGE, env, roots, lambda: _UNSET)
        yield from (place for place in found.places if place != _UNSET)


def _npm_registries(env: Mapping[str, str], roots: Sequence[str]) -> Iterator[str]:
    """An empty one stands for the default."""
    prefix = Path(os.path.realpath(shutil.which("node") or "/usr/bin/node")).parent.parent
    with contextlib.suppress(CannotConfine):
        found = registry.npm_registry(_ANY_PACKAGE, env, prefix, "/", roots, lambda: _UNSET)
        yield from ("" if place == _UNSET else place for place in found.places)


def _hosts(urls: Sequence[str]) -> list[str]:
    hosts: list[str] = []
    for url in urls:
        with contextlib.suppress(CannotConfine, ValueError):
            hosts += HostList("", registry.Registry((url,), {}, {}).hosts).entries
    return hosts
