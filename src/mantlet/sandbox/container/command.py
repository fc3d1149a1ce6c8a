"""The command line that starts one container. All that confines it stands here."""

import os
import sys

from msgspec import Struct

from mantlet.sandbox.container.engine import ContainerEngine
from mantlet.sandbox.contract import SCRATCH, Limits, Unavailable
from mantlet.sandbox.worker import agent_command

NOBODY = 65534
_SHARED_MEMORY = "/dev/shm"  # noqa: S108 - the container's own; `multiprocessing` keeps locks there
_SHARED_MEMORY_MB = 8
_SUBSCRIPTIONS = "/run/secrets"
_PROXIES = ("all_proxy", "ftp_proxy", "http_proxy", "https_proxy", "no_proxy")

_ALWAYS = (
    *("--rm", "--interactive", "--pull=never", "--log-driver=none", "--no-healthcheck"),
    *("--network=none", "--ipc=none", "--read-only", "--cap-drop=ALL"),
    *("--security-opt=no-new-privileges", "--hostname=sandbox", f"--workdir={SCRATCH}"),
)
# Unless told not to, both engines pass on the host's proxy addresses, which may hold passwords.
_FLAGS = {
    "podman": (
        *("--http-proxy=false", "--read-only-tmpfs=false", "--systemd=false", "--no-hosts"),
        *("--pid=private", "--uts=private"),
    ),
    "docker": tuple(f"--env={name}=" for proxy in _PROXIES for name in (proxy, proxy.upper())),
}
# A mount beneath a read-only one could stay writable, so none is brought along.
_BIND = {"podman": "readonly,bind-nonrecursive", "docker": "readonly,bind-recursive=disabled"}
# Podman would fill a tmpfs with the very files that it covers.
_TMPFS = {"podman": "nosuid,nodev,notmpcopyup", "docker": "nosuid,nodev"}

# crun refuses a host with both cgroup versions, even when it is to use neither. The second is
# covered in a mount namespace that only this one command has.
UNIFIED = "/sys/fs/cgroup/unified"
_WITHOUT_UNIFIED = (
    *("unshare", "--mount", "--propagation=slave", "/bin/sh", "-c"),
    *(f'mount -n -t tmpfs -o ro none {UNIFIED} && exec "$@"', "sh"),
)


class ContainerFiles(Struct, frozen=True, kw_only=True):
    """The image, and the host's files that a container sees."""

    image: str
    python: str
    environment: dict[str, str]
    paths: tuple[str, ...] = ()
    hidden: tuple[str, ...] = ()
    moved: dict[str, str] = {}


