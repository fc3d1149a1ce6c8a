"""Has pip or uv download wheels and unpack them, with the user's own settings for that tool."""

import asyncio
import contextlib
import glob
import os
import re
import shutil
import sys
import sysconfig
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta, Struct

from mantlet.sandbox.contract import Unavailable
from mantlet.sandbox.packages import scripts
from mantlet.sandbox.servers import registry
from mantlet.sandbox.servers.launchers import Wanted
from mantlet.sandbox.servers.program import CannotConfine
from mantlet.system.children import Child
from mantlet.system.pipes import Reader
from mantlet.system.text import printable

FETCH_SECONDS = 1800
_LAST_LINES = 6
_SOURCES = ("index-url", "extra-index-url", "find-links")
_UV_FOLDERS = ("~/.local/bin", "~/.cargo/bin", "/opt/homebrew/bin", "/usr/local/bin")
_PROGRESS = re.compile(r"(?:Collecting|Downloading(?! \S+\.whl)) ([\w.-]+)(?![\w.:/-])")
_NO_CAUSE = ("Looking in ", "Processing ", "Using ", "Downloading ")
_LOGIN = re.compile(r"(?<=://)[^/\s]*@")

_Word = Annotated[str, Meta(pattern=r"\A\w*\Z")]


class Target(Struct, frozen=True):
    """The Python that the wheels are for, which need not be ours."""

    implementation: Literal["cpython"]
    version: tuple[int, int, int]
    abi_flags: _Word
    bytecode: _Word
    machine: _Word
    glibc: Annotated[int, Meta(le=999)] | None
    """Its minor version, or `None` for musl."""

    @property
    def tag(self) -> str:
        return f"{self.version[0]}{self.version[1]}"

    @property
    def release(self) -> str:
        return ".".join(map(str, self.version))


class _Installer(NamedTuple):
    name: str
    command: list[str]
    variables: dict[str, str]
    cwd: str | None


async def fetch(
    requirements: Sequence[str], target: Target, install: Path, report: Callable[[str], None]
) -> None:
    """Fill `install/site`, or raise `Unavailable`."""
    scratch = install / "scratch"
    scratch.mkdir(exist_ok=True)
    tool, command, variables, cwd = await asyncio.to_thread(
        _installer, requirements, target, install
    )
    said: deque[str] = deque(maxlen=_LAST_LINES)

    def on_line(line: str) -> None:
        if step := _PROGRESS.match(line):
            report(f"fetching {step[1]}")
        elif line and not line.startswith(_NO_CAUSE):
            said.append(printable(_LOGIN.sub("***@", line))[:500])

    child = Child(command, {**os.environ, **variables, "TMPDIR": str(scratch)}, cwd)
    try:
        async with asyncio.timeout(FETCH_SECONDS):
            status = await _follow(child, on_line)
    except TimeoutError:
        raise Unavailable(f"{tool} had not finished after {FETCH_SECONDS} s.") from None
    if status != 0:
        raise Unavailable(
            "check each name and version, that the index can be reached, and that it has wheels "
            f"for Python {target.release} on {target.machine} Linux. {tool} said: {' '.join(said)}"
        )
    await asyncio.to_thread(shutil.rmtree, scratch)


def _installer(requirements: Sequence[str], target: Target, install: Path) -> _Installer:
    """It is pip, unless that is missing or only uv's settings say where packages come from."""
    user = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
    pips = registry.pip_settings(os.environ, user, ())
    needs_uv = not any(map(pips.get, _SOURCES)) and _uv_has_index()
    if not needs_uv and (pip := _find_pip()):
        command = _pip_command(pip, requirements, target, install)
        return _Installer("pip", command, {"PIP_REQUIRE_VIRTUALENV": "false"}, None)
    folders = [os.environ.get("PATH", ""), sysconfig.get_path("scripts"), *_UV_FOLDERS]
    if not (uv := shutil.which("uv", path=os.pathsep.join(map(os.path.expanduser, folders)))):
        raise Unavailable(
            "uv's settings name an index, but uv was not found. Put it on PATH."
            if needs_uv
            else "neither pip nor uv was found. Install uv, or (Debian) `apt install python3-venv`."
        )
    command = _uv_command(os.path.abspath(uv), target, install)
    if pips.get("no-index", "").lower() in ("1", "true", "yes", "on"):
        command.append("--no-index")
    # In the root folder, so that no project's settings count: an agent may have written those.
    return _Installer("uv", [*command, "--", *requirements], _for_uv(pips), "/")


