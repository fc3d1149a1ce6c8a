"""Reads `uv run` and `pnpm exec` as the plain command that they would start in a project.

A sandbox runs the project's environment as it is. To sync it would run the project's code outside.
"""

import os
import re
import tomllib
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from mantlet.config.settings import ServerSettings
from mantlet.sandbox.servers.grants import text_of
from mantlet.sandbox.servers.launchers import UV_OPTIONS, take_options
from mantlet.sandbox.servers.program import CannotConfine

_UV_RUN = {
    **UV_OPTIONS,
    **dict.fromkeys(("--frozen", "--locked", "--no-sync", "--no-dev", "-s", "--script"), ""),
    **dict.fromkeys(("--no-project", "--isolated"), "no-project"),
    **dict.fromkeys(("-m", "--module"), "module"),
    "--directory": "directory=",
    "--project": "project=",
}
_PNPM_EXEC = {**dict.fromkeys(("-C", "--dir"), "directory="), "-s": "", "--silent": ""}
_INLINE = re.compile(r"(?m)^# /// script\n((?:#(?: .*)?\n){0,200}?)# ///$")
_PNPM_SHIM = re.compile(r'exec node +"\$basedir/([^"]+)" "\$@"')


def plain(settings: ServerSettings) -> ServerSettings:
    """With a command that needs no project tool, and the folder that it starts in."""
    launcher, *words = settings.command
    match os.path.basename(launcher):
        case "uv" if "run" in words and "tool" not in words[: words.index("run")]:
            verb, options = "run", _UV_RUN
        case "pnpm" if "exec" in words and "dlx" not in words[: words.index("exec")]:
            verb, options = "exec", _PNPM_EXEC
        case _:
            return settings
    name = os.path.basename(launcher)
    given = take_options(options, name, words)
    if words[:1] != [verb]:
        return settings
    del words[0]
    given |= take_options(options, name, words)
    if not words:
        raise CannotConfine(f"{name} {verb} is given no program. Check its command.")
    folder = os.path.expanduser(given.pop("directory", ["."])[-1])
    cwd = Path(os.path.abspath(os.path.join(settings.cwd or ".", folder)))
    command = _uv_run(launcher, given, words, cwd) if name == "uv" else _pnpm_exec(words, cwd)
    return replace(settings, command=tuple(command), cwd=str(cwd))


def _uv_run(uv: str, given: dict[str, list[str]], words: list[str], cwd: Path) -> list[str]:
    inline = _dependencies(cwd / words[0]) if words[0].endswith(".py") else None
    if given.pop("module", None):
        words = ["python", "-m", *words]
    elif words[0].endswith(".py"):
        words = ["python", *words]
    start = cwd / os.path.expanduser(given.pop("project", ["."])[-1])
    is_alone = given.pop("no-project", None) or inline is not None
    project = None if is_alone else _nearest(start, (".venv", "pyproject.toml"))
    wanted = [*given.pop("with", ()), *(inline or ())]
    if project is None and wanted:
        spelt = {setting: option for option, setting in UV_OPTIONS.items()}
        options = [
            spelt.get(setting) or f"{spelt[f'{setting}=']}={value}"
            for setting, values in given.items()
            for value in values
        ]
        extra = (f"--with={requirement}" for requirement in wanted[1:])
        return [uv, "tool", "run", *options, f"--from={wanted[0]}", *extra, *words]
    if project is None:
        raise CannotConfine(
            "uv run finds no project. Name its --directory, and run `uv sync` there."
        )
    if wanted:
        raise CannotConfine("uv run --with is not supported in a project. Use `uv add` there.")
    program = (_nearest(project, (".venv", "uv.lock")) or project) / ".venv/bin" / words[0]
    if not program.is_file():
        raise CannotConfine(f"the project's .venv has no {words[0]}. Run `uv sync` there first.")
    return [str(program), *words[1:]]


def _dependencies(script: Path) -> list[str] | None:
    """Those that a script declares in a comment, if it has one for that."""
    if (block := _INLINE.search(text_of(script))) is None:
        return None
    try:
        return list(map(str, tomllib.loads(re.sub("(?m)^# ?", "", block[1]))["dependencies"]))
    except (ValueError, KeyError, TypeError):
        raise CannotConfine(f"{script.name} lists no dependencies in its script block.") from None


def _pnpm_exec(words: list[str], cwd: Path) -> list[str]:
    place = f"node_modules/.bin/{words[0]}"
    if (project := _nearest(cwd, (place,))) is None:
        raise CannotConfine(f"the project has no {words[0]}. Run `pnpm install` there first.")
    program = project / place
    if shim := _PNPM_SHIM.search(text_of(program)):
        return ["node", os.path.normpath(program.parent / shim[1]), *words[1:]]
    return [str(program), *words[1:]]


def _nearest(start: Path, marks: Sequence[str]) -> Path | None:
    folders = (start, *start.parents)
    return next((f for f in folders if any(os.path.exists(f / mark) for mark in marks)), None)
