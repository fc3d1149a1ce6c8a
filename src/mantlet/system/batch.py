"""Command lines for Windows batch files, such as `npx.cmd`.

Windows hands a batch file's command line to cmd.exe, which has rules of its own: quoted as for any
other program, an argument is cut at `&`, and the rest is run as a command.
"""

import errno
import ntpath
import re
from collections.abc import Iterable, Sequence

VARIABLES = {"MANTLET_PERCENT": "%"}
"""For cmd.exe's environment. No quoting stops it from expanding `%NAME%`, but it does not expand
what a variable has given it."""

_MAX_CHARACTERS = 8191
_PLAIN = re.compile(r"[A-Za-z0-9_@+./:\\-]*[A-Za-z0-9_@+./:-]")
_UNPASSABLE = re.compile(r"[\0\n\r\x1a]")
_VARIABLE = re.compile(r"%([^%:]+)(?=(?::[^%]*)?%)")
_REMEDY = "Pass it in a variable, or name the program that the batch file starts"


def is_batch_file(program: str) -> bool:
    """Windows drops the dots and spaces at the end of a file's name."""
    return program.rstrip(". ").lower().endswith((".bat", ".cmd"))


def command_line(
    command: Sequence[str], system_root: str, variables: Iterable[str], *, is_wine: bool = False
) -> str:
    """The line that gives a batch file its arguments whole. Raises `OSError` if there is none.

    `variables` are the names in its environment. A batch file that uses `call` expands its
    arguments once more, and Wine's cmd.exe does so for as long as a `%` is left.
    """
    names = {name.upper() for name in variables}
    for number, word in enumerate(command):
        if _UNPASSABLE.search(word):
            problem = "a line break, NUL or Ctrl-Z, where cmd.exe would cut it"
        elif named := names.intersection(_VARIABLE.findall(word.upper())):
            problem = f"%{min(named)}%, which cmd.exe may replace. Write the value if you mean it"
        elif is_wine and "%" in word:
            problem = "a %, which Wine's cmd.exe does not pass on"
        else:
            continue
        # The word itself may be a secret.
        raise OSError(errno.EINVAL, f"argument {number} has {problem}. {_REMEDY}")
    words = [_quoted(ntpath.normpath(command[0]))]
    words += (word if _PLAIN.fullmatch(word) else _quoted(word) for word in command[1:])
    # No AutoRun commands, no expansion of `!NAME!`, and only the outermost quotes are taken off.
    shell = ntpath.join(system_root, "System32", "cmd.exe")
    line = f'"{shell}" /d /e:on /v:off /s /c "{" ".join(words)}"'
    if len(line.encode("utf-16-le", "surrogatepass")) > 2 * _MAX_CHARACTERS:
        problem = f"an argument is too long for cmd.exe's {_MAX_CHARACTERS:,} characters a line"
        raise OSError(errno.E2BIG, f"{problem}. {_REMEDY}")
    return line


def _quoted(word: str) -> str:
    """A quote is doubled, since cmd.exe would take `\\"` for the end of the quoted text."""
    word = re.sub(r'(\\+)(?="|\Z)', r"\1\1", word)
    return '"' + word.replace('"', '""').replace("%", "%MANTLET_PERCENT%") + '"'
