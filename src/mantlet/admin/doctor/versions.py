"""Finds the packages and images that a command fetches without an exact version."""

import contextlib
import re
import shlex
from collections.abc import Iterator, Sequence
from itertools import pairwise

from mantlet.admin.doctor.findings import Diagnosis
from mantlet.config.profiles import data_variable, launch_of

ENGINES = ("docker", "podman", "nerdctl")
_NPM = r"npx|pnpx|bunx|npm(?=.* (?:exec|x) )|(?:pnpm|yarn)(?=.* dlx )|bun(?=.* x )"
_PYTHON = r"uvx|uv(?=.* tool run )|pipx(?=.* run )"
_PROGRAMS = re.compile("|".join(("p?npx|bunx?|p?npm|yarn|uvx?|pipx|deno|go", *ENGINES)))
_WRAPPERS = re.compile(r"cmd|env|wsl|sudo|exec|(?:ba|z|da)?sh|pwsh|powershell")
_NEVER_FETCHES = frozenset({"--no", "--no-install", "--offline", "--pull=never"})

_NAME = re.compile(r"(?:@[\w.-]+/)?\w[\w.-]*(?:\[[\w.,-]*\])?(?=$|\s*[@=<>~!])")
_RELEASE = r"v?\d+\.\d+\.\d+(?:[-+][\w.+-]+)?"
_EXACT_NPM = re.compile(rf".+@=?{_RELEASE}")
_EXACT_PYTHON = re.compile(r"[^<>~,]+(?:===?\s*|@)v?\d[\w.!+-]*")
_EXACT_IMAGE = re.compile(rf".+(?:@sha256:[0-9a-f]{{64}}|:(?:[\w.-]*-)?{_RELEASE})|localhost/.+")
_REPOSITORY = re.compile(r"git\+|git://|git@|github:|gitlab:")
_COMMIT = re.compile(r"[@#][0-9a-f]{40}\b")
_SWITCHES = re.compile(
    r"-[ditPq]+|-[^\WditPq].+|--[\w-]+=.*|--(?:detach|init|interactive|no-healthcheck|oom-kill-disable"
    r"|privileged|publish-all|quiet|read-only|replace|rm|sig-proxy|tty)"
)
"""The options of `docker run` that do not take the next word."""


def check_versions(command: Sequence[str]) -> Iterator[Diagnosis]:
    """Only a package's or an image's name is shown, since a URL may hold a password."""
    for name, exact in _unpinned(_from_launcher(list(command))):
        fix = "In its command, name the one that you have reviewed:"
        if variable := data_variable(command):
            fix = (
                f"Unless {variable} is set, first move the data out of its package's folder and "
                f"set that to the file's path, or it will start empty. {fix}"
            )
        yield Diagnosis(
            "fix",
            "package.unpinned",
            f"{name} has no exact version, so a new release would run without review.",
            fix,
            (exact,),
        )


def _from_launcher(words: list[str]) -> list[str]:
    """The command from its launcher on, also behind `env`, `cmd /c` or `sh -c`."""
    if words and _WRAPPERS.fullmatch(_program(words[0])):
        with contextlib.suppress(ValueError):
            words = [
                part for word in words for part in (shlex.split(word) if " " in word else [word])
            ]
        while words and not _PROGRAMS.fullmatch(_program(words[0])):
            words = words[1:]
    return [_program(words[0]), *words[1:]] if words else []


def _program(word: str) -> str:
    return launch_of([word]).label.lower()


def _unpinned(words: list[str]) -> Iterator[tuple[str, str]]:
    """Each one's name, and how to write it."""
    if "run" in words and words[0] in ENGINES:
        yield from _image(words[words.index("run") + 1 :])
    elif words[:2] in (["deno", "run"], ["go", "run"]):
        target = next((word for word in words[2:] if not word.startswith("-")), "")
        remote = re.match(r"(?:npm|jsr):@?[\w./-]+|[\w./-]+(?=@)", target)
        if remote and not re.search(rf"@(?:{_RELEASE}|[0-9a-f]{{12,40}})(?:/|$)", target):
            yield remote[0], f"{remote[0]}@VERSION"
    else:
        yield from _packages(words)


def _image(words: list[str]) -> Iterator[tuple[str, str]]:
    while words and words[0].startswith("-"):
        if words[0] in _NEVER_FETCHES or words[:2] == ["--pull", "never"]:
            return
        words = words[1 if _SWITCHES.fullmatch(words[0]) else 2 :]
    if words and re.fullmatch(r"[\w./:-]+", words[0]) and not _EXACT_IMAGE.fullmatch(words[0]):
        name = re.sub(r":[\w.-]+$", "", words[0])
        yield f"The image {name}", f"{name}@sha256:DIGEST"


def _packages(words: list[str]) -> Iterator[tuple[str, str]]:
    own = [word for word in words[: len(words) - len(launch_of(words).arguments)] if word != "--"]
    line = " ".join(own)
    is_npm = bool(re.match(rf"(?:{_NPM}) ", line))
    runs_a_package = is_npm or bool(re.match(rf"(?:{_PYTHON}) ", line))
    if _NEVER_FETCHES.intersection(own) or not (runs_a_package or own[:1] == ["uv"]):
        return
    named = _values(own, ("-p", "--package") if is_npm else ("--from", "--spec"))
    extra = [] if is_npm else _values(own, ("-w", "--with"))
    exact, joint = (_EXACT_NPM, "@") if is_npm else (_EXACT_PYTHON, "==")
    for wanted in (*(named or own[-1:] if runs_a_package else ()), *extra):
        if _REPOSITORY.search(wanted):
            if not _COMMIT.search(wanted):
                yield "A git repository", f"REPOSITORY{'#' if is_npm else '@'}COMMIT"
        elif (name := _NAME.match(wanted)) and not exact.fullmatch(wanted) and "$" not in wanted:
            yield name[0], f"{name[0]}{joint}VERSION"


def _values(words: list[str], options: tuple[str, ...]) -> list[str]:
    parts = [part for word in words for part in (word.split("=", 1) if word[:1] == "-" else [word])]
    return [value for option, value in pairwise(parts) if option in options]
