"""The steps by which npm, uv and pip install a package, and the program that results."""

import os
import re
import shutil
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from msgspec import Struct

from mantlet.sandbox.servers.grants import PYTHON, Grants, follow
from mantlet.sandbox.servers.launchers import Wanted
from mantlet.sandbox.servers.node_files import manifest_of
from mantlet.sandbox.servers.program import CannotConfine, Programs, base_environment
from mantlet.sandbox.servers.registry import (
    Registry,
    file_hosts,
    npm_default,
    npm_registry,
    pip_names_an_index,
    pip_registry,
    uv_default,
    uv_registry,
)


class InstallStep(Struct, frozen=True):
    """One command of an install."""

    command: Sequence[str]
    env: Mapping[str, str]


class Recipe(ABC):
    """An install sees its tools, and neither the server's roots nor its variables."""

    registry: Registry
    runtime: Path
    """The interpreter, which native code is built for."""

    def __init__(
        self, wanted: Wanted, launcher: str, own: Mapping[str, str], cwd: str, roots: Sequence[str]
    ) -> None:
        self.wanted = wanted
        self.grants = Grants(roots)
        self._programs = Programs(self.grants, {k: own[k] for k in own.keys() & {"PATH"}}, cwd)
        self._prepare(self._programs.find(launcher), {**os.environ, **own}, cwd, roots)
        for path in self.registry.files:
            self.grants.show(path)
        self._env = base_environment(self.grants, own) | self._programs.variables

    @abstractmethod
    def _prepare(
        self, launcher: Path, env: Mapping[str, str], cwd: str, roots: Sequence[str]
    ) -> None:
        """Find the tools and the registry."""

    @abstractmethod
    def steps(self, install: Path, scratch: Path) -> Iterator[InstallStep]:
        """Both folders are empty and writable. `scratch` is removed afterwards."""

    @abstractmethod
    def program(self, install: Path) -> Path: ...

    async def hosts(self) -> list[str]:
        """All that an install may reach."""
        return self.registry.hosts

    def _tool(self, name: str, launcher: Path) -> str:
        beside = launcher.with_name(name)
        return self._programs.show([str(beside) if beside.exists() else name])[0]


class Npm(Recipe):
    """Installs what `npx` would run."""

    def _prepare(
        self, launcher: Path, env: Mapping[str, str], cwd: str, roots: Sequence[str]
    ) -> None:
        self._npm = self._tool("npm", launcher)
        self.runtime = follow(self._programs.find("node"))[0]
        self.registry = npm_registry(
            self.wanted,
            env,
            self.runtime.parent.parent,
            cwd,
            roots,
            partial(npm_default, self._npm, env),
        )

    def steps(self, install: Path, scratch: Path) -> Iterator[InstallStep]:
        npm = [
            *(self._npm, f"--prefix={install}", f"--cache={scratch}/cache", "--git=/bin/false"),
            *(f"--userconfig={scratch}/npmrc", "--no-audit", "--no-fund", "--no-update-notifier"),
        ]
        # The file names variables, so that no login is ever on the disk.
        settings, logins = self.registry.settings, self.registry.logins
        names = {key: f"SETTING_{n}" for n, key in enumerate(settings | logins)}
        (scratch / "npmrc").write_text("".join(f"{k}=${{{v}}}\n" for k, v in names.items()))

        def env(values: Mapping[str, str]) -> dict[str, str]:
            return self._env | {name: values.get(key, "") for key, name in names.items()}

        # No package's code runs while the login is there, and the login is gone when it does.
        fetch = [*npm, "install", "--ignore-scripts", "--", *self.wanted.requirements]
        yield InstallStep(fetch, env(settings | logins))
        if settings.get("ignore-scripts") != "true":
            prefix = self.runtime.parent.parent
            # Without this, node-gyp would look for Node's headers on the web.
            headers = (
                {"npm_config_nodedir": str(prefix)} if (prefix / "include/node").exists() else {}
            )
            yield InstallStep([*npm, "rebuild"], env(settings) | headers)

    def program(self, install: Path) -> Path:
        return npm_program(self.wanted, install)


def npm_program(wanted: Wanted, project: Path) -> Path:
    """As npx chooses: a package's only program, or else the one that has the package's name."""
    modules, name = project / "node_modules", wanted.program
    if name is None:
        name = wanted.name.rpartition("/")[2]
        offered = manifest_of(modules / wanted.name).get("bin")
        if isinstance(offered, dict) and len(set(map(str, offered.values()))) == 1:
            name = os.path.basename(next(iter(offered)))
    return modules / ".bin" / name


