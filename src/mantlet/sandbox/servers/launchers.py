"""Reads the command of a launcher such as `npx` or `uvx` as what to install and what to run.

An option that is not in the tables is refused: ignoring it could install something else.
"""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Literal

from msgspec import Struct

from mantlet.sandbox.servers.program import CannotConfine

Manager = Literal["npm", "uv", "pip"]

_LAUNCHERS: dict[tuple[str, ...], Manager] = {
    ("npx",): "npm",
    ("npm", "exec"): "npm",
    ("npm", "x"): "npm",
    ("pnpm", "dlx"): "npm",
    ("pnpx",): "npm",
    ("pipx", "run"): "pip",
    ("uvx",): "uv",
    ("uv", "tool", "run"): "uv",
}
_UNSUPPORTED = {
    "bunx": "Use npx",
    "pnpm": "Use pnpm dlx or pnpm exec, or name the installed program",
    "yarn": "Use npx, or name the installed program",
    "npm": "Use npx, or name the script that it starts, as in node dist/index.js",
    "pipx": "Use pipx run, or name the installed program",
    "poetry": "Name the program in the project's environment",
    "uv": "Use uvx or uv run, or name the program in .venv/bin",
    "docker": "A container is a sandbox of its own, so remove ours",
    "podman": "A container is a sandbox of its own, so remove ours",
}

# An option -> the setting that it stands for. With "=", it takes a value.
UV_OPTIONS = {
    **dict.fromkeys(("-q", "--quiet", "--isolated", "--no-progress"), ""),
    **dict.fromkeys(("--refresh", "-n", "--no-cache", "-U", "--upgrade"), "refresh"),
    **dict.fromkeys(("--native-tls", "--system-certs"), "native-tls"),
    **dict.fromkeys(("-w", "--with"), "with="),
    **dict.fromkeys(("-p", "--python"), "python="),
    **dict.fromkeys(("-i", "--index-url", "--default-index"), "index-url="),
    **dict.fromkeys(("--index", "--extra-index-url"), "extra-index-url="),
    "--offline": "never-install",
    "--from": "package=",
    "--exclude-newer": "exclude-newer=",
    "--index-strategy": "index-strategy=",
    "--prerelease": "prerelease=",
}
_OPTIONS: dict[Manager, dict[str, str]] = {
    "npm": {
        **dict.fromkeys(("-y", "--yes", "-q", "--quiet", "-s", "--silent"), ""),
        **dict.fromkeys(("-p", "--package"), "package="),
        **dict.fromkeys(("--no", "--no-install", "--offline"), "never-install"),
        "--prefer-offline": "",
        "--prefer-online": "refresh",
        "--ignore-scripts": "ignore-scripts",
        **dict.fromkeys(("--loglevel", "--reporter"), "loglevel="),
        "--registry": "registry=",
    },
    "uv": UV_OPTIONS,
    "pip": {
        **dict.fromkeys(("-q", "--quiet"), ""),
        **dict.fromkeys(("-i", "--index-url"), "index-url="),
        "--no-cache": "refresh",
        "--python": "python=",
        "--spec": "package=",
    },
}

# What a registry can serve: a name and perhaps versions, but no URL, repository or folder.
_REQUIREMENT = {
    "npm": re.compile(r"(?P<name>(?:@\w[\w.-]*/)?\w[\w.-]*)(?:@[\w.^~<>=*|+ -]+)?"),
    "uv": re.compile(r"(?P<name>\w[\w.-]*)(?:\[[\w.,\s-]*\])?\s*(?:[<>=~!][\w.<>=~!*+,\s-]+)?"),
}
_EXACT = {"npm": re.compile(r".+@\d+\.\d+\.\d+(?:-[\w.-]+)?"), "uv": re.compile(r".+==[\w.!+]+")}
_REQUIREMENT["pip"], _EXACT["pip"] = _REQUIREMENT["uv"], _EXACT["uv"]


class Wanted(Struct, frozen=True):
    """The packages and the program that a launcher's command asks for."""

    manager: Manager
    requirements: tuple[str, ...]
    name: str
    """The first requirement's package."""
    program: str | None
    """The program to run, unless it is for the package to say."""
    arguments: tuple[str, ...]
    settings: dict[str, list[str]]
    launcher: str = ""

    @property
    def is_exact(self) -> bool:
        return all(map(_EXACT[self.manager].fullmatch, self.requirements))


def wanted_by(command: Sequence[str]) -> Wanted | None:
    """`None` if the command starts its server directly."""
    launcher = os.path.basename(command[0])
    for (name, *verbs), manager in _LAUNCHERS.items():
        # pnpm takes options before its verb too.
        at = command.index("dlx") if name == "pnpm" and "dlx" in command else 1
        is_verb = list(command[at : at + len(verbs)]) == verbs and (
            at == 1 or command[1][:1] == "-"
        )
        if name == launcher and is_verb:
            return _read(manager, launcher, [*command[1:at], *command[at + len(verbs) :]])
    if launcher in _UNSUPPORTED:
        raise CannotConfine(f"this use of {launcher} is not supported. {_UNSUPPORTED[launcher]}.")
    return None


def _read(manager: Manager, launcher: str, words: list[str]) -> Wanted:
    settings = take_options(_OPTIONS[manager], launcher, words)
    if not words:
        raise CannotConfine(f"{launcher} is given no package. Check its command.")
    target, *arguments = words
    if launcher == "npm" and arguments[:1] == ["--"]:
        del arguments[0]
    named = settings.pop("package", [])
    requirements = [*(named or [target]), *settings.pop("with", [])]
    if manager != "npm":
        requirements = [
            re.sub(r"@(?=\d)", "==", written.removesuffix("@latest")) for written in requirements
        ]
    names = [_name_in(manager, requirement) for requirement in requirements]
    if named and not re.fullmatch(r"\w[\w.+-]*", target):
        raise CannotConfine(f"{target} is not the name of a package's program. Check its command.")
    program = target if named else None if manager == "npm" else names[0]
    return Wanted(
        manager, tuple(requirements), names[0], program, tuple(arguments), settings, launcher
    )


def take_options(
    options: Mapping[str, str], launcher: str, words: list[str]
) -> dict[str, list[str]]:
    """Remove the leading options from `words`, and return the settings that they stand for."""
    settings: dict[str, list[str]] = {}
    while words and words[0].startswith("-") and (word := words.pop(0)) != "--":
        option, joined, value = word.partition("=")
        setting = options.get(option)
        if setting is None or (joined and not setting.endswith("=") and value != "true"):
            raise CannotConfine(
                f"{launcher}'s option {option} is not supported. Remove it, or install the server "
                "yourself and name its program."
            )
        if not setting.endswith("="):
            value = "true"
        elif not joined:
            value = words.pop(0) if words else ""
        if setting:
            settings.setdefault(setting.rstrip("="), []).append(value)
    return settings


def _name_in(manager: Manager, requirement: str) -> str:
    found = _REQUIREMENT[manager].fullmatch(requirement)
    if not found or requirement.endswith((".tgz", ".tar.gz", ".whl")):
        raise CannotConfine(
            "only a registry's packages are installed, and no URL, repository or file. "
            "Install the server yourself and name its program."
        )
    return found["name"]
