"""Says what a mistyped command line probably meant."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from itertools import takewhile

from mantlet.cli.common.parser import Parser
from mantlet.system.text import printable

_CHOICE = re.compile(r"argument (\S+): invalid choice: '(.*)' \(choose from")


def explained(parser: Parser, message: str) -> str:
    """argparse's `message`, or a better one."""
    better = _about_flag(parser) or _about_choice(parser, message) or message
    return f"{printable(better)}\nFor examples, see `{parser.prog} --help`."


def _about_flag(parser: Parser) -> str | None:
    flags = _flags(parser)
    own = takewhile(lambda word: word != "--" and word not in parser.commands, parser.words)
    for word in own:
        flag = word.partition("=")[0]  # its value may be a secret
        is_known = any(known.startswith(flag) for known in flags)
        if is_known or not re.fullmatch(r"--?[A-Za-z][\w-]*", flag):
            continue
        if any(flag in _flags(command) for command in parser.commands.values()):
            return f"{flag} goes after the action: {parser.prog} ACTION {flag}"
        meant = _meant(flag, flags)
        if meant or flag[:2] not in flags:  # -n5 is a flag and its value
            return f"unrecognized flag {flag}.{meant}"
    return None


def _about_choice(parser: Parser, message: str) -> str | None:
    if not (found := _CHOICE.match(message)):
        return f"{message}. Use one of: {', '.join(parser.commands)}." if parser.commands else None
    name, word = found.groups()
    choices = [
        choice
        for argument in parser.arguments
        if name in (argument.metavar, "/".join(argument.option_strings))
        for choice in argument.choices or ()
    ]
    # `mantlet version` is `mantlet --version`.
    remedy = _meant(word, [*choices, *(_flags(parser) if parser.commands else ())])
    remedy = remedy or f" Use one of: {', '.join(choices)}."
    return f"{name}: invalid choice: '{word}'.{remedy}"


def _flags(parser: Parser) -> list[str]:
    return [flag for argument in parser.arguments for flag in argument.option_strings]


def _meant(word: str, known: Iterable[str]) -> str:
    by_name = {name.lstrip("-"): name for name in known}
    close = get_close_matches(word.lstrip("-").lower(), by_name, n=1, cutoff=0.7)
    return f" Did you mean {by_name[close[0]]}?" if close else ""
