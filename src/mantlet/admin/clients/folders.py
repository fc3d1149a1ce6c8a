"""Where an entry's paths lead, as its client would most likely read them."""

import os
import re

from mantlet.admin.clients.entries import Entry
from mantlet.config.expansion import absolute


def located(entry: Entry, path: str) -> str:
    folder = absolute(expanded(entry, entry.cwd or "."), entry.project or os.getcwd())
    return absolute(expanded(entry, path), folder)


def expanded(entry: Entry, text: str) -> str:
    """With the variables that stand for folders. Others stay, since they may hold secrets."""
    home, project = os.path.expanduser("~"), entry.project or os.getcwd()
    folders = {"HOME": home, "userHome": home, "workspaceFolder": project, "PWD": project}
    return re.sub(r"\$\{(?:env:)?(\w+)\}", lambda it: folders.get(it[1], it[0]), text)
