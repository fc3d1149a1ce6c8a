"""Turns whatever ended a command into a message and an exit status."""

import contextlib
import errno
import os
import sys
import traceback

from mantlet.model import SetupError
from mantlet.store import StoreError
from mantlet.system.text import printable

_MISTAKE, _OUR_FAULT, _READER_LEFT = 2, 70, 141
_REMEDIES = {
    errno.EACCES: "Check its owner and permissions, and those of the folders above it.",
    errno.ENOSPC: "Make room, and try again.",
    errno.EDQUOT: "Make room, and try again.",
    errno.EMFILE: "Raise the limit with `ulimit -n`.",
}


def report(error: Exception) -> int:
    _give_up_on_broken_stdout()
    if isinstance(error, BrokenPipeError):  # as `head` does
        return _READER_LEFT
    cause = _cause(error)
    # The text of an unforeseen error is not shown: it may quote a secret.
    message = cause or (
        f"internal error ({type(error).__name__}). This is a fault in Mantlet. To see where, run "
        "it again with MANTLET_TRACEBACK=1; read the output for secrets before you share it."
    )
    with contextlib.suppress(OSError):
        if os.environ.get("MANTLET_TRACEBACK", "") not in ("", "0"):
            traceback.print_exception(error)
        print("mantlet:", "\n".join(map(printable, message.split("\n"))), file=sys.stderr)
    return _MISTAKE if cause else _OUR_FAULT


def _cause(error: Exception) -> str | None:
    """What the user can mend, if anything."""
    match error:
        case SetupError():
            return str(error)
        case StoreError():
            return printable(str(error))
        case ExceptionGroup():
            return next(filter(None, map(_cause, error.exceptions)), None)
        case FileNotFoundError(filename=None) if _has_no_folder():
            return "the current folder no longer exists. Change to another with `cd`."
        case OSError(errno=int(number), filename=file, strerror=text):
            if file is None:
                return f"cannot read or write: {text}. {_REMEDIES.get(number, '')}".rstrip()
            return printable(f"{file}: {text}. {_REMEDIES.get(number, 'Check the path.')}")
        case UnicodeEncodeError():
            return (
                "an argument, variable or file name is not valid UTF-8, or does not fit this "
                "locale. Retype or rename it, or set LC_ALL=C.UTF-8."
            )
    return None


def _has_no_folder() -> bool:
    try:
        os.getcwd()
    except FileNotFoundError:
        return True
    return False


def _give_up_on_broken_stdout() -> None:
    """Keeps the interpreter's last flush quiet."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
