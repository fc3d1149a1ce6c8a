"""The package that a launcher such as `npx` fetches, and the version that its command asks for."""

import operator
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Literal

from msgspec import Struct

from mantlet.config.profiles.launch import launchers_in

Ecosystem = Literal["npm", "python"]

_FETCHERS: dict[str, Ecosystem] = {
    **dict.fromkeys(("npx", "npm exec", "npm x", "pnpm dlx", "pnpx", "yarn dlx"), "npm"),
    **dict.fromkeys(("bunx", "bun x"), "npm"),
    **dict.fromkeys(("uvx", "uv tool run", "pipx run"), "python"),
}
ECOSYSTEMS: dict[str, Ecosystem] = {**_FETCHERS, "uv run": "python"}
"""The launchers that may reach a registry."""
_REGISTRY_OPTIONS = (
    *("--registry", "-i", "--index", "--index-url", "--default-index", "--extra-index-url"),
    *("--index-strategy", "--exclude-newer", "--prerelease"),
)
_NAMING_OPTIONS = {"npm": ("-p", "--package"), "python": ("--from", "--spec")}
# What a registry can serve: a name and perhaps versions, but no URL, repository or folder.
_REQUIREMENT = {
    "npm": re.compile(r"(?P<name>(?:@\w[\w.-]*/)?\w[\w.-]*)(?:@(?P<wanted>[\w.^~<>=*|+ -]+))?"),
    "python": re.compile(
        r"(?P<name>\w[\w.-]*)(?P<extras>\[[\w.,\s-]*\])?\s*"
        r"(?:(?:@|(?=[<>=~!]))(?P<wanted>[\w.<>=~!*+,\s-]+))?"
    ),
}
_FILE_ENDINGS = (".tgz", ".tar.gz", ".whl", ".py")
_EXACT = {
    "npm": re.compile(r"=?v?(\d+\.\d+\.\d+(?:[-+][\w.+-]+)?)"),
    "python": re.compile(r"(?:===?\s*)?v?(\d[\w.!+-]*)"),
}
_CLAUSE = re.compile(r"(\^|~=?|[<>!]=|[<>]|={0,2})v?(\d{1,9}(?:\.\d{1,9})*)((?:\.[x*])*)")
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


class Package(Struct, frozen=True):
    """A registry's package, as a command names it."""

    launcher: str
    """Its words, as in "pnpm dlx"."""
    name: str
    extras: str
    wanted: str
    """A version, a range or a tag as it is written, or nothing."""
    position: int
    """Which word of the command names it."""
    option: str
    """What stands before it in that word, such as `--from=`."""

    @property
    def ecosystem(self) -> Ecosystem:
        return _FETCHERS[self.launcher]

    @property
    def version(self) -> str | None:
        """`None` unless the command asks for exactly one."""
        exact = _EXACT[self.ecosystem].fullmatch(self.wanted)
        return exact[1] if exact else None

    def requirement(self, version: str = "") -> str:
        joint = "@" if self.ecosystem == "npm" else "=="
        return f"{self.name}{self.extras}{joint if version else ''}{version}"

    def command_with(self, command: Sequence[str], version: str = "") -> tuple[str, ...]:
        """`command`, asking for that version or for none."""
        word = self.option + self.requirement(version)
        return (*command[: self.position], word, *command[self.position + 1 :])

    def allows(self, version: str) -> bool | None:
        """`None` if only the registry can tell, as for a tag such as `next`."""
        if self.wanted in ("", "latest", "*"):
            return True
        if self.version:
            return self.version == version
        ranges = re.sub(r"(?<=[<>=~^])\s+", "", self.wanted).split("||")
        choices = [[_CLAUSE.fullmatch(word) for word in re.findall(r"[^\s,]+", r)] for r in ranges]
        if not all(map(all, choices)) or not re.fullmatch(r"\d{1,9}(?:\.\d{1,9})*", version):
            return None
        return any(
            all(self._meets(numbers_of(version), clause) for clause in clauses if clause)
            for clauses in choices
        )

    def _meets(self, version: tuple[int, ...], clause: re.Match[str]) -> bool:
        sign, bound = clause[1], numbers_of(clause[2])
        # To npm, `1.2` is all of 1.2.x. To Python it is 1.2.0, unless it ends in `.*`.
        if self.ecosystem == "python" and sign != "~=" and not clause[3]:
            bound += (0,) * (len(version) - len(bound))
        version = (*version, *(0,) * len(bound))[: len(bound)]
        if sign in _ORDERS:
            return bool(_ORDERS[sign](version, bound))
        if sign == "!=":
            return version != bound
        first_used = next((n for n, number in enumerate(bound, 1) if number), len(bound))
        fixed = {"^": first_used, "~": 2, "~=": len(bound) - 1}.get(sign, len(bound))
        return version >= bound and version[:fixed] == bound[:fixed]


def numbers_of(version: str) -> tuple[int, ...]:
    """A key by which 1.10 sorts after 1.9."""
    return tuple(map(int, re.findall(r"\d{1,18}", version)))


def fetches(command: Sequence[str]) -> bool:
    """Whether its launcher fetches the server, from a registry or from anywhere else."""
    return any(launcher in _FETCHERS for launcher, _, _ in launchers_in(command))


def registry_options(words: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Those of a launcher's options that say where packages come from, with their values."""
    for word, following in pairwise((*words, "")):
        option, joined, value = word.partition("=")
        if option in _REGISTRY_OPTIONS:
            yield "--index-url" if option == "-i" else option, value if joined else following


def package_in(command: Sequence[str]) -> Package | None:
    """`None` if it fetches nothing, or a URL, a repository or a file."""
    for launcher, start, target in launchers_in(command):
        if ecosystem := _FETCHERS.get(launcher):
            position, option = _naming_word(command, start, target, _NAMING_OPTIONS[ecosystem])
            written = command[position].removeprefix(option)
            found = _REQUIREMENT[ecosystem].fullmatch(written)
            if not found or written.endswith(_FILE_ENDINGS):
                return None
            extras, wanted = (found.groupdict().get(part) or "" for part in ("extras", "wanted"))
            return Package(launcher, found["name"], extras, wanted.strip(), position, option)
    return None


def _naming_word(
    command: Sequence[str], start: int, target: int, options: Sequence[str]
) -> tuple[int, str]:
    for position in range(start, target):
        option, joined, _ = command[position].partition("=")
        if option in options:
            return (position, f"{option}=") if joined else (position + 1, "")
    return target, ""
