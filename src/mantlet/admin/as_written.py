"""What those who only look at the state need of a config: none of its variables or folders."""

import os

from mantlet.config import Config
from mantlet.config.decoding import decode
from mantlet.config.document import document
from mantlet.config.expansion import absolute
from mantlet.config.settings import Settings
from mantlet.controls.pins import Place, place_of


def settings_named(file: str | None) -> Settings:
    if file is None:
        return Settings()
    with document(os.path.expanduser(file)) as tables:
        return decode(tables, Settings)


def scope_named(file: str | None) -> Place | None:
    """Whose pins are meant, which the file's place decides. `None` is everyone's."""
    if file is None:
        return None
    path = absolute(os.path.expanduser(file), os.getcwd())
    return place_of(Config(settings=Settings(), file=path, state="", protected=()))