class ContainerLaunch(Struct, frozen=True, kw_only=True):
    """One way to start containers. Only trying it shows whether it works on a host."""

    engine: ContainerEngine
    own_cgroups: bool = False
    """Whether we make the container's cgroup, beneath our own, in place of the engine."""
    without_unified: bool = False

    def run(
        self, name: str, user: int, contents: ContainerFiles, limits: Limits, preload: str = ""
    ) -> list[str]:
        python, *arguments = agent_command(
            contents.python,
            limits,
            "RLIMIT_AS" if self.engine.is_gvisor else "RLIMIT_DATA",
            preload=preload,
        )
        return [
            *self._client(),
            *("run", f"--name={name}", *_ALWAYS, *_FLAGS[self.engine.name]),
            *([f"--runtime={self.engine.runtime}"] if self.engine.name == "docker" else []),
            *(["--env-host=false"] if self.engine.is_local else []),
            *self._identity(user),
            *self._cgroups(limits),
            *_rlimits(),
            *self._mounts(contents, limits),
            *(f"--env={key}={value}" for key, value in contents.environment.items()),
            *(f"--entrypoint={python}", contents.image, *arguments),
        ]

    def remove(self, name: str) -> list[str]:
        at_once = ["--time=0"] if self.engine.name == "podman" else []
        return [*self._client(), "rm", "--force", *at_once, name]

    def overhead(self, limits: Limits) -> tuple[int, int]:
        """The megabytes and tasks that a cgroup needs besides the code's. A tmpfs counts."""
        megabytes = limits.disk_mb + _SHARED_MEMORY_MB + 16
        if self.engine.is_gvisor:  # its kernel is in there, with host threads for each task
            return megabytes + 64, 128 + 4 * limits.processes
        return megabytes, 1

    def _client(self) -> list[str]:
        engine = self.engine
        command = [engine.program]
        if self.without_unified:
            enter = [engine.program, "unshare"] if engine.is_rootless else []
            command = [*enter, *_WITHOUT_UNIFIED, *command]
        if engine.is_local:
            command.append(f"--runtime={engine.runtime}")
        if engine.is_local and engine.is_gvisor:
            command.append("--runtime-flag=network=none")
            command += ["--runtime-flag=ignore-cgroups"] if self.own_cgroups else []
        return command

    def _identity(self, user: int) -> list[str]:
        """Rootless Podman can run the code as our own user, so that it reads what we can."""
        if not (self.engine.is_local and self.engine.is_rootless):
            return [f"--user={user}:{NOBODY}"]
        if self.engine.has_id_ranges:
            return ["--userns=keep-id", f"--user={os.getuid()}:{os.getgid()}"]
        return [
            *(f"--user={NOBODY}:{NOBODY}", f"--uidmap={NOBODY}:0:1", f"--gidmap={NOBODY}:0:1"),
            # Podman's default names group 0, which does not exist in there.
            f"--sysctl=net.ipv4.ping_group_range={NOBODY} {NOBODY}",
        ]

    def _cgroups(self, limits: Limits) -> list[str]:
        if self.own_cgroups:
            return ["--cgroups=no-conmon" if self.engine.is_gvisor else "--cgroups=disabled"]
        megabytes, tasks = self.overhead(limits)
        memory = f"{limits.memory_mb + megabytes}m"
        flags = {
            "cpu_cores": [f"--cpus={limits.cpu_cores}"],
            "memory_mb": [f"--memory={memory}", f"--memory-swap={memory}"],
            "processes": [f"--pids-limit={limits.processes + tasks}"],
        }
        return [
            flag for limit in flags if limit not in self.engine.unenforced for flag in flags[limit]
        ]

    def _mounts(self, contents: ContainerFiles, limits: Limits) -> list[str]:
        bind, tmpfs = _BIND[self.engine.name], _TMPFS[self.engine.name]
        empty = f"ro,size=4k,{tmpfs}"
        flags = [
            f"--tmpfs={SCRATCH}:rw,exec,mode=1777,size={limits.disk_mb}m,{tmpfs}",
            f"--tmpfs={_SHARED_MEMORY}:rw,noexec,mode=1777,size={_SHARED_MEMORY_MB}m,{tmpfs}",
            f"--tmpfs={_SUBSCRIPTIONS}:{empty}",  # where Red Hat's Podman shows the host's keys
        ]
        shown = {path: path for path in contents.paths} | contents.moved
        for path, source in shown.items():
            flags.append(f"--mount=type=bind,source={_mountable(source)},target={path},{bind}")
        for path in map(_mountable, contents.hidden):
            cover = f"--mount=type=bind,source=/dev/null,target={path},{bind}"
            flags.append(f"--tmpfs={path}:{empty}" if os.path.isdir(path) else cover)
        if shown:  # SELinux would deny them all, unless we relabelled the host's files
            flags.append("--security-opt=label=disable")
        return flags


def _mountable(path: str) -> str:
    """The engines split a mount's description at these characters."""
    if not path.isprintable() or set(path) & set(',:"'):
        raise Unavailable(
            f"a container cannot mount {path!r}, for a comma, colon, quote or control character "
            "in its name. Rename it, or use another tier."
        )
    return path


def _rlimits() -> list[str]:
    """Podman's defaults are above what a confined host may raise its own limits to."""
    flags = []
    if sys.platform != "win32":
        import resource

        for name, number in (("nofile", resource.RLIMIT_NOFILE), ("nproc", resource.RLIMIT_NPROC)):
            hard = resource.getrlimit(number)[1]
            most = 8192 if hard == resource.RLIM_INFINITY else min(hard, 8192)
            flags.append(f"--ulimit={name}={most}:{most}")
    return flags
