"""Podman or Docker: finding it, asking what it can do, and getting an image from it."""

import hashlib
import io
import json
import os
import shutil
import subprocess
import tarfile
from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from mantlet.sandbox.contract import Unavailable
from mantlet.system.children import minimal_environment

ENGINES = ("podman", "docker")

# Where the engine and its storage are. The client gets these; a container never does.
_SETTINGS = (
    *("DBUS_SESSION_BUS_ADDRESS", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_RUNTIME_DIR"),
    *("CONTAINER_CONNECTION", "CONTAINER_HOST", "CONTAINERS_CONF", "CONTAINERS_STORAGE_CONF"),
    *("DOCKER_CERT_PATH", "DOCKER_CONFIG", "DOCKER_CONTEXT", "DOCKER_HOST", "DOCKER_TLS_VERIFY"),
)

# A field of `Limits`, its controller in `podman info`, and its key in `docker info`.
_LIMITS = (
    ("cpu_cores", "cpu", "CpuCfsQuota"),
    ("memory_mb", "memory", "MemoryLimit"),
    ("processes", "pids", "PidsLimit"),
)
_ANSWER_SECONDS = 60


class ContainerEngine(Struct, frozen=True, kw_only=True):
    """An installed engine, and what it can do on this host."""

    name: str
    program: str
    runtime: str
    """The one that was asked for, or else the engine's default."""
    unenforced: tuple[str, ...] = ()
    """The fields of `Limits` for which the engine can make no cgroup."""
    is_local: bool = False
    """Whether the client starts containers itself, where others ask a service to."""
    is_rootless: bool = False
    has_id_ranges: bool = False

    @property
    def is_gvisor(self) -> bool:
        return "runsc" in os.path.basename(self.runtime)


def client_environment() -> dict[str, str]:
    return minimal_environment() | {
        name: os.environ[name] for name in _SETTINGS if name in os.environ
    }


def ask(program: str, *arguments: str, given: bytes = b"") -> str:
    """What the engine prints. If it fails, `Unavailable` holds its last words."""
    try:
        done = subprocess.run(
            [program, *arguments],
            input=given,
            capture_output=True,
            check=False,
            cwd="/",
            env=client_environment(),
            timeout=_ANSWER_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Unavailable(str(error)) from None
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise Unavailable(said or f"it exited with {done.returncode}")
    return done.stdout.decode(errors="replace")


def program_of(wanted: str | None) -> str:
    if wanted not in (None, *ENGINES):
        raise Unavailable(f"there is no container engine {wanted!r}. Use podman or docker.")
    names = (wanted,) if wanted else ENGINES
    program = next(filter(None, map(shutil.which, names)), None)
    if program is None:
        raise Unavailable(
            f"the container tier needs {' or '.join(names)}, which is not on PATH. Install it "
            "(Debian: `apt install podman crun uidmap`; macOS: `brew install podman`)."
        )
    return program


def find(wanted: str | None, runtime: str | None) -> ContainerEngine:
    program = program_of(wanted)
    try:
        info = json.loads(ask(program, "info", "--format={{json .}}"))
        # Some systems install Podman under the name `docker`, so the answer decides.
        return (_podman if "host" in info else _docker)(program, runtime, info)
    except (Unavailable, ValueError, KeyError, TypeError) as error:
        raise Unavailable(
            f"`{program} info` failed ({error}). Start the engine and let this user reach it "
            "(macOS: `podman machine start`, or open Docker)."
        ) from None


def _podman(program: str, runtime: str | None, info: dict[str, Any]) -> ContainerEngine:
    host = info["host"]
    is_rootless = host["security"]["rootless"]
    is_delegated = host["cgroupVersion"] == "v2" and host["cgroupManager"] == "systemd"
    controllers = (host["cgroupControllers"] or ()) if is_delegated or not is_rootless else ()
    return ContainerEngine(
        name="podman",
        program=program,
        runtime=runtime or host["ociRuntime"]["name"],
        unenforced=tuple(limit for limit, name, _ in _LIMITS if name not in controllers),
        is_local=not host["serviceIsRemote"],
        is_rootless=is_rootless,
        has_id_ranges=len(host["idMappings"]["uidmap"] or ()) > 1,
    )


def _docker(program: str, runtime: str | None, info: dict[str, Any]) -> ContainerEngine:
    if errors := info.get("ServerErrors"):
        raise Unavailable(errors[0])
    return ContainerEngine(
        name="docker",
        program=program,
        runtime=runtime or info["DefaultRuntime"],
        unenforced=tuple(limit for limit, _, key in _LIMITS if not info.get(key)),
    )


def pulled_image(engine: ContainerEngine, name: str) -> str:
    """The image's id, so that every worker gets the image that was checked."""
    try:
        image = json.loads(ask(engine.program, "image", "inspect", "--", name))[0]
    except Unavailable as error:
        raise Unavailable(
            f"{engine.name} does not have the image {name} ({error}), and Mantlet never pulls "
            f"one. Run `{engine.name} pull {name}`."
        ) from None
    if (image.get("Config") or {}).get("Volumes"):
        raise Unavailable(
            f"the image {name} declares a VOLUME, where code could fill the host's disk. "
            "Use an image without one."
        )
    return str(image["Id"])


def empty_image(engine: ContainerEngine, links: Mapping[str, str]) -> str:
    """An image of nothing but `links`. It is named after its content, and kept by the engine."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for path, target in sorted({"/etc": "", **links}.items()):
            entry = tarfile.TarInfo(path.lstrip("/"))
            entry.type = tarfile.SYMTYPE if target else tarfile.DIRTYPE
            entry.linkname, entry.mode = target, 0o755
            tar.addfile(entry)
    content = archive.getvalue()
    name = f"localhost/mantlet-empty:{hashlib.sha256(content).hexdigest()[:16]}"
    try:
        ask(engine.program, "image", "inspect", name)
    except Unavailable:
        try:
            ask(engine.program, "import", "-", name, given=content)
        except Unavailable as error:
            raise Unavailable(
                f"{engine.name} could not import an image ({error}). Check its storage."
            ) from None
    return name
