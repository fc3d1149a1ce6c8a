"""The per-program rules. `data/tools.toml` describes the format."""

import tomllib
from functools import cache
from importlib.resources import files
from typing import Any, Literal

import msgspec

Kind = Literal[
    "text", "read", "contents", "folder", "revision", "sed", "jq", "printf", "pretty", "date"
]
"""What an argument means. `arguments` has the check for each."""


class Program(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The rules for one program or subcommand."""

    name: str
    style: Literal["getopt", "separate", "git", "find", "builtin", "text"] = "getopt"
    flags: frozenset[str] = frozenset()
    attached: frozenset[str] = frozenset()
    values: dict[str, tuple[Kind, ...]] = {}
    counts: bool = False
    first: Kind | None = None
    first_unless: frozenset[str] = frozenset()
    operands: Kind | None = None
    most: int | None = None
    operands_need: frozenset[str] = frozenset()
    reads_cwd: bool = False
    prefers_pipe: bool = False
    recursive: bool | frozenset[str] = False
    subcommands: Literal["required", "optional"] | None = None
    ignores_dashes: bool = False

    @property
    def options(self) -> str:
        return " ".join(sorted({*self.flags, *self.attached, *self.values})) or "none"


_LISTS = ("flags", "attached", "first_unless", "operands_need", "recursive")


def rules_for(name: str) -> Program | None:
    return all_rules().get(name)


def subcommands_of(program: Program) -> str:
    prefix = program.name + " "
    return ", ".join(name.removeprefix(prefix) for name in all_rules() if name.startswith(prefix))


def known_as(listed: str) -> str:
    """The name under which to look for rules: `/usr/bin/Find.exe` is `find`."""
    return listed.rpartition("/")[2].lower().removesuffix(".exe")


def is_launcher(name: str) -> bool:
    return name in _launchers() or without_version(name) in _launchers()


def changes_its_shell(name: str) -> bool:
    return name in _launching_builtins()


@cache
def _launching_builtins() -> list[str]:
    return [*read_data("launchers.toml")["builtins"].split()]


def without_version(name: str) -> str:
    return name.rstrip("-.0123456789")


@cache
def _launchers() -> frozenset[str]:
    return frozenset(" ".join(read_data("launchers.toml").values()).split())


@cache
def all_rules() -> dict[str, Program]:
    tables = read_data("tools.toml") | read_data("git.toml")
    programs = {}
    for name, own in tables.items():
        if name.startswith("_"):
            continue
        fields: dict[str, Any] = {"values": {}}
        for table in [*(tables[base] for base in own.get("like", ())), own]:
            _merge(table, fields)
        for alias in [name, *own.get("aliases", ())]:
            programs[alias] = msgspec.convert(fields | {"name": alias}, Program)
    return programs


def _merge(table: dict[str, Any], fields: dict[str, Any]) -> None:
    for key, value in table.items():
        if key == "values":
            for kinds, options in value.items():
                fields[key] |= dict.fromkeys(options.split(), kinds.split())
        elif key in _LISTS and isinstance(value, str):
            fields[key] = [*fields.get(key, ()), *value.split()]
        elif key not in ("like", "aliases"):
            fields[key] = value


def read_data(name: str) -> dict[str, Any]:
    return tomllib.loads((files(__package__) / "data" / name).read_text("utf-8"))
