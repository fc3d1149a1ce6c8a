"""The hosts that a launcher outside a sandbox needs before its server can start."""

import asyncio
import contextlib
import os
import shutil
import tomllib
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path

from mantlet.config.profiles.launch import launchers_in
from mantlet.config.profiles.packages import ECOSYSTEMS, package_in, registry_options
from mantlet.guards.url.guard import UrlGuard
from mantlet.sandbox.servers import registry
from mantlet.sandbox.servers.grants import text_of
from mantlet.sandbox.servers.launchers import Manager, Wanted
from mantlet.sandbox.servers.program import CannotConfine
from mantlet.sandbox.servers.registry import Registry


async def index_guard(command: Sequence[str], env: Mapping[str, str], cwd: str) -> UrlGuard | None:
    """Allows the indexes that the user has configured, and the public hosts of their files."""
    try:
        found = await asyncio.to_thread(_registry, command, env, cwd)
        hosts = found.hosts
    except CannotConfine:
        return None  # the launcher reads the same settings, and says what is wrong with them
    if (package := package_in(command)) and package.ecosystem == "python":
        hosts += await registry.file_hosts(found, package.name)
    return UrlGuard(allow_hosts=hosts) if hosts else None


def _registry(command: Sequence[str], env: Mapping[str, str], cwd: str) -> Registry:
    launcher, start, target = next(one for one in launchers_in(command) if one[0] in ECOSYSTEMS)
    given = list(registry_options(command[start:target]))
    named = [url for option, url in given if "://" in url]

    def program(name: str) -> str:
        beside = os.path.dirname(command[start])
        path = os.pathsep.join(filter(None, (beside, env.get("PATH"))))
        return shutil.which(name, path=path) or name

    def wanted(manager: Manager, settings: dict[str, list[str]]) -> Wanted:
        given = {setting: values for setting, values in settings.items() if values}
        return Wanted(manager, (), "", None, (), given, launcher.split()[0])

    if ECOSYSTEMS[launcher] == "npm":
        prefix = Path(program("node")).resolve().parent.parent
        default = partial(registry.npm_default, program("npm"), env)
        return registry.npm_registry(
            wanted("npm", {"registry": named}), env, prefix, cwd, (), default
        )
    if launcher == "uv run":
        named += _of_project(os.path.join(cwd, _project_in(command[start:target])))
    main = [url for option, url in given if option in ("--index-url", "--default-index")]
    settings = {"index-url": main, "extra-index-url": named}
    default = partial(registry.uv_default, program("uv"), env)
    if launcher == "pipx run":  # it uses pip, or uv if it finds it
        of_pip = registry.pip_registry(wanted("pip", settings), env, ()).places
        settings["extra-index-url"] += of_pip
        return registry.uv_registry(wanted("uv", settings), env, (), lambda: of_pip[0])
    return registry.uv_registry(wanted("uv", settings), env, (), default)


def _project_in(words: Sequence[str]) -> str:
    parts = [part for word in words for part in word.split("=", 1)]
    given = (value for key, value in pairwise(parts) if key in ("--directory", "--project"))
    return os.path.join("", *given)


def _of_project(folder: str) -> list[str]:
    with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
        uv = tomllib.loads(text_of(os.path.join(folder, "pyproject.toml")))["tool"]["uv"]
        urls = [uv.get("index-url"), *uv.get("extra-index-url", ())]
        urls += [index["url"] for index in uv.get("index", ())]
        return [url for url in urls if url and url.startswith("http")]
    return []
