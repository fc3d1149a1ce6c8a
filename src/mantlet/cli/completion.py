"""Print the script that makes your shell complete commands, flags, choices and files.

examples:
  mantlet completion bash         in ~/.bashrc: eval "$(mantlet completion bash)"
  mantlet completion zsh          in ~/.zshrc, after compinit: eval "$(mantlet completion zsh)"
  mantlet completion fish         in config.fish: mantlet completion fish | source
  mantlet completion powershell   in $PROFILE: mantlet completion powershell | Out-String | iex
"""

import argparse
import os
from collections.abc import Iterable
from typing import Any

from mantlet.cli import parser_for

_NAMES_A_FILE = ("FILE", "POLICY", "PUBLIC")


def configure(parser: argparse.ArgumentParser) -> None:
    shells = ("bash", "zsh", "fish", "powershell")
    parser.add_argument("shell", metavar="SHELL", choices=shells, help="one of: %(choices)s")


def run(args: argparse.Namespace) -> int:
    from argcomplete.shell_integration import shellcode

    print(shellcode(["mantlet"], shell=args.shell))
    return 0


def complete() -> None:
    """Answers the shell's script, and exits."""
    from argcomplete.completers import DirectoriesCompleter, FilesCompleter
    from argcomplete.finders import CompletionFinder

    def paths(action: argparse.Action, **about: Any) -> Iterable[str]:
        if action.metavar == "DIR":
            return DirectoriesCompleter()(action=action, **about)
        if action.metavar in _NAMES_A_FILE or action.nargs == argparse.REMAINDER:
            return FilesCompleter()(action=action, **about)
        return ()

    parser = parser_for(os.environ.get("COMP_LINE", "").split())
    completer: Any = paths  # argcomplete takes any callable, whatever its annotation says
    CompletionFinder()(parser, always_complete_options="long", default_completer=completer)
