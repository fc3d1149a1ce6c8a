"""The user's own config, as `init` first writes it. From then on the file is theirs."""

import os
from contextlib import suppress

from mantlet.admin.clients.reading import failure
from mantlet.config.hooks import user_config

TEMPLATE = """\
# Your settings for Mantlet. They hold for the servers and hooks that `mantlet init` set up,
# from their next call on. Commands and secrets stay in each client's own config.
#
# `mantlet allow ID` edits this file to let a refused call pass, and `mantlet doctor` says what is
# still open. To use an example below, take away the "#" at the start of its lines.

## Notify you of a withheld tool, and of a held call that your client cannot ask about.
desktop_notifications = true

## Record what would be refused, and let it through.
# mode = "report"

[dlp]
## Show the agent well-known test data, such as addresses at example.com and test cards.
allow_test_data = true
## Ask you, and do not just refuse, when the agent copies such a private value into a file or
## another tool that sends nothing out.
restore = ["email", "phone", "card", "iban", "ssn"]

## Where a call may send data without being held, after the agent has read untrusted content.
# [flow]
# trusted_destinations = ["example.com"]

## Files that a coding agent may read although they look like credentials.
# [hooks]
# readable = ["*/tests/certs/*"]

## For every server.
# [servers."*"]
# dlp = { email = "allow" }

## For one server, by the name that follows --name in its entry.
# [servers.notes]
# tools.read_note.labels = ["private"]
# tools.delete_note.destructive = true
"""


def is_missing() -> bool:
    return not os.path.lexists(user_config())


def is_untouched() -> bool:
    """Whether it holds just what `create` wrote. A link is the user's doing."""
    file, written = user_config(), TEMPLATE.encode()
    with suppress(OSError):
        if os.path.isfile(file) and not os.path.islink(file):
            with open(file, "rb") as stream:
                return stream.read(len(written) + 1) == written
    return False


def create() -> None:
    """Leaves a file that is there as it is."""
    file = user_config()
    try:
        os.makedirs(os.path.dirname(file), mode=0o700, exist_ok=True)
        with suppress(FileExistsError), open(file, "xb", opener=_for_owner) as stream:
            stream.write(TEMPLATE.encode())
    except OSError as error:
        problem = f"cannot be written: {error.strerror}. Until it is there, the defaults hold."
        raise failure(file, problem) from None


def remove() -> None:
    """Leaves a file that has been edited as it is."""
    file = user_config()
    try:
        if is_untouched():
            os.remove(file)
    except OSError as error:
        raise failure(file, f"cannot be removed: {error.strerror}. It does no harm.") from None
    with suppress(OSError):  # other files are in it
        os.rmdir(os.path.dirname(file))


def _for_owner(file: str, flags: int) -> int:
    return os.open(file, flags, 0o600)
