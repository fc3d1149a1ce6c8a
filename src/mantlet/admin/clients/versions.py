"""Gives a launcher's command the version of its package that is in use. No package's code runs."""

import contextlib
import glob
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from mantlet.config import profiles
from mantlet.config.profiles import launch_of
from mantlet.config.profiles.packages import (
    Package,
    fetches,
    numbers_of,
    package_in,
    registry_options,
)
from mantlet.system.cache import cache_folder

_ASK_SECONDS = 10
# Of an entry's variables and options, these say where its packages come from. Others, such as
# NODE_OPTIONS, could make a tool run code.
REGISTRY_VARIABLE = re.compile(
    r"(?i)npm_config_(?:@[\w.-]+:)?(?:registry|cache)|(?:uv|pip)_(?:extra_|default_)?index\w*"
    r"|uv_(?:cache_dir|exclude_newer|prerelease|native_tls)"
)
_NEVER_FETCHES = frozenset({"--no", "--no-install", "--offline"})
_OFFLINE = {"npm": "npm_config_offline", "uv": "UV_OFFLINE", "pip": "PIP_NO_INDEX"}
# A tool -> how it is asked for a version without building or installing, and where it answers.
_QUESTIONS = {
    "npm": "view --json --fetch-retries=0 --no-update-notifier --cache={scratch}",
    "uv": "pip compile - --quiet --no-deps --no-build --no-header --no-annotate --no-cache"
    " --no-python-downloads",
    "pip": "install --dry-run --quiet --no-deps --only-binary=:all: --ignore-installed --report=-"
    " --retries=0 --no-input --no-cache-dir --disable-pip-version-check",
}
_unanswered: set[tuple[str, ...]] = set()
"""The registries that kept us waiting. Each does so once, however many servers use it."""


class NotPinned(Exception):
    """The message says why the command keeps what it has."""


def version_of(command: Sequence[str]) -> str | None:
    """The one version that the command asks for, if it does."""
    package = package_in(command)
    return package.version if package else None


def pinned(
    command: Sequence[str], *, env: Mapping[str, str] | None = None, cwd: str | None = None
) -> tuple[str, ...]:
    """`command` with the version in use, or as it is if it has one or fetches nothing.

    `env` and `cwd` are the entry's. Raises `NotPinned` if the version cannot be told.
    """
    package = package_in(command)
    if package is None and fetches(command):
        raise NotPinned("its command names no registry's package. Name a version or a commit there")
    if package is None or package.version or _NEVER_FETCHES & {*command[: package.position]}:
        return tuple(command)
    if _is_the_projects(package, cwd):
        raise NotPinned("the project installs it, so the project's lock file decides the version")
    if (variable := profiles.data_variable(command)) and not (env or {}).get(variable):
        raise NotPinned(
            "a pinned command would start without the data that it keeps in its package's folder. "
            f"Move that file, set {variable} to its path, and run init again"
        )
    own = {name: value for name, value in (env or {}).items() if REGISTRY_VARIABLE.fullmatch(name)}
    variables = {**os.environ, **own}
    version = _cached(package, variables) or _asked(package, command, variables, own, cwd)
    return package.command_with(command, version)


def _is_the_projects(package: Package, cwd: str | None) -> bool:
    if cwd is None or package.launcher not in ("npx", "npm exec", "npm x", "bunx", "bun x"):
        return False
    places = (package.name, f".bin/{package.name}")
    return not package.wanted and any(
        os.path.exists(folder / "node_modules" / place)
        for folder in (Path(cwd), *Path(cwd).parents)
        for place in places
    )


def _cached(package: Package, env: Mapping[str, str]) -> str | None:
    for pattern, is_for_this_command in _installs(package, env):
        versions = [
            version
            for folder in glob.glob(pattern)
            for version in _versions_in(folder, package)
            if _is_version(version, package) and (is_for_this_command or package.allows(version))
        ]
        if versions:
            return max(versions, key=numbers_of)
    return None


