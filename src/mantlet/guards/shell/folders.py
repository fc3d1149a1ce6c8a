"""Where a `cd` may lead, for the guard."""

import os
from itertools import takewhile

from mantlet.guards.shell.files import TouchedFiles


def enter(cwd: str, target: str, files: TouchedFiles) -> set[str]:
    """The shell removes `..` from the path as spelt, and lets the kernel try if that fails.

    Nothing is reported: being in a folder reads nothing, and to a policy a folder is all below it.
    """
    # Above a root, the result would depend on how the server spells that root.
    climb = takewhile("..".__eq__, os.path.normpath(target).split("/"))
    files.admit(cwd, "/".join(climb))
    spelt = os.path.normpath(os.path.join(cwd, target))
    real = files.admit(cwd, target)
    if spelt != real:
        files.admit(cwd, spelt)
    return {spelt, real}
