"""Works out which files and variables a command needs. Its other arguments grant nothing."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from mantlet.sandbox.contract import SCRATCH
from mantlet.sandbox.servers import node_files, python_files
from mantlet.sandbox.servers.grants import Grants, follow, text_of
from mantlet.system.children import minimal_environment

_SYSTEM_PATH = ("/usr/local/bin", "/usr/bin", "/bin")
# Version managers whose `shims` folder stands in for programs. Each answers `which PROGRAM`.
_MANAGERS = ("pyenv", "nodenv", "rbenv", "asdf", "mise")
# A prefix that holds one of these is an installation, whose programs need these parts of it.
_INSTALLATION_MARKS = ("conda-meta", "include/node", "lib/python3*/os.py", "lib/ruby")
_INSTALLATION_PARTS = ("include", "lib", "lib64", "ssl")
# An interpreter -> its options that take the next word as their value, and those that end them.
_INTERPRETERS = {
    "python": ("-W -X --check-hash-based-pycs", "-c -m"),
    "node": ("-r --require --import --loader -C --conditions --env-file", "-e --eval -p --print"),
    "sh": ("-o", "-c"),
    "ruby": ("-I -r", "-e"),
    "perl": ("-I", "-e"),
}
_ALIASES = {"nodejs": "node", "bun": "node", "bash": "sh", "dash": "sh", "zsh": "sh"}
# How pip and uv start a script whose interpreter's path does not fit into a `#!` line.
_TRAMPOLINE = re.compile(r"#!/bin/sh\n'''exec' (.+) \"\$0\" \"\$@\"\n")
_BESIDE_THE_SCRIPT = '"$(dirname -- "$(realpath -- "$0")")"'
_MAX_INTERPRETERS = 4
_LOCALE = ("LANG", "LC_ALL", "LC_CTYPE", "TZ")
# Each names certificates to trust, which the program must then be able to read.
_CERTIFICATES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS"),
    *("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
)


class CannotConfine(Exception):
    """The message completes "The server cannot be sandboxed:", and names the remedy."""


class Programs:
    """Finds programs as the host would, and adds their files to `grants`."""

    def __init__(self, grants: Grants, env: Mapping[str, str], cwd: str) -> None:
        self._grants = grants
        self._env = env
        self._cwd = Path(cwd)
        self._folders: list[str] = []
        self._variables: dict[str, str] = {}

    @property
    def variables(self) -> dict[str, str]:
        """What lets the programs that were shown find their parts inside."""
        path = [*self._folders, *self._env.get("PATH", "").split(":"), *_SYSTEM_PATH]
        return {**self._variables, "PATH": ":".join(dict.fromkeys(filter(None, path)))}

    def find(self, name: str) -> Path:
        if "/" in name:
            found: str | None = os.path.normpath(self._cwd / name)
        else:
            found = shutil.which(name, path=self._env.get("PATH", os.environ.get("PATH")))
        if not found or not os.path.isfile(found) or not os.access(found, os.X_OK):
            raise CannotConfine(f"there is no program {name}. Check its command.")
        program = Path(found).absolute()
        return self._behind_shim(program) if program.parent.name == "shims" else program

    def show(self, command: Sequence[str]) -> list[str]:
        """Return the command to run inside."""
        program = self.find(command[0])
        self._show(program, command[1:], _MAX_INTERPRETERS)
        return [str(program), *command[1:]]

    def _show(self, program: Path, arguments: Sequence[str], depth: int) -> None:
        if not depth or not self._grants.show(program):
            raise CannotConfine(
                f"{program.name} leads out of a folder that the server can write, or in a circle. "
                "Name the program by its real path."
            )
        self._folders.append(str(program.parent))
        real = follow(program)[0]
        if interpreter := _interpreter_of(real):
            words = [*interpreter[1:], str(program), *arguments]
            self._show(self.find(interpreter[0]), words, depth - 1)
            return
        prefix = real.parent.parent
        if real.parent.name == "bin" and any(
            any(prefix.glob(mark)) for mark in _INSTALLATION_MARKS
        ):
            for part in _INSTALLATION_PARTS:
                self._grants.show(prefix / part)
        kind = re.sub(r"[\d.]+t?$", "", program.name)
        if (kind := _ALIASES.get(kind, kind)) in _INTERPRETERS:
            self._show_source(kind, program, arguments)

    def _show_source(self, kind: str, interpreter: Path, arguments: Sequence[str]) -> None:
        option, source = _source_of(kind, arguments)
        script = self._cwd / source if source and not option else None
        if kind == "python":
            self._variables |= python_files.show_packages(self._grants, interpreter)
            self._show_copied_from(interpreter)
            folders = [
                self._cwd / folder
                for folder in self._env.get("PYTHONPATH", "").split(":")
                if folder
            ]
            if option == "-m":
                names = [source, f"{source}.__main__"]
                python_files.show_modules(self._grants, names, [self._cwd, *folders])
            elif script and script.is_dir():
                python_files.show_script(self._grants, script / "__main__.py", folders)
            elif script:
                python_files.show_script(self._grants, script, folders)
        elif kind == "node" and script:
            spellings = (script, Path(f"{script}.js"), script / node_files.main_of(script))
            if found := next((file for file in spellings if file.is_file()), None):
                self._grants.show(script / "package.json")
                node_files.show_script(self._grants, found)
        elif script and script.is_file():
            self._grants.show(script)

    def _show_copied_from(self, python: Path) -> None:
        """A virtual environment's interpreter may be a copy, and not a link to its installation."""
        settings = text_of(python.parent.parent / "pyvenv.cfg")
        if home := re.search(r"(?m)^home *= *(/[^\0\n]*)$", settings):
            prefix = Path(home[1]).parent
            if any(prefix.glob("lib/python3*/os.py")):
                self._grants.show(prefix / "lib")

    def _behind_shim(self, shim: Path) -> Path:
        root = shim.parent.parent
        name = root.name.lstrip(".")
        search = f"{root}/bin:{root}/libexec:{os.environ.get('PATH', '')}"
        manager = shutil.which(name, path=search) if name in _MANAGERS else None
        if manager is None:
            return shim
        chosen = {k: v for k, v in os.environ.items() if k.startswith(f"{name.upper()}_")}
        # A manager obeys files in the folder that it runs in, and it runs outside the sandbox.
        cwd = "/" if self._grants.is_untrusted(follow(self._cwd)[0]) else self._cwd
        return Path(ask([manager, "which", shim.name], cwd, chosen))