def _find_pip() -> str | None:
    """A folder or a wheel to import it from. `uv tool` puts none in our own environment."""
    if (own := find_spec("pip")) and own.origin:
        return str(Path(own.origin).parents[1])
    bundled = os.path.join(sysconfig.get_path("stdlib"), "ensurepip", "_bundled")
    for folder in filter(None, (bundled, sysconfig.get_config_var("WHEEL_PKG_DIR"))):
        for wheel in glob.glob(os.path.join(glob.escape(folder), "pip-*.whl")):
            return wheel
    return None


def _uv_has_index() -> bool:
    try:
        found = registry.uv_registry(Wanted("uv", (), "", None, (), {}), os.environ, (), str)
    except CannotConfine:
        return True  # uv reads the same settings, and says what is wrong with them
    return bool(found.places or os.environ.get("UV_FIND_LINKS"))


def _for_uv(pips: Mapping[str, str]) -> dict[str, str]:
    """uv does not read pip's settings, and would go to the public index in place of the user's."""
    variables = {
        "UV_INDEX_URL": pips.get("index-url"),
        "UV_EXTRA_INDEX_URL": " ".join(pips.get("extra-index-url", "").split()),
        "UV_FIND_LINKS": ",".join(pips.get("find-links", "").split()),
        "SSL_CERT_FILE": os.path.expanduser(pips.get("cert", "")),
    }
    return {name: value for name, value in variables.items() if value and name not in os.environ}


def _pip_command(pip: str, requirements: Sequence[str], target: Target, install: Path) -> list[str]:
    if target.glibc is None:
        systems = ["musllinux_1_2", "musllinux_1_1"]
    else:  # pip takes the oldest of these to stand for those before it too
        systems = [*(f"manylinux_2_{n}" for n in range(target.glibc, 4, -1)), "manylinux2014"]
    arguments = [
        *("install", "--only-binary=:all:", "--no-compile", f"--target={install}/site"),
        *("--no-user", "--no-input", "--no-cache-dir", f"--log={install}/scratch/log"),
        *("--disable-pip-version-check", "--progress-bar=off", "--root-user-action=ignore"),
        *(f"--python-version={target.release}", f"--abi=cp{target.tag}{target.abi_flags}"),
        *(f"--platform={system}_{target.machine}" for system in (*systems, "linux")),
        *("--", *requirements),
    ]
    markers = {
        "python_version": target.release.rpartition(".")[0],
        "python_full_version": target.release,
        "implementation_version": target.release,
        "platform_machine": target.machine,
        "platform_system": "Linux",
        "sys_platform": "linux",
    }
    program = scripts.calling("run_pip", "run", pip, str(install), markers, arguments)
    return [sys.executable, "-I", "-B", "-u", "-c", program]


def _uv_command(uv: str, target: Target, install: Path) -> list[str]:
    glibc = target.glibc
    system = f"manylinux_2_{28 if glibc >= 28 else 17}" if glibc else "unknown-linux-musl"
    return [
        *(uv, "pip", "install", "--no-build", "--no-compile-bytecode", f"--target={install}/site"),
        *("--no-cache", "--link-mode=copy", "--no-python-downloads", f"--python={sys.executable}"),
        *(f"--python-version={target.release}", f"--python-platform={target.machine}-{system}"),
    ]


async def _follow(child: Child, on_line: Callable[[str], None]) -> int | None:
    """Pass on what it writes until it ends, and return its exit code."""

    async def read(fd: int) -> None:
        chunks: asyncio.Queue[bytes] = asyncio.Queue()
        with contextlib.closing(Reader(fd, chunks.put_nowait)):
            rest = b""
            while chunk := await chunks.get():
                *lines, rest = (rest + chunk).split(b"\n")
                for line in lines:
                    on_line(line.decode(errors="replace").strip())

    os.close(child.stdin)
    try:
        await asyncio.gather(read(child.stdout), read(child.stderr))
        return await child.wait(FETCH_SECONDS)
    finally:
        await child.kill()
