"""The gVisor tier: code talks to a kernel written in Go, which runsc starts anew for each worker.

gVisor enforces the size of a tmpfs and the number of processes. It ignores RLIMIT_DATA, and
RLIMIT_AS is too blunt for numeric libraries, so memory is watched from the host, with a cgroup
behind that where there is one. Its clocks count waiting for a core of the host as CPU time, so
where the cgroup counts that, the host watches it too.
"""

import asyncio
import contextlib
import json
import os
import platform
import re
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import msgspec

from mantlet.sandbox.cgroups import START_CORES, Cgroup, Cgroups
from mantlet.sandbox.contract import Job, Limit, Limits, Run, SandboxFailed, Spec, Tier, Unavailable
from mantlet.sandbox.gvisor import bundle as gvisor_bundle
from mantlet.sandbox.gvisor import trace as gvisor_trace
from mantlet.sandbox.view import view_of
from mantlet.sandbox.worker import KILLED, AgentWorker, agent_command
from mantlet.system.children import Child, Janitor

_OPTIONS = ("platform", "runsc")
_INSTALL = (
    "Install it with `apt install runsc`, or see https://gvisor.dev/docs/user_guide/install/."
)
_FLAGS = (
    "--network=none",
    "--ignore-cgroups",
    # A worker first looks at its inputs during its one job, so what it caches is fresh enough.
    "--file-access-mounts=exclusive",
)
# Each is passed to a runsc that knows it.
_NEWER_FLAGS = {
    "directfs": "false",  # or gVisor's kernel would open host files itself, as our user
    "host-fifo": "none",
    "host-uds": "none",
    "overlay2": "none",  # or it would keep a file in the root that workers share
}
_START_SECONDS = 60
_WATCH_SECONDS = 0.02
_AGENT_CPU_FACTOR = 50
"""Where the host watches CPU time, the agent's own limit is only a last resort."""

# What the cgroup allows for runsc, its kernel and its file server. Each of the code's processes
# takes several threads on the host.
_OWN_MEMORY_MB = 128
_OWN_THREADS, _THREADS_PER_PROCESS = 512, 32

# Recent releases pin a network namespace with a mount. One that is still starting when we die may
# write again before it is ended.
_SWEEP = """
while umount "$1/state/null-netns"; do :; done
[ -e "$1/closed" ] || sleep 1.5
rm -rf -- "$1"
"""


class GvisorTier(Tier):
    """Lays out one bundle, and starts runsc on it for each job."""

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self._cleanup = contextlib.AsyncExitStack()

    def check(self) -> str:
        _find_runsc(self.spec.options)
        return ""

    async def prepare(self) -> None:
        runsc = _find_runsc(self.spec.options)
        try:
            await self._set_up(runsc)
            # Only a start shows whether this host lets runsc work.
            worker = await self.start()
            await worker.discard()
        except (OSError, subprocess.SubprocessError, SandboxFailed) as error:
            await self.close()
            cause = error.detail if isinstance(error, SandboxFailed) else error
            raise Unavailable(
                f"{runsc} cannot start a sandbox here: {cause}\nIt needs unprivileged user "
                "namespaces, or root with CAP_SYS_ADMIN, and leave to use ptrace."
            ) from None
        except BaseException:
            await self.close()
            raise
        # Our own watch needs a sight of runsc's memory, which a hardened /proc denies.
        covered = {"processes", "memory_mb"} if worker.is_watched else {"processes"}
        self.unenforced = [name for name in self._cgroups.unenforced if name not in covered]

    async def start(self) -> "GvisorWorker":
        limits = self.spec.limits
        name = f"mantlet-{secrets.token_hex(8)}"  # older releases share names across the host
        bundle = self._folder / name
        try:
            async with contextlib.AsyncExitStack() as undo:
                bundle.mkdir()
                undo.callback(self._forget, name)
                trace = gvisor_trace.Trace(bundle)
                undo.callback(trace.close)
                threads = _OWN_THREADS + _THREADS_PER_PROCESS * limits.processes
                starting = msgspec.structs.replace(limits, cpu_cores=START_CORES)
                group = self._cgroups.create(starting, _OWN_MEMORY_MB, threads)
                undo.push_async_callback(group.remove)
                factor = _AGENT_CPU_FACTOR if group.counts_cpu else 1
                inside = msgspec.structs.replace(limits, cpu_seconds=factor * limits.cpu_seconds)
                agent = agent_command(self._python, inside, preload=self.spec.preload)
                (bundle / "config.json").write_text(gvisor_bundle.config(self._shared, agent))
                # Attached like this, the sandbox and its file server die with the command.
                command = [*self._runsc, "run", f"--bundle={bundle}", "--pid-file=pid", name]
                child = Child(group.wrap(command), {"PATH": os.defpath}, str(bundle))
                worker = GvisorWorker(child, limits, group)
                worker.cleanup.push_async_exit(undo.pop_all())
        except OSError as error:
            raise SandboxFailed(f"runsc could not be started: {error}") from None
        await worker.until_ready(_START_SECONDS)
        await worker.limit_cpu(group)
        trace.begin()
        worker.count_with(group)
        worker.observers.append(trace.observe)
        worker.find_memory(bundle / "pid")
        return worker

    async def close(self) -> None:
        await self._cleanup.aclose()

    async def _set_up(self, runsc: str) -> None:
        known = await asyncio.to_thread(_flags_of, runsc)
        if "pod-init-config" not in known:
            raise Unavailable(f"{runsc} is not a runsc from late 2022 or after. {_INSTALL}")
        folder = self._folder = self._make_folder()
        self._cgroups = await Cgroups.open()
        self._cleanup.push_async_callback(self._cgroups.close)
        spec = msgspec.structs.replace(self.spec, protected=(*self.spec.protected, str(folder)))
        view = await asyncio.to_thread(view_of, spec)
        self._python, self._shared = view.python, gvisor_bundle.lay_out(folder, view, spec.limits)
        (folder / "trace.json").write_text(json.dumps(gvisor_trace.session()))
        self._runsc = [
            runsc,
            f"--root={folder / 'state'}",
            f"--pod-init-config={folder / 'trace.json'}",
            *_FLAGS,
            *(f"--{flag}={value}" for flag, value in _NEWER_FLAGS.items() if flag in known),
        ]
        if "platform" in spec.options:
            self._runsc.append(f"--platform={spec.options['platform']}")
        if sys.platform == "linux" and os.geteuid():
            self._runsc.append("--rootless")

    def _make_folder(self) -> Path:
        folder = Path(tempfile.gettempdir(), f"mantlet-{secrets.token_hex(8)}")
        self._cleanup.push_async_callback(Janitor(_SWEEP, str(folder)).run)
        folder.mkdir(0o700)
        self._cleanup.callback(_mark_closed, folder)
        return folder

    def _forget(self, name: str) -> None:
        """A runsc that is killed leaves its records of the container."""
        shutil.rmtree(self._folder / name, ignore_errors=True)
        for record in (self._folder / "state").glob(f"*{name}*"):
            record.unlink(missing_ok=True)


