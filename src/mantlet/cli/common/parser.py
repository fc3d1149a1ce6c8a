"""The parser of every command."""

import argparse
from typing import Any, NoReturn


class Parser(argparse.ArgumentParser):
    """Keeps the layout of examples, and suggests the word that was meant."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(formatter_class=argparse.RawDescriptionHelpFormatter, **settings)
        self.words: list[str] = []

    @property
    def arguments(self) -> list[argparse.Action]:
        return self._actions

    @property
    def commands(self) -> dict[str, "Parser"]:
        choices = (action.choices for action in self._actions if isinstance(action.choices, dict))
        return next(choices, {})

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        # argparse leaves unknown words to the outermost parser, which does not know these flags.
        self.words = list(args)
        parsed, unknown = super().parse_known_args(args, namespace)
        if unknown:
            self.error(f"unrecognized arguments: {' '.join(unknown)}")
        return parsed, unknown

    def error(self, message: str) -> NoReturn:
        from mantlet.cli.common.misspelling import explained

        super().error(explained(self, message))
