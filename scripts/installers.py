"""Ways to install something into the checkout. Standard library only: nothing else exists yet.

Each installer has a `name` and an `ensure()` that returns at once when its work is current and
raises `Unavailable` when it cannot be done. Each uses its registry's ordinary client, as the
machine has set it up.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TOOLS = ROOT / ".tools"
REQUIREMENTS = ROOT / "requirements"
DEBIAN_PYTHON = "/usr/bin/python3"


class Unavailable(Exception):
    """Something could not be installed. The message says why."""


@dataclass(frozen=True)
class Python:
    """A virtual environment that holds `requirements/NAME.txt`. Nothing is ever pruned from it."""

    name: str
    interpreter = sys.executable

    @property
    def folder(self):
        return TOOLS / "python" / self.name

    @property
    def pins(self):
        return REQUIREMENTS / f"{self.name}.txt"

    def program(self, name):
        return self.folder / ("Scripts" if os.name == "nt" else "bin") / name

    def ensure(self):
        self._install(["-r", self.pins], self.pins)

    def _install(self, arguments, *inputs):
        if sys.version_info < (3, 11):  # noqa: UP036 - this runs before any installer has checked
            raise Unavailable(f"Python 3.11 or later is needed; this is {sys.version.split()[0]}")
        python = self.program("python")
        stamp = Stamp(self.folder, *inputs)
        if shutil.which(python) and stamp.is_current():
            return
        with stamp.renewing(f"the Python environment {self.name}"):
            if not (shutil.which(python) and shutil.which(self.program("pip"))):
                if not can_make_environments(self.interpreter):
                    raise Unavailable(
                        f"{self.interpreter} cannot make a virtual environment. On Debian and "
                        "Ubuntu, run `sudo apt-get update && sudo apt-get install python3-venv`"
                    )
                run(self.interpreter, "-m", "venv", self.folder)
            run(python, "-m", "pip", "install", "--disable-pip-version-check", *arguments)


class Serving(Python):
    """The checkout with its own dependencies alone, at the versions that are tested."""

    def ensure(self):
        pins = REQUIREMENTS / "dev.txt"
        self._install(["-c", pins, "-e", ROOT], pins, ROOT / "pyproject.toml")


class Development(Python):
    """`.venv`: the checkout, and what its tests and checks need."""

    @property
    def folder(self):
        return ROOT / ".venv"

    def ensure(self):
        self._install(["-r", self.pins, "-e", ROOT], self.pins, ROOT / "pyproject.toml")


@dataclass(frozen=True)
class OnDebianPython(Python):
    """What `development` holds, on Debian's own Python."""

    development: Development
    interpreter = DEBIAN_PYTHON

    def is_wanted(self):
        """Whether this system has such a Python, Mantlet supports it, and `.venv` is on another."""
        in_use = self.development.program("python").resolve()
        if not shutil.which("apt-get") or in_use == Path(self.interpreter).resolve():
            return False
        too_old = "import sys; assert sys.version_info < (3, 11)"
        return not succeeds(self.interpreter, "-c", too_old)

    def ensure(self):
        if not self.is_wanted():
            return
        DebianVenv(python=self.interpreter).ensure()
        if self.is_wanted():  # one that was only now installed may be too old
            pins = self.development.pins
            self._install(["--no-compile", "-r", pins, "-e", ROOT], pins, ROOT / "pyproject.toml")


@dataclass(frozen=True)
class Conda:
    """Packages from conda-forge, in a prefix of their own so that no two rows can conflict."""

    name: str
    specs: tuple[str, ...]

    @property
    def folder(self):
        return TOOLS / "conda" / self.name

    def ensure(self):
        stamp = Stamp(self.folder, *self.specs)
        if stamp.is_current():
            return
        with stamp.renewing(f"{', '.join(self.specs)} from conda-forge"):
            shutil.rmtree(self.folder, ignore_errors=True)
            if shutil.which("micromamba"):
                only_conda_forge = ["--override-channels", "--channel", "conda-forge"]
                run("micromamba", "create", "-y", "-p", self.folder, *only_conda_forge, *self.specs)
            else:
                rattler = Python("rattler")
                rattler.ensure()
                script = ROOT / "scripts" / "conda_forge.py"
                run(rattler.program("python"), script, self.folder, *self.specs)


