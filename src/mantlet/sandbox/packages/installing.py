"""Makes an install, unless the cache has it. Once it is in the cache, it never changes.

site/       the packages, with their bytecode
startup/    what puts them on Python's path
fonts/      matplotlib's list of fonts
"""

import asyncio
import base64
import contextlib
import logging
import re
import subprocess
import zlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from mantlet.config.packages import package_name
from mantlet.sandbox.contract import INSTALLED, Job, Limits, SandboxFailed, Spec, Tier, Unavailable
from mantlet.sandbox.packages import scripts, wanted
from mantlet.sandbox.packages.fetching import Target, fetch
from mantlet.sandbox.servers.cache import InstallFolder
from mantlet.sandbox.view import view_of

log = logging.getLogger("mantlet")
T = TypeVar("T")

_LAYOUT = "packages-1"
_BATCH_BYTES = 12 << 20
_STEP_LIMITS = Limits(
    memory_mb=2048, cpu_seconds=600, timeout_seconds=600, output_bytes=128 << 20, cpu_cores=2
)
_FONT_LIST = re.compile(r"fontlist[\w.+-]{0,40}\.json", re.ASCII)
# pip and uv name their own Python in a script's first line, or in three if its path is long.
_FIRST_LINE = re.compile(rb"\A#!(?:/bin/sh\n'''exec' .*\n' '''|.*python.*)\n")


class PackageInstaller:
    """Installs `spec.packages` for the Python that one tier runs."""

    def __init__(self, name: str, make_tier: Callable[[Spec], Tier], spec: Spec) -> None:
        self.step = "starting"
        """What it is doing, in a few words."""
        self._name = name
        self._make_tier = make_tier
        self._requirements = wanted.requirements(spec.packages)
        self._companions = wanted.companions(spec.packages)
        self._spec = Spec(limits=_STEP_LIMITS, python=spec.python, options=spec.options)
        self._cache: InstallFolder | None = None

    async def installed(self) -> Path:
        """The install's folder, which stays until `close`. Or `Unavailable`."""
        target = await self._find_target()
        # Not the index, which may be away, nor the patch release, which loads the same files.
        identity = (self._requirements, target.tag, *msgspec.structs.astuple(target)[2:])
        cache = self._cache = InstallFolder(package_name(self._requirements[0]), identity, _LAYOUT)
        self.step = "waiting for another process that is installing them"
        async with cache.locked():
            try:
                if (install := cache.current()) is None:
                    await self._install(install := cache.new(), target)
                    cache.publish(install)
                    self._report(f"done, in {install}")
                cache.hold(install)
            finally:
                await asyncio.to_thread(cache.tidy)
        return install

    def place_of(self, install: Path) -> str:
        """Where the sandbox finds it. Landlock can allow a folder, but not move it."""
        return str(install) if self._name == "landlock" else INSTALLED

    def close(self) -> None:
        if self._cache:
            self._cache.release()

    def _report(self, step: str) -> None:
        if step != self.step:
            self.step = step
            log.info("installing %s: %s", ", ".join(self._requirements), step)

    async def _find_target(self) -> Target:
        if "image" in self._spec.options:
            async with self._sandbox() as call:
                target: Target = await call(Target, "describe_python")
                return target
        return await asyncio.to_thread(_target_on_host, self._spec)

    async def _install(self, install: Path, target: Target) -> None:
        self._report("fetching wheels")
        await self._fetch(install, target)
        await asyncio.to_thread(_lay_out, install)
        batches = await asyncio.to_thread(lambda: list(_batches(install / "site")))
        async with self._sandbox(install) as call:
            for number, files in enumerate(batches, 1):
                self._report(f"compiling, part {number} of {len(batches)}")
                inside = Path(self.place_of(install))
                names = [str(inside / file.relative_to(install)) for file in files]
                compiled = await call(list[str], "compile_files", names)
                await asyncio.to_thread(_store_bytecode, files, compiled, target)
            if await asyncio.to_thread((install / "site/matplotlib/font_manager.py").exists):
                self._report("listing fonts")
                fonts = await call(dict[str, str], "list_fonts", self.place_of(install))
                await asyncio.to_thread(_store_fonts, install, fonts)
        await asyncio.to_thread(_let_anyone_read, install)

    async def _fetch(self, install: Path, target: Target) -> None:
        """An index that lacks a companion must not cost what was asked for."""
        try:
            await fetch(self._requirements, target, install, self._report)
        except Unavailable as error:
            if not (missing := {name for name in self._companions if name in str(error)}):
                raise
            await fetch(sorted({*self._requirements} - missing), target, install, self._report)
            log.warning("%s is left out. To have it, add it to packages.", ", ".join(missing))

    @contextlib.asynccontextmanager
    async def _sandbox(
        self, install: Path | None = None
    ) -> AsyncIterator[Callable[..., Awaitable[Any]]]:
        """Yields a way to call functions of `scripts/building.py`. It has none of the inputs."""
        tier = self._make_tier(replace(self._spec, installed=str(install) if install else None))
        await tier.prepare()
        try:
            yield partial(_call, tier)
        finally:
            await tier.close()