class GvisorWorker(AgentWorker):
    """Ends a job once its sandbox has grown by more than the limit, files in tmpfs included.

    If its cgroup counts CPU time, that limit is enforced here as well.
    """

    def __init__(self, child: Child, limits: Limits, group: Cgroup) -> None:
        super().__init__(child, limits)
        self.is_watched = False
        self._allowed = limits.memory_mb << 20
        self._cpu_seconds = group.cpu_seconds if group.counts_cpu else None
        self._pause_cpu_seconds = (1 if group.counts_cpu else 2) * limits.cpu_seconds
        self._exceeded: Limit | None = None
        self.observers.append(self._correct)

    def find_memory(self, pid_file: Path) -> None:
        with contextlib.suppress(OSError, ValueError):
            self._kernel = Path("/proc", str(int(pid_file.read_text())))
            for fd in (self._kernel / "fd").iterdir():
                with contextlib.suppress(FileNotFoundError):
                    if os.readlink(fd).startswith("/memfd:runsc-memory"):
                        self._pages = fd
                        self._allowed += self._memory()
                        self.is_watched = True
                        return

    async def run(self, job: Job, *, keep: bool = False) -> Run:
        watch = asyncio.create_task(self._watch())
        try:
            return await super().run(job, keep=keep)
        finally:
            watch.cancel()

    def limit_between_jobs(self) -> Limit | None:
        with contextlib.suppress(OSError):
            if self.is_watched and self._memory() > self._allowed:
                return "memory"
        return super().limit_between_jobs()

    async def _watch(self) -> None:
        """Its first look is the job's zero, so a short job needs none."""
        zero = None
        with contextlib.suppress(OSError):  # the sandbox has gone, which `run` will see
            while not self._exceeded:
                await asyncio.sleep(_WATCH_SECONDS)
                used = self._cpu_seconds() if self._cpu_seconds else 0
                zero = used if zero is None else zero
                if self.is_watched and self._memory() > self._allowed:
                    self._exceeded = "memory"
                elif used - zero > self._limits.cpu_seconds:
                    self._exceeded = "cpu"
        if self._exceeded:
            await self.child.kill()

    def _memory(self) -> int:
        """gVisor keeps all of the code's pages in one file, and pipes and inodes in its heap."""
        heap = re.search(r"^RssAnon:\s*(\d+)", (self._kernel / "status").read_text(), re.MULTILINE)
        return self._pages.stat().st_blocks * 512 + (int(heap[1]) << 10 if heap else 0)

    def _correct(self, run: Run) -> None:
        if self._cpu_seconds:
            run.cpu_seconds = 0  # the cgroup's count follows
        if self._exceeded:
            run.limit = self._exceeded
            run.exit_code = 128 + signal.SIGXCPU if run.limit == "cpu" else KILLED


def _find_runsc(options: dict[str, str]) -> str:
    if unknown := sorted(options.keys() - _OPTIONS):
        raise Unavailable(
            f"the gvisor sandbox has no option {unknown[0]!r}. Use: {', '.join(_OPTIONS)}."
        )
    if platform.system() != "Linux" or platform.machine() not in gvisor_trace.MACHINES:
        raise Unavailable("the gvisor sandbox needs Linux on x86-64 or ARM64. Use `wasm` here.")
    name = options.get("runsc", "runsc")
    if not (runsc := shutil.which(name)):
        raise Unavailable(f"the gvisor sandbox needs `{name}`, which was not found. {_INSTALL}")
    if not os.path.exists(gvisor_bundle.UNSHARE):
        raise Unavailable(f"the gvisor sandbox needs {gvisor_bundle.UNSHARE}. Install util-linux.")
    return os.path.abspath(runsc)


def _flags_of(runsc: str) -> set[str]:
    said = subprocess.run([runsc, "flags"], capture_output=True, check=False, timeout=30, env={})
    text = (said.stdout + said.stderr).decode(errors="replace")
    return set(re.findall(r"^\s+--?([\w-]+)", text, re.MULTILINE))


def _mark_closed(folder: Path) -> None:
    with contextlib.suppress(OSError):
        (folder / "closed").touch()