def ask(command: Sequence[str], cwd: str | Path, env: Mapping[str, str]) -> str:
    """The path that one of the user's own tools prints."""
    try:
        answer = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            cwd=cwd,
            env={**minimal_environment(), **env},
            timeout=30,
        )
    except (OSError, subprocess.SubprocessError) as error:
        raise CannotConfine(f"{Path(command[0]).name} could not be run ({error}).") from None
    if answer.returncode or not answer.stdout.startswith(b"/"):
        said = answer.stderr.decode(errors="replace").strip().partition("\n")[0]
        raise CannotConfine(f"{Path(command[0]).name} found no such program ({said}). Install it.")
    return os.fsdecode(answer.stdout.strip())


def _interpreter_of(script: Path) -> list[str]:
    head = text_of(script, 4096)
    if not head.startswith("#!"):
        return []
    try:
        if trampoline := _TRAMPOLINE.match(head):
            folder = shlex.quote(str(script.parent))
            return shlex.split(trampoline[1].replace(_BESIDE_THE_SCRIPT, folder))
    except ValueError:
        return []
    words = head[2:].partition("\n")[0].split()
    if words and os.path.basename(words[0]) == "env":
        words = words[1:]
        while words and (words[0].startswith("-") or "=" in words[0]):
            words = words[1:]
    return words


def _source_of(kind: str, arguments: Sequence[str]) -> tuple[str, str]:
    """What an interpreter is told to run: an option such as `-m` and its value, or a script."""
    valued, final = (options.split() for options in _INTERPRETERS[kind])
    words = iter(arguments)
    for word in words:
        if kind == "python" and (joined := re.fullmatch(r"-[bBEIOPqsSuv]*([cm])(.*)", word)):
            return f"-{joined[1]}", joined[2] or next(words, "")
        if word in final:
            return word, next(words, "")
        if word in valued:
            next(words, "")
        elif not word.startswith("-"):
            return "", word
    return "", ""


def base_environment(grants: Grants, own: Mapping[str, str]) -> dict[str, str]:
    """A sandboxed program's first variables. Of `own`, only the locale and certificates count."""
    given = {**os.environ, **own}
    env = {name: given[name] for name in (*_LOCALE, *_CERTIFICATES) if name in given}
    for name in _CERTIFICATES:
        for path in filter(os.path.isabs, env.get(name, "").split(":")):
            grants.show(path)
    return {"HOME": SCRATCH, "TMPDIR": SCRATCH, "LANG": "C.UTF-8", **env}
