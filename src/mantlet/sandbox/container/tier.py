"""The container tier: a fresh Podman or Docker container for each job."""

import asyncio
import contextlib
import itertools
import os
import secrets
import sys

from mantlet.sandbox.cgroups import Cgroups
from mantlet.sandbox.container import engine as container_engine
from mantlet.sandbox.container.command import UNIFIED, ContainerFiles, ContainerLaunch
from mantlet.sandbox.container.engine import ContainerEngine
from mantlet.sandbox.contract import (
    ENVIRONMENT,
    Job,
    SandboxFailed,
    Spec,
    Tier,
    Unavailable,
    Worker,
)
from mantlet.sandbox.view import moved_by, outermost, view_of, within
from mantlet.sandbox.worker import AgentWorker
from mantlet.system.children import Child, Janitor

OPTIONS = ("engine", "image", "runtime")
_START_SECONDS = 60

# Linux counts processes by user across containers, so workers take turns at these ids, which
# distributions leave unused.
_USERS = range(60706, 61184)

# A container is no child of ours. Its removal waits for the client, which could yet create it.
_REMOVE = """
client=$1; shift; tries=0
while kill -0 "$client" && [ $((tries += 1)) -le 50 ]; do sleep 0.1; done
"$@" || { sleep 1; "$@"; }
"""

_UNREADABLE = "import os\nresult = [p for p in input_data if not os.access(p, os.R_OK)]"


class ContainerTier(Tier):
    """Finds a way to start containers here, and starts one for each job."""

    _contents: ContainerFiles
    _launch: ContainerLaunch

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self._cgroups = Cgroups()
        self._turns = itertools.count(secrets.randbelow(len(_USERS)))

    def check(self) -> str:
        _check(self.spec)
        container_engine.program_of(self.spec.options.get("engine"))
        return ""

    async def prepare(self) -> None:
        _check(self.spec)
        options = self.spec.options
        engine = await asyncio.to_thread(
            container_engine.find, options.get("engine"), options.get("runtime")
        )
        self._contents = await asyncio.to_thread(_contents, engine, self.spec)
        try:
            if engine.is_local:
                self._cgroups = await Cgroups.open()
            await self._choose_launch(engine)
        except BaseException:
            await self.close()
            raise
        lacking = self._cgroups.unenforced if self._launch.own_cgroups else engine.unenforced
        # Linux counts processes without a cgroup too. gVisor does not.
        self.unenforced = [limit for limit in lacking if limit != "processes" or engine.is_gvisor]

    async def start(self) -> Worker:
        # An engine that is killed halfway through a start loses track of what it has made.
        starting = asyncio.ensure_future(self._start())
        try:
            return await asyncio.shield(starting)
        except asyncio.CancelledError:
            with contextlib.suppress(SandboxFailed):
                await (await starting).discard()
            raise

    async def close(self) -> None:
        await self._cgroups.close()

    async def _start(self) -> Worker:
        launch, limits = self._launch, self.spec.limits
        name = f"mantlet-{os.getpid()}-{secrets.token_hex(6)}"
        user = _USERS[next(self._turns) % len(_USERS)]
        command = launch.run(name, user, self._contents, limits, self.spec.preload)
        try:
            # Podman drops a file into its working folder when memory runs out, if it can.
            folder = "/proc" if launch.engine.is_local else "/"
            child = Child(command, container_engine.client_environment(), folder)
        except OSError as error:
            raise SandboxFailed(f"{launch.engine.name} did not start: {error}") from None
        worker = AgentWorker(child, limits)
        try:
            group = None
            if launch.own_cgroups:
                group = self._cgroups.create(limits, *launch.overhead(limits))
                worker.cleanup.push_async_callback(group.remove)
            janitor = Janitor(_REMOVE, str(child.pid), *launch.remove(name))
            worker.cleanup.push_async_callback(janitor.run)
            await worker.until_ready(_START_SECONDS)
            if group:  # only now, so that the engine's own work is not counted against the code
                group.add(await asyncio.to_thread(_first_process, launch.engine, name))
                worker.count_with(group)
        except BaseException:
            await worker.discard()
            raise
        return worker

    async def _choose_launch(self, engine: ContainerEngine) -> None:
        failures = []
        for launch in _launches(engine, self._cgroups):
            self._launch = launch
            try:
                return await self._try_launch()
            except SandboxFailed as failure:
                failures.append(failure.detail)
        raise Unavailable(
            f"{engine.name} could not start a container ({failures[-1]}). Check that "
            f"`{engine.name} run` works for this user with the runtime {engine.runtime}, and that "
            f"{self._contents.python} runs in the image."
        )

    async def _try_launch(self) -> None:
        worker = await self.start()
        try:
            ran = await worker.run(Job("transform", _UNREADABLE, self.spec.inputs))
        finally:
            await worker.discard()
        if ran.result:
            raise Unavailable(
                f"the container's user may not read {ran.result}. Let others read it "
                "(`chmod -R o+rX`), or run rootless Podman as its owner."
            )


