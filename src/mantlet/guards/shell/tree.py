"""A command line as the parser gives it: nothing is expanded yet."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

HOLE = "\0"
"""In a word's shape, a pair of these surrounds the number of one of its parts."""


class Word(NamedTuple):
    """`a"b"$c` has the shape `a`, hole 0, hole 1. A part that is a string is quoted text."""

    shape: str
    parts: tuple[Part, ...] = ()


class Variable(NamedTuple):
    """`$name`, `${name}` or `${name:-default}`."""

    name: str
    is_quoted: bool
    has_braces: bool = False
    default: Word | None = None


class Substitution(NamedTuple):
    """`$(...)`, backticks, or with `is_pipe`, `<(...)` and `>(...)`."""

    script: Script
    is_quoted: bool
    is_pipe: bool = False


class Computed(NamedTuple):
    """Arithmetic, an array, a test in `[[ ]]` or a complex `${...}`. Its value is never told."""

    words: tuple[Word, ...]
    is_quoted: bool = False
    is_arithmetic: bool = False


Part = str | Variable | Substitution | Computed


@dataclass
class Redirection:
    """For a here-document, `target` becomes its text once the parser has reached that."""

    descriptor: str
    operator: str
    target: Word


class Simple(NamedTuple):
    """Assignments, then a program with its arguments. Each may be absent."""

    assignments: list[Word]
    words: list[Word]
    redirections: list[Redirection]


class Pipeline(NamedTuple):
    """Commands joined by `|`."""

    commands: list[Node]
    is_negated: bool = False


class Chain(NamedTuple):
    """Pipelines, each with the `&&` or `||` before it. The first has `&&`."""

    links: list[tuple[str, Pipeline]]


class Script(NamedTuple):
    """Commands that run one after the other."""

    commands: list[Node]


class Subshell(NamedTuple):
    """`( ... )`, or a background job."""

    body: Node


class If(NamedTuple):
    """Each condition with its branch, and the branch after `else`."""

    branches: list[tuple[Script, Script]]
    otherwise: Script


class For(NamedTuple):
    """A loop over words."""

    name: str
    words: list[Word]
    body: Script


class Repeat(NamedTuple):
    """`while`, `until` and the like: the steps run in turn, and any of them may be the last."""

    steps: list[Node]


class Case(NamedTuple):
    """Any of the branches may run, and one may fall through to the next."""

    subject: Computed
    branches: list[Script]


class Function(NamedTuple):
    """The definition of a function."""

    name: str
    body: Node


class Redirected(NamedTuple):
    """A compound command with its redirections."""

    body: Node
    redirections: list[Redirection]


Node = (
    Simple | Pipeline | Chain | Script | Subshell | If | For | Repeat | Case | Function
    | Redirected | Computed
)  # fmt: skip
