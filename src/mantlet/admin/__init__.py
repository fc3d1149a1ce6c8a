"""The work behind the commands that a person runs. Each is named after its command."""