async def _call(tier: Tier, kind: type[T], function: str, *arguments: object) -> T:
    code = f"{scripts.source('building')}\nresult = {function}(*input_data)"
    try:
        worker = await tier.start()
        try:
            run = await worker.run(Job("transform", code, arguments))
        finally:
            await worker.discard()
    except SandboxFailed as failure:
        raise Unavailable(f"their sandbox does not work: {failure.detail}") from None
    if run.exit_code or run.limit:
        cause = f"it hit its {run.limit} limit" if run.limit else ascii(run.stderr[-300:])
        raise Unavailable(f"the step {function} failed in the sandbox: {cause}.")
    return _checked(run.result, kind)


def _checked(answer: object, kind: type[T]) -> T:
    try:
        return msgspec.convert(answer, kind)
    except msgspec.ValidationError as error:
        raise Unavailable(f"they need CPython, and this one answered amiss: {error}.") from None


def _target_on_host(spec: Spec) -> Target:
    """Quicker than starting a sandbox to ask, and every start of a gateway asks."""
    program = f"{scripts.source('building')}\nimport json; print(json.dumps(describe_python()))"
    command = [view_of(spec).python, "-I", "-S", "-B", "-c", program]
    try:
        said = subprocess.run(command, capture_output=True, check=True, timeout=30, env={}).stdout
        return _checked(msgspec.json.decode(said), Target)
    except (subprocess.SubprocessError, msgspec.DecodeError):
        raise Unavailable(f"{command[0]} did not say which Python it is.") from None


def _lay_out(install: Path) -> None:
    for folder in ("site", "startup", "fonts"):
        (install / folder).mkdir(exist_ok=True)
    (install / "startup/sitecustomize.py").write_text(scripts.source("sitecustomize"))
    for script in filter(Path.is_file, install.glob("site/bin/*")):
        script.write_bytes(_FIRST_LINE.sub(b"#!/usr/bin/env python3\n", script.read_bytes()))
    _let_anyone_read(install)


def _let_anyone_read(install: Path) -> None:
    """A container runs as another user. The cache's own folder keeps the host's users out."""
    for path in (install, *install.rglob("*")):
        if not path.is_symlink():
            path.chmod(0o755 if path.stat().st_mode & 0o100 else 0o644)


def _batches(site: Path) -> Iterator[list[Path]]:
    """The source files, but for the packages' own tests, which are half of them."""
    batch, size = [], 0
    for file in sorted(site.rglob("*.py")):
        if file.is_file() and "tests" not in file.relative_to(site).parts:
            batch.append(file)
            size += file.stat().st_size
            if size > _BATCH_BYTES:
                yield batch
                batch, size = [], 0
    if batch:
        yield batch


def _store_bytecode(files: list[Path], compiled: list[str], target: Target) -> None:
    for file, text in zip(files, compiled, strict=True):
        if text:
            path = file.with_name("__pycache__") / f"{file.stem}.cpython-{target.tag}.pyc"
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(zlib.decompress(base64.b64decode(text)))


def _store_fonts(install: Path, fonts: dict[str, str]) -> None:
    """A package's code has had a hand in these names."""
    for name in list(filter(_FONT_LIST.fullmatch, fonts))[:1]:
        (install / "fonts" / name).write_text(fonts[name], encoding="utf-8")