def _check(spec: Spec) -> None:
    if unknown := sorted(spec.options.keys() - OPTIONS):
        raise Unavailable(
            f"the container tier has no option {unknown[0]!r}. It has: {', '.join(OPTIONS)}."
        )
    if os.name == "nt":
        raise Unavailable("the container tier does not run on Windows. Use the wasm tier, or WSL.")
    if "image" in spec.options and spec.python:
        raise Unavailable("an `image` brings its own Python. Set `image` or `python`, not both.")
    for path in spec.inputs:
        if not os.path.exists(path):
            raise Unavailable(f"the input {path} does not exist. Create it, or do not grant it.")


def _contents(engine: ContainerEngine, spec: Spec) -> ContainerFiles:
    if "image" in spec.options:
        paths = outermost(spec.inputs)
        return ContainerFiles(
            image=container_engine.pulled_image(engine, spec.options["image"]),
            python="python3",
            # The image's own PATH leads to its Python.
            environment={name: value for name, value in ENVIRONMENT.items() if name != "PATH"},
            paths=paths,
            hidden=within(paths, spec.protected),
            moved=moved_by(spec),
        )
    if sys.platform != "linux" or (engine.name == "podman" and not engine.is_local):
        raise Unavailable(
            "this host's programs cannot run in the engine's containers. Pull an image that has "
            f"Python (`{engine.name} pull python:3-slim`) and name it in the option `image`."
        )
    view = view_of(spec)
    return ContainerFiles(
        image=container_engine.empty_image(engine, view.links),
        python=view.python,
        environment=view.environment,
        paths=view.paths,
        hidden=view.hidden,
        moved=view.moved,
    )


def _launches(engine: ContainerEngine, cgroups: Cgroups) -> list[ContainerLaunch]:
    """The best first. Our own cgroups are, if they limit as much: they also tell what was used."""
    engines = ContainerLaunch(engine=engine)
    if not (engine.is_local and (engine.is_gvisor or os.path.basename(engine.runtime) == "crun")):
        return [engines]  # no other runtime can be told to leave cgroups alone
    ours = [ContainerLaunch(engine=engine, own_cgroups=True)]
    if os.path.ismount(UNIFIED) and not engine.is_gvisor:
        ours.insert(0, ContainerLaunch(engine=engine, own_cgroups=True, without_unified=True))
    return [engines, *ours] if len(engine.unenforced) < len(cgroups.unenforced) else ours


def _first_process(engine: ContainerEngine, name: str) -> int:
    try:
        pid = int(container_engine.ask(engine.program, "inspect", "--format={{.State.Pid}}", name))
    except (Unavailable, ValueError) as error:
        raise SandboxFailed(f"its first process was not found: {error}") from None
    if pid <= 0:  # to a cgroup, 0 would mean ourselves
        raise SandboxFailed("it ended before its job")
    return pid
