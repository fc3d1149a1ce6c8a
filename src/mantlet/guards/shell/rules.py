"""The shell guard's limits and refusals. The rules for each program are in `data`."""

import re

from mantlet.model import Refused

MAX_BYTES = 16 * 1024
MAX_COMMANDS = 64
MAX_WORDS = 1000
MAX_FOLDERS = 16
MAX_PATHS = 2000
MAX_PATH_STEPS = 50_000
MAX_SCANNED = 50_000
MAX_DEPTH = 32
MAX_WORK = 4_000_000  # Characters that following a command may handle, with a charge for each step.
# The reader takes longer commands than the guard, since an agent writes whole files with them.
MAX_TEXT = 256 * 1024
MAX_TOKENS = 20_000

MESSAGES = {
    "shell.invalid": (
        "a command must be non-empty text, or a list of arguments, without {what}. Send one."
    ),
    "shell.too_large": "the command has more than {what}. Send it in smaller parts.",
    "shell.syntax": "the command has {what}. Send a whole command, as bash would accept it.",
    "shell.ambiguous": (
        "shells could read the command in different ways: it has {what}. Put each unusual "
        "argument in single quotes, with plain spaces between arguments."
    ),
    "shell.substitution": (
        "{what} is not allowed. Run the inner command first and write its result out, or use "
        "single quotes if it is meant as text."
    ),
    "shell.expansion": (
        "{what} cannot be resolved before the command runs. Write the value out, or use single "
        "quotes if it is meant as text."
    ),
    "shell.assignment": "{what} is not allowed. Leave it out, or write the value where it is used.",
    "shell.background": "background jobs (&) are not allowed. Join commands with && or ;.",
    "shell.construct": (
        "{what} is not allowed. Use simple commands, `if` and `for`, joined by |, &&, || or ;."
    ),
    "shell.redirection": (
        "{what} is not allowed. Use < FILE, > FILE, >> FILE, 2> FILE, 2>&1, >&2 or /dev/null."
    ),
    "shell.glob": "a file name pattern {what}. Name the files, or quote it if it is meant as text.",
    "shell.cd": "cd {what}. Use `cd FOLDER && COMMAND`, or give paths from the working folder.",
    "shell.program": "the program {what} is not allowed. Use one of: {accepted}.",
    "shell.launcher": (
        "{what} can run any other program. Run that program directly, or ask the operator to "
        "lift shell.launcher."
    ),
    "shell.subcommand": "{program} is limited to subcommands that only read: {accepted}.",
    "shell.option": (
        "the option {what} is not allowed for {program}. These are, written in full: {accepted}."
    ),
    "shell.operand": "{program} may not be given {what}. {accepted}",
    "shell.script": "{what}",
    "shell.recursive_read": (
        "the search would read Mantlet's own files. Name the subfolders or files to search."
    ),
}
LIFTABLE = frozenset(
    {"shell.launcher", "shell.subcommand", "shell.option", "shell.script", "shell.recursive_read"}
)

_HARMLESS = re.compile(r"[\w./+\[-]{1,40}", re.ASCII)


def refusal(rule: str, what: str = "", detail: str = "", **facts: str) -> Refused:
    message = MESSAGES[rule].format(what=what, **facts)
    return Refused(rule, message, ascii(detail[:200]) if detail else "")


def shown(name: str) -> str:
    """A message repeats the caller's text only if that is a short, plain name."""
    return name if _HARMLESS.fullmatch(name) else "given"
