"""Typed settings, from a TOML file or from the command line."""

from mantlet.config.loading import Config, for_command, for_folder, load, state_location

__all__ = ["Config", "for_command", "for_folder", "load", "state_location"]
