"""Typed settings, from a TOML file or from the command line.

Start reading at `settings.py`, the top of the file, and at `loading.py`. Each table has a module
named after it, in which the docstring beneath a field is what users read about that key.
"""

from mantlet.config.command import for_command, for_folder, for_url
from mantlet.config.loading import Config, load, state_location

__all__ = ["Config", "for_command", "for_folder", "for_url", "load", "state_location"]
