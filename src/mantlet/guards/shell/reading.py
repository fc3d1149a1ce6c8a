"""What the reader says about a command line: its commands, and what each one touches."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

# Stands for each part of a word that cannot be told. No real argument holds this character.
UNKNOWN = "\0"

Action = Literal["read", "list", "write", "delete", "connect"]


@dataclass(frozen=True, slots=True)
class Effect:
    """One thing that a command may do to a file, a folder or a host."""

    action: Action
    # An absolute path, or for "connect" a URL or a host. None if it cannot be told.
    # Links are not followed, and `..` is left in place: what it means depends on them.
    target: str | None
    recursive: bool = False  # It also reaches whatever is under the target.
    sends: bool = False  # For "connect": it is more than a plain GET.
    # The target is a pattern for `glob.glob`, which the shell fills in from the disk.
    is_glob: bool = False
    # If the target cannot be told: what is known of it, with UNKNOWN for the rest. For a git
    # remote that is given by its name, this is the name.
    partial: str = ""


@dataclass(frozen=True, slots=True)
class Command:
    """One simple command that may run."""

    program: str  # Its base name. Empty if that cannot be told, or if there are only redirections.
    words: tuple[str, ...]  # Its arguments, with UNKNOWN for each part that cannot be told.
    cwd: str | None  # None if it cannot be told.
    effects: tuple[Effect, ...] = ()
    is_opaque: bool = False  # It may do more than `effects` says, as `make` may.
    mentions: tuple[str, ...] = ()  # Absolute paths that an opaque command's words or code name.

    @property
    def line(self) -> str:
        """The program and its words, with a space between each two and no quotes."""
        return " ".join((self.program, *self.words))


@dataclass(frozen=True, slots=True)
class Reading:
    """Every simple command that a command line may run, and in words what cannot be told."""

    commands: tuple[Command, ...]
    unknown: tuple[str, ...] = ()