def _installs(package: Package, env: Mapping[str, str]) -> Iterator[tuple[str, bool]]:
    """Patterns for where it may be installed, in the order in which they would be used.

    With each goes whether the launcher keeps that place for this very range or tag.
    """
    home = os.path.expanduser("~")
    local = env.get("LOCALAPPDATA") if sys.platform == "win32" else None
    caches = local or env.get("XDG_CACHE_HOME") or f"{home}/.cache"
    written = f"{package.name}@{package.wanted}".removesuffix("@")

    def at(variable: str, default: str) -> str:
        return glob.escape(env.get(variable) or env.get(variable.upper()) or default)

    match package.launcher.split()[0]:
        case "npx" | "npm":
            key = hashlib.sha512(written.encode()).hexdigest()[:16]
            cache = at("npm_config_cache", f"{local}/npm-cache" if local else f"{home}/.npm")
            if not package.wanted and (node := shutil.which("node")):
                yield f"{at('npm_config_prefix', str(Path(node).resolve().parents[1]))}/lib", False
            yield f"{cache}/_npx/{key}", True
        case "pnpm" | "pnpx":
            for cache in (f"{caches}/pnpm", f"{caches}/pnpm-cache", f"{home}/Library/Caches/pnpm"):
                yield f"{glob.escape(cache)}/dlx/*/pkg", False
        case "bunx" | "bun":
            name = glob.escape(f"{package.name}@{package.wanted or 'latest'}")
            user = os.getuid() if sys.platform != "win32" else "*"
            yield f"{at('BUN_INSTALL', f'{home}/.bun')}/install/cache/.bunx-{user}/{name}", True
            yield f"{glob.escape(tempfile.gettempdir())}/bunx-{user}-{name}", True
        case "uvx" | "uv":
            data = env.get("XDG_DATA_HOME") or f"{home}/.local/share"
            if package.wanted != "latest":
                yield f"{at('UV_TOOL_DIR', f'{data}/uv/tools')}/{_normal(package.name)}", False
        case "pipx":
            older = (f"{home}/.local/pipx/.cache", f"{home}/Library/Caches/pipx")
            for cache in (f"{env.get('PIPX_HOME', caches)}/.cache", f"{caches}/pipx", *older):
                yield f"{glob.escape(cache)}/*", False
    if package.ecosystem == "python":  # pipx hands its work to uv if it finds it
        cache = at("UV_CACHE_DIR", f"{local}/uv/cache" if local else f"{caches}/uv")
        yield f"{cache}/archive-v*/*", False
    ours = f"{glob.escape(str(cache_folder()))}/servers-*/{package.name.rpartition('/')[2]}-*"
    yield f"{ours}/current{'' if package.ecosystem == 'npm' else '/env'}", False


def _versions_in(folder: str, package: Package) -> Iterator[str]:
    if package.ecosystem == "npm":
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
            manifest = Path(folder, "node_modules", package.name, "package.json")
            yield str(json.loads(manifest.read_bytes())["version"])
        return
    for site in ("lib/python*/site-packages", "Lib/site-packages"):
        for found in Path(folder).glob(f"{site}/*.dist-info"):
            name, _, version = found.stem.rpartition("-")
            if _normal(name) == _normal(package.name):
                yield version


def _asked(
    package: Package,
    command: Sequence[str],
    env: Mapping[str, str],
    own: Mapping[str, str],
    cwd: str | None,
) -> str:
    """The package manager on our own PATH asks, so the user's registry, login and proxy apply."""
    tool = "npm" if package.ecosystem == "npm" else "pip" if "pipx" in package.launcher else "uv"
    target = len(command) - len(launch_of(command).arguments)
    options = list(map("=".join, registry_options(command[:target])))
    registry = (tool, *options, *own.values())
    program = shutil.which(tool) or shutil.which({"npm": "pnpm", "pip": "pip3"}.get(tool, tool))
    problem = f"{package.name} is not in its launcher's cache, and"
    if program is None:
        raise NotPinned(f"{problem} there is no {tool} here to ask for its version")
    said = ""
    if registry not in _unanswered and env.get(_OFFLINE[tool], "").lower() not in ("1", "true"):
        try:
            said = _run(program, tool, options, package, env, cwd)
        except subprocess.TimeoutExpired:
            _unanswered.add(registry)
        except (OSError, ValueError):
            pass
    if not (versions := [found for found in _answers(tool, said) if _is_version(found, package)]):
        raise NotPinned(
            f"{problem} its registry named no version. Start it once, and run init again"
        )
    return max(versions, key=numbers_of)


def _run(
    program: str,
    tool: str,
    options: Sequence[str],
    package: Package,
    env: Mapping[str, str],
    cwd: str | None,
) -> str:
    if tool == "npm":
        requirement = package.requirement(package.wanted or "latest")
    else:
        requirement = package.name + package.wanted.removesuffix("latest")
    named = {"npm": [requirement, "version"], "pip": [requirement], "uv": []}[tool]
    with tempfile.TemporaryDirectory() as scratch:
        question = [word.format(scratch=scratch) for word in _QUESTIONS[tool].split()]
        return subprocess.run(
            [program, *question, *options, *named],
            input=requirement.encode(),
            capture_output=True,
            env=env,
            # npx reads the project's .npmrc. uv would run the Python of the project's .venv.
            cwd=cwd if tool == "npm" and cwd and os.path.isdir(cwd) else scratch,
            timeout=_ASK_SECONDS,
        ).stdout.decode(errors="replace")


def _answers(tool: str, said: str) -> list[str]:
    if tool == "uv":
        return re.findall(r"(?m)^\S+==(\S+)", said)
    with contextlib.suppress(ValueError, LookupError, TypeError):
        answer = json.loads(said)
        if tool == "pip":
            answer = answer["install"][0]["metadata"]["version"]
        return list(map(str, answer if isinstance(answer, list) else [answer]))
    return []


def _is_version(text: str, package: Package) -> bool:
    """A cache or a registry wrote it, and it goes into a command."""
    return replace(package, wanted=text).version == text


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()