@dataclass(frozen=True)
class WithSpacyModels(Python):
    """The checkout beside `requirements/NAME.txt`, and spaCy models, which PyPI does not have."""

    models: Conda

    def ensure(self):
        tested = REQUIREMENTS / "dev.txt"
        arguments = ["-c", tested, "-r", self.pins, "-e", ROOT]
        self._install(arguments, tested, self.pins, ROOT / "pyproject.toml")
        self.models.ensure()
        packages = next(self.folder.glob("lib/python*/site-packages"))
        for model in self.models.folder.glob("lib/python*/site-packages/en_core_web_*"):
            link = packages / model.name
            if not link.exists():
                link.unlink(missing_ok=True)
                link.symlink_to(model.resolve())


@dataclass(frozen=True)
class SandboxPackages:
    """A cache folder in which Mantlet has installed `packages`, at the versions of `pinned`."""

    name: str
    packages: tuple[str, ...]
    pinned: Python
    development: Development

    def ensure(self):
        folder, python = TOOLS / self.name, self.development.program("python")
        installer = sorted((ROOT / "src/mantlet/sandbox/packages").rglob("*.py"))
        stamp = Stamp(folder, *self.packages, self.pinned.pins, str(python.resolve()), *installer)
        if stamp.is_current():
            return
        with stamp.renewing(f"{' and '.join(self.packages)} for sandboxes"):
            shutil.rmtree(folder, ignore_errors=True)
            enter = f"with Sandbox(packages={self.packages!r}).blocking(): pass"
            pins = self.pinned.pins.as_uri()  # a path could hold a space, which would split it
            env = {"MANTLET_CACHE": str(folder), "PIP_CONSTRAINT": pins, "UV_CONSTRAINT": pins}
            run(python, "-c", f"from mantlet.sandbox import Sandbox\n{enter}", env=env)


@dataclass(frozen=True)
class Npm:
    """What the lock file in the folder `source` names. No package's install script runs."""

    name: str
    source: Path
    node: Conda

    def ensure(self):
        folder = TOOLS / "npm" / self.name
        files = [self.source / "package.json", self.source / "package-lock.json"]
        stamp = Stamp(folder, *files)
        if stamp.is_current():
            return
        self.node.ensure()
        with stamp.renewing(f"the npm packages in {self.source.relative_to(ROOT)}"):
            folder.mkdir(parents=True, exist_ok=True)
            for file in files:
                shutil.copy(file, folder)
            self.npm("ci", cwd=folder)

    def npm(self, *arguments, cwd):
        programs = self.node.folder / "bin"
        path = os.pathsep.join([str(programs), os.environ.get("PATH", os.defpath)])
        quiet = ["--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier"]
        run(programs / "npm", *arguments, *quiet, cwd=cwd, env={"PATH": path})


@dataclass(frozen=True)
class Newest:
    """The packages of some `Npm` and `Python` rows without their pins, in a folder apart."""

    name: str
    rows: tuple[Npm | Python, ...]

    def ensure(self):
        say("Installing the newest versions")
        folder = TOOLS / self.name
        shutil.rmtree(folder, ignore_errors=True)
        (folder / "npm").mkdir(parents=True)
        (folder / "npm" / "package.json").write_text("{}")
        for row in self.rows:
            if isinstance(row, Npm):
                names = json.loads((row.source / "package.json").read_text())["dependencies"]
                row.npm("install", *(f"{name}@latest" for name in names), cwd=folder / "npm")
            else:
                run(row.interpreter, "-m", "venv", folder / row.name)
                run(folder / row.name / "bin" / "pip", "install", "-r", row.pins.with_suffix(".in"))


