"""Typed settings, from a TOML file or from the command line."""

from mantlet.config.command import for_command, for_folder, for_url
from mantlet.config.loading import Config, load, state_location

__all__ = ["Config", "for_command", "for_folder", "for_url", "load", "state_location"]
