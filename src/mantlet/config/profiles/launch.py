"""Sees through launchers such as `npx` to the server that a command starts."""

import re
from collections.abc import Iterator, Sequence

from msgspec import Struct


class LaunchedServer(Struct, frozen=True):
    """The server that a command starts."""

    package: str
    """The package or module, without its version; empty if the command names none."""
    label: str
    """The bare name of the program or script."""
    arguments: tuple[str, ...]
    """What the server itself is given."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_NPM = _words(
    "-p --package --registry --cache --prefix --userconfig --loglevel -w --workspace -C --dir"
    " --node-options --reporter --allow-build"
)
_UV = _words(
    "--from -w --with --with-editable --with-requirements -p --python --index -i --index-url"
    " --default-index --extra-index-url --directory --project --env-file --cache-dir"
    " -c --constraints --exclude-newer --spec --pip-args --index-strategy --prerelease"
    " -f --find-links --config-file --extra --group --package --resolution --keyring-provider"
)
_NODE = _words("-e --eval -r --require --import --loader --env-file -C --conditions")

# A launcher's words -> its options that take the next word as their value.
_LAUNCHERS: dict[tuple[str, ...], frozenset[str]] = {
    ("npx",): _NPM,
    ("npm", "exec"): _NPM,
    ("npm", "x"): _NPM,
    ("pnpm", "dlx"): _NPM,
    ("pnpm", "exec"): _NPM,
    ("pnpx",): _NPM,
    ("yarn", "dlx"): _NPM,
    ("bunx",): _NPM,
    ("bun", "x"): _NPM,
    ("bun", "run"): _NODE,
    ("bun",): _NODE,
    ("node",): _NODE,
    ("uvx",): _UV,
    ("uv", "tool", "run"): _UV,
    ("uv", "run"): _UV,
    ("pipx", "run"): _UV,
    ("python",): _words("-W -X -c"),
}


def launch_of(command: Sequence[str]) -> LaunchedServer:
    launched = max((target for _, _, target in launchers_in(command)), default=0)
    words = list(command[launched:])
    if launched and words[1:2] == ["--"]:
        del words[1]
    target = words[0].replace("\\", "/") if words else ""
    if installed := re.match(r"(?:.*/)?node_modules/((?:@[^/]+/)?[^/.][^/]*)/", target):
        package = installed[1]
    elif launched and (named := re.match(r"((?:@[\w.-]+/)?\w[\w.-]*)(?:$|[@=<>~!\[])", target)):
        package = named[1]
    else:
        return LaunchedServer("", _bare(target), tuple(words[1:]))
    return LaunchedServer(package, _bare(package), tuple(words[1:]))


def launchers_in(command: Sequence[str]) -> Iterator[tuple[str, int, int]]:
    """Each launcher, the outermost first: its words, its position, and that of what it starts."""
    start = 0
    while start < len(command):
        launcher, rest = _unwrap(list(command[start:]))
        if not rest:
            return
        yield launcher, start, (start := len(command) - len(rest))


def _unwrap(words: list[str]) -> tuple[str, list[str]]:
    """The launcher and the command that it hands on to, or nothing if it is no launcher."""
    program = re.sub(r"^python[\d.]*$", "python", _bare(words[0]).lower())
    if program == "cmd":
        switches = [word.lower() for word in words]
        return program, words[switches.index("/c") + 1 :] if "/c" in switches else []
    for (name, *verbs), valued in _LAUNCHERS.items():
        if name != program:
            continue
        rest = _after_options(words[1:], valued)
        if rest[: len(verbs)] == verbs:
            return " ".join((name, *verbs)), _after_options(rest[len(verbs) :], valued)
    return "", []


def _after_options(words: list[str], valued: frozenset[str]) -> list[str]:
    while words and words[0].startswith("-"):
        is_for_registry = words[0].startswith("--//") and "=" not in words[0]  # --//HOST/:_auth
        words = words[2 if words[0] in valued or is_for_registry else 1 :]
    return words


def _bare(path: str) -> str:
    name = re.split(r"[/\\]", path)[-1]
    return re.sub(r"(?i)\.(exe|cmd|bat|ps1|sh|py|[cm]?[jt]s)$", "", name)