@dataclass(frozen=True)
class Debian:
    """System packages that provide the program `name`. It never asks for a password."""

    name: str
    packages: tuple[str, ...]

    def is_installed(self):
        return bool(shutil.which(self.name))

    def ensure(self):
        if self.is_installed():
            return
        wanted = " ".join(self.packages)
        if not shutil.which("apt-get"):
            raise Unavailable(f"install your system's equivalent of Debian's {wanted}")
        apt = ["env", "DEBIAN_FRONTEND=noninteractive", "apt-get"]
        if os.geteuid() != 0:
            apt = ["sudo", "-n", *apt]
            if not succeeds("sudo", "-n", "true"):
                command = f"apt-get update && apt-get install {wanted}"
                raise Unavailable(f"it takes root. As root, run `{command}`")
        say(f"Installing {wanted} with apt-get")
        run(*apt, "update")
        run(*apt, "install", "-y", "--no-install-recommends", *self.packages)


@dataclass(frozen=True)
class DebianVenv(Debian):
    """What `python` needs to make environments, which Debian packages separately."""

    name: str = "python3-venv"
    packages: tuple[str, ...] = ("python3-venv",)
    python: str = sys.executable

    def is_installed(self):
        is_debians = Path(self.python).resolve() == Path(DEBIAN_PYTHON).resolve()
        return not is_debians or can_make_environments(self.python)


@dataclass(frozen=True)
class GuestKernel:
    """The kernel that a Debian metapackage stands for: unpacked, and never installed."""

    name: str
    metapackages: tuple[str, ...]
    """The first that the system's archive has is taken."""

    def ensure(self):
        folder = TOOLS / self.name
        stamp = Stamp(folder, *self.metapackages)
        if stamp.is_current():
            return
        if not shutil.which("apt-get"):
            raise Unavailable(f"unpack a kernel's boot/ and lib/modules/ into {folder}")
        with stamp.renewing(f"a guest kernel under {folder.relative_to(ROOT)}"):
            listed = run("apt-cache", "depends", *self.metapackages, env={"LC_ALL": "C"})
            package = re.search(r"Depends: (linux-image-\d\S+)", listed)
            if not package:
                raise Unavailable(f"apt knows no {self.metapackages[0]}: run `apt-get update`")
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            # Ubuntu keeps a kernel's modules in a package of their own.
            needed = run("apt-cache", "depends", package[1], env={"LC_ALL": "C"})
            modules = re.findall(r"Depends: (linux-modules-\d\S+)", needed)
            run("apt-get", "download", package[1], *modules, cwd=folder)
            for archive in folder.glob("*.deb"):
                run("dpkg", "-x", archive, folder)
                archive.unlink()


class Stamp:
    """Records what a folder was installed from. Only a finished install has one."""

    def __init__(self, folder, *inputs):
        self._file = folder / ".installed"
        # The folder is an input too: installed programs hold absolute paths.
        parts = [part.read_bytes() if isinstance(part, Path) else part for part in inputs]
        self._digest = hashlib.sha256(repr([str(folder), *parts]).encode()).hexdigest()

    def is_current(self):
        return self._file.exists() and self._file.read_text() == self._digest

    @contextlib.contextmanager
    def renewing(self, what):
        say(f"Installing {what}")
        self._file.unlink(missing_ok=True)
        yield
        self._file.write_text(self._digest)


def say(text):
    print(text, file=sys.stderr, flush=True)


def run(*argv, cwd=None, env=None):
    """Run a command quietly and return its output. On failure, its last lines are the error."""
    words = [str(word) for word in argv]
    try:
        done = subprocess.run(
            words,
            cwd=cwd,
            env={**os.environ, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
    except OSError as error:
        raise Unavailable(f"cannot run {words[0]}: {error.strerror}") from None
    if done.returncode:
        last_lines = "\n".join(done.stdout.splitlines()[-20:])
        raise Unavailable(f"`{' '.join(words)}` failed:\n{last_lines}")
    return done.stdout


def succeeds(*argv):
    try:
        run(*argv)
    except Unavailable:
        return False
    return True


def can_make_environments(python):
    return succeeds(python, "-c", "import ensurepip, venv; ensurepip.version()")


def ensure_or_exit(*installers):
    for installer in installers:
        try:
            installer.ensure()
        except Unavailable as error:
            sys.exit(f"Cannot install {installer.name}: {error}")


def become(*argv):
    """Replace this process, so that signals and the exit code are the command's own."""
    words = [str(word) for word in argv]
    if os.name == "nt":  # there, exec detaches the command from the console
        sys.exit(subprocess.call(words))
    os.execv(words[0], words)
