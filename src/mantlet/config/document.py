"""A TOML file, kept with its text so that a mistake can be given its line."""

import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mantlet.config.errors import ConfigError, dotted
from mantlet.config.text import exists, read_text
from mantlet.model import SetupError
from mantlet.system.text import printable

# (pattern in the offending line, remedy). The line is never shown: it may hold a secret.
_SYNTAX_REMEDIES = (
    ("[\u2018\u2019\u201c\u201d]", "Replace the curly quotes with straight ones."),
    ("[\u00a0\u200b\u202f\u3000\ufeff]", "Retype the line: it holds an unusual space."),
    (r'"[^"]*\\', "Put a Windows path in single quotes, or double its backslashes."),
    (r"^\s*```", "Remove the Markdown fence."),
    (r"^\s*(//|;)", "Start a comment with #."),
    (r"""^\s*(\{|["']?[\w-]+["']?\s*:)""", "This file is TOML: write key = value."),
    (r"=\s*(True|False|TRUE|FALSE)\b", "Write true and false in lower case."),
    (r"=\s*(?!true|false)[A-Za-z/~$.]", "Put text in quotes."),
    (r"=\s*\{[^{}]*$", "Keep a { table } on one line."),
    ("", "Mend the TOML there."),
)


@contextmanager
def document(file: str, *, may_be_missing: bool = False) -> Iterator[dict[str, Any]]:
    """The file's tables. A `ConfigError` in the block leaves it as a located `SetupError`."""
    text = "" if may_be_missing and not exists(file) else read_text(file)
    tables = _parse(file, text)
    try:
        yield tables
    except ConfigError as error:
        from mantlet.config.spans import line_of

        place = f"{file}:{line_of(text, error.key)}: {dotted(error.key)}"
        raise SetupError(printable(f"{place}: {error.problem}")) from None


def _parse(file: str, text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise SetupError(printable(f"{file}:1: nested too deeply. Flatten it.")) from None
    except ValueError as error:
        cause, _, place = str(error).partition(" (at ")
    lines = text.split("\n")
    at = re.match(r"line (\d+)", place)
    number = int(at[1]) if at else text.rstrip().count("\n") + 1
    if re.search("twice|overwrite|Duplicate|redefine|immutable", cause):
        remedy = "Give each key and table once."
    else:
        remedy = next(r for pattern, r in _SYNTAX_REMEDIES if re.search(pattern, lines[number - 1]))
    raise SetupError(printable(f"{file}:{number}: not valid TOML: {cause}. {remedy}"))
