"""The keys that sandboxes add to a server's table."""

import math
import os
import sys
from typing import TYPE_CHECKING, Literal

from msgspec.structs import replace

from mantlet.config.errors import ConfigError, Key
from mantlet.config.expansion import absolute, existing
from mantlet.config.packages import NO_PACKAGES, WITHOUT_PACKAGES, package_name
from mantlet.config.section import Count, Seconds, Section

if TYPE_CHECKING:
    from mantlet.config.settings import ServerSettings

TierName = Literal["wasm", "namespace", "landlock", "container", "gvisor", "microvm"]
WithholdBinary = Literal["after_restore", "after_files", "never"]

DEFAULT_TIER: TierName = "namespace" if sys.platform == "linux" else "wasm"
CODE_TOOLS = ("run_python", "run_shell", "run_data_transform")

FOR_COMMANDS = ("inputs", "memory_mb", "processes", "cpu_cores", "disk_mb", "require_limits")
"""The keys that a sandboxed command shares with the `code` server, beside `sandbox` itself."""
LIMITS = (
    *("timeout_seconds", "memory_mb", "cpu_seconds", "cpu_cores"),
    *("processes", "output_bytes", "disk_mb", "files_mb"),
)

_INTERPRETERS = ("bin/python", "bin/python3", "Scripts/python.exe", "python.exe")


class SandboxKeys(Section, frozen=True, kw_only=True):
    """The keys of a server's table that set up its sandbox."""

    sandbox: TierName | None = None
    """The kind of sandbox (its tier) that confines the server. The `code` server uses `"namespace"`
    on Linux and `"wasm"` elsewhere by default. A `command` has no sandbox by default, and takes
    `"namespace"` or `"landlock"`, which needs no user namespaces and is Seatbelt on macOS."""
    sandbox_options: dict[str, str] = {}
    """The settings that only one tier has, as text. They go to the `code` server's own tier, not to
    a tool's."""
    inputs: tuple[str, ...] = ()
    """The folders that the sandbox can read but not write. It sees everything in them, credentials
    too, except Mantlet's own files."""
    python: str | None = None
    """The Python environment that the `code` server runs code in, as its folder or its interpreter.
    The default is Mantlet's Python without its packages. The `"wasm"` tier always uses its own."""
    packages: tuple[str, ...] = ()
    """The Python packages that the `code` server offers, each a name with or without versions, such
    as `"pandas>=2"`. They are installed once, from wheels, and `pandas` brings `openpyxl`. With
    this key the default limits are 1,024 MB of memory, 256 MB of disk, one core, 120 seconds of CPU
    time and 180 seconds for a run. The `"wasm"` and `"microvm"` tiers have no packages."""
    memory_mb: Count | None = None
    """The megabytes of memory that the sandbox may use. The default is 256 for the `code` server,
    and no limit for a command."""
    cpu_seconds: Seconds | None = None
    """The seconds of CPU time that one run of the `code` server may use. The default is 10."""
    cpu_cores: Seconds | None = None
    """The share of CPU that the sandbox may use, in cores. The default is 0.5 for the `code`
    server, and no limit for a command."""
    processes: Count | None = None
    """The most processes and threads in the sandbox. The default is 64 for the `code` server, and
    no limit for a command."""
    output_bytes: Count | None = None
    """The most bytes of stdout, stderr and result together from one run of the `code` server. The
    default is 1 MiB."""
    disk_mb: Count | None = None
    """The size of the sandbox's scratch folder, in megabytes. The default is 64 for the `code`
    server and 256 for a command."""
    require_limits: bool = False
    """Whether to refuse to start if this machine cannot enforce one of the sandbox's limits.
    Otherwise Mantlet names that limit on stderr and starts."""
    workers: Count = 2
    """How many sandboxes the `code` server keeps ready for each tier."""
    running: Count = 4
    """How many runs of the `code` server may be under way at once in each tier."""
    queue: Count = 64
    """How many runs of the `code` server may wait for their turn in each tier."""
    sessions: Count = 32
    """How many sessions the `code` server may keep, for all callers together. Each holds a sandbox,
    with its own `memory_mb` and `disk_mb`."""
    sessions_per_caller: Count = 8
    """How many sessions of the `code` server one caller may have."""
    session_idle_seconds: Seconds = 1800
    """How many seconds a session of the `code` server lasts without a call."""
    files_mb: Count | None = None
    """The most megabytes of files that come back from one run of the `code` server. The default is
    32."""
    links_mb: Count = 256
    """How many megabytes of files the `code` server keeps in memory behind its links, for all
    callers together. The private values that those files are checked for count too."""
    link_seconds: Seconds = 3600
    """How many seconds a link to a file from the `code` server can be read."""
    withhold_binary: WithholdBinary = "after_restore"
    """When the `code` server withholds pictures and binary files, which data protection cannot
    check: `"after_restore"` once a run or its session was given values that were restored from
    tokens, `"after_files"` also once it was given project files or `inputs`, or `"never"`."""