def local_npm_program(wanted: Wanted, cwd: str) -> Path | None:
    """npx prefers what the project has installed, unless it is asked for a version."""
    if wanted.launcher in ("npx", "npm") and wanted.requirements == (wanted.name,):
        for folder in (Path(cwd), *Path(cwd).parents):
            is_there = "/" not in wanted.name or (folder / "node_modules" / wanted.name).is_dir()
            if is_there and (program := npm_program(wanted, folder)).is_file():
                return program
    return None


class _Environment(Recipe):
    """Installs into a Python environment of its own."""

    async def hosts(self) -> list[str]:
        return [*self.registry.hosts, *await file_hosts(self.registry, self.wanted.name)]

    def program(self, install: Path) -> Path:
        return install / "env" / "bin" / str(self.wanted.program)

    def _find_python(self, env: Mapping[str, str], variable: str) -> None:
        request = self.wanted.settings.get("python", [env.get(variable, "")])[-1]
        self.runtime = follow(self._programs.show([_python_for(request, env)])[0])[0]


class Pip(_Environment):
    """Installs what `pipx run` would run."""

    def _prepare(
        self, launcher: Path, env: Mapping[str, str], cwd: str, roots: Sequence[str]
    ) -> None:
        self._find_python(env, "PIPX_DEFAULT_PYTHON")
        self.registry = pip_registry(self.wanted, env, roots)

    def steps(self, install: Path, scratch: Path) -> Iterator[InstallStep]:
        yield InstallStep([str(self.runtime), "-I", "-m", "venv", f"{install}/env"], self._env)
        pip = [f"{install}/env/bin/python", "-I", "-m", "pip", "install", "--no-input"]
        # Building a source package runs its code, in the same step that holds the login.
        wheels_only = ["--only-binary=:all:"] if self.registry.logins else []
        options = ["--no-cache-dir", "--disable-pip-version-check", *wheels_only]
        yield InstallStep(
            [*pip, *options, "--", *self.wanted.requirements],
            self._env | self.registry.settings | self.registry.logins,
        )


class Uv(_Environment):
    """Installs what `uvx` would run."""

    def _prepare(
        self, launcher: Path, env: Mapping[str, str], cwd: str, roots: Sequence[str]
    ) -> None:
        self._uv = self._tool("uv", launcher)
        self._find_python(env, "UV_PYTHON")
        self.registry = uv_registry(self.wanted, env, roots, partial(uv_default, self._uv, env))

    def steps(self, install: Path, scratch: Path) -> Iterator[InstallStep]:
        uv = [self._uv, "--no-config", "--no-python-downloads", f"--cache-dir={scratch}/cache"]
        yield InstallStep([*uv, "venv", "--python", str(self.runtime), f"{install}/env"], self._env)
        # Building a source package runs its code, in the same step that holds the login.
        wheels_only = ["--no-build"] if self.registry.logins else []
        options = [f"--python={install}/env", "--compile-bytecode", *wheels_only]
        yield InstallStep(
            [*uv, "pip", "install", *options, "--", *self.wanted.requirements],
            self._env | self.registry.settings | self.registry.logins,
        )


def recipe_for(
    wanted: Wanted, launcher: str, own: Mapping[str, str], cwd: str, roots: Sequence[str]
) -> Recipe:
    """pipx uses uv if it finds it, so uv's indexes count where pip's settings name none."""
    env, manager = {**os.environ, **own}, wanted.manager
    has_uv = manager == "pip" and shutil.which("uv", path=env.get("PATH"))
    if has_uv and not pip_names_an_index(env, roots):
        manager = "uv"
    recipes: dict[str, type[Recipe]] = {"npm": Npm, "uv": Uv, "pip": Pip}
    return recipes[manager](wanted, launcher, own, cwd, roots)


def _python_for(request: str, env: Mapping[str, str]) -> str:
    """Ours, unless another is asked for. None is downloaded: they do not come from a registry."""
    version = re.fullmatch(r"(?:python|cpython[@-]?)?(\d+(?:\.\d+){0,2})", request)
    if not request or (version and f"{sys.version.split()[0]}.".startswith(f"{version[1]}.")):
        return PYTHON
    if version is None:
        if re.search("[<>=,]", request):
            raise CannotConfine("--python must be one version or a path. Write it as in 3.12.")
        return request
    data = env.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")
    managed = Path(env.get("UV_PYTHON_INSTALL_DIR") or f"{data}/uv/python")
    found = sorted(managed.glob(f"cpython-{version[1]}[.-]*/bin/python3"))
    return str(found[-1]) if found else "python" + ".".join(version[1].split(".")[:2])