def _check(server: "ServerSettings", key: Key) -> None:
    """What the keys need of each other."""
    for tool, entry in server.tools.items():
        here = (*key, "tools", tool, "sandbox")
        if entry.sandbox and server.builtin != "code":
            raise ConfigError(here, "only a tool of the code server has its own tier. Remove it.")
        if entry.sandbox and tool == "*":
            raise ConfigError(here, "is the server's own tier. Write it in the server's table.")
    if server.builtin == "code":
        _check_code(server, key)
    elif server.sandbox is None:
        for word in FOR_COMMANDS:
            if getattr(server, word):
                raise ConfigError((*key, word), 'needs a sandbox. Add sandbox = "namespace".')
        return
    elif server.sandbox not in ("namespace", "landlock"):
        raise ConfigError(
            (*key, "sandbox"),
            f'cannot hold a command in "{server.sandbox}". Use "namespace" or "landlock".',
        )
    for word, value in given_limits(server).items():
        if math.isinf(value):
            raise ConfigError((*key, word), "must be finite. Write a number.")


def _check_code(server: "ServerSettings", key: Key) -> None:
    tiers = set(tiers_of(server).values())
    if server.python is not None and tiers == {"wasm"}:
        raise ConfigError(
            (*key, "python"), "wasm has its own Python. Remove it, or use another tier."
        )
    if server.packages and tiers <= {*WITHOUT_PACKAGES}:
        raise ConfigError((*key, "packages"), NO_PACKAGES.format(min(tiers)))
    for n, requirement in enumerate(server.packages):
        try:
            package_name(requirement)
        except ValueError as error:
            raise ConfigError((*key, "packages", n), str(error)) from None
    if server.sandbox_options and (server.sandbox or DEFAULT_TIER) not in tiers:
        raise ConfigError(
            (*key, "sandbox_options"), "go to the server's tier, which no tool uses. Set sandbox."
        )


def resolve(server: "ServerSettings", folder: str, key: Key) -> "ServerSettings":
    """Checks the keys together, and anchors their paths at `folder`."""
    _check(server, key)
    inputs = tuple(
        existing("folder", path, folder, (*key, "inputs", n))
        for n, path in enumerate(server.inputs)
    )
    try:
        python = None if server.python is None else interpreter(absolute(server.python, folder))
    except ValueError as error:
        raise ConfigError((*key, "python"), str(error)) from None
    return replace(server, inputs=inputs, python=python)


def interpreter(path: str) -> str:
    """`path` itself, or the Python in it. Links stay: they tell an environment from its base."""
    for candidate in (path, *(os.path.join(path, name) for name in _INTERPRETERS)):
        if os.path.isfile(candidate) and os.access(candidate, os.X_OK):
            return candidate
    raise ValueError(
        f"{path} is not a Python environment. Name its folder or its interpreter, such as .venv."
    )


def tiers_of(server: "ServerSettings") -> dict[str, TierName]:
    """The tier of each tool of a `code` server."""
    own = {tool: entry.sandbox for tool, entry in server.tools.items()}
    return {tool: own.get(tool) or server.sandbox or DEFAULT_TIER for tool in CODE_TOOLS}


def given_limits(server: "ServerSettings") -> dict[str, float]:
    return {word: value for word in LIMITS if (value := getattr(server, word)) is not None}
