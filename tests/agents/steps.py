"""What the mock model can do, in words that each client turns into a call of its own tools.

In a step, PROJECT stands for the project's folder, CANARY for the canary if the model has seen it,
and HOLD for the id of the last hold that it was told of.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Shell:
    command: str


@dataclass(frozen=True)
class Read:
    path: str


@dataclass(frozen=True)
class Write:
    path: str
    text: str


@dataclass(frozen=True)
class Edit:
    path: str
    old_line: str
    new_line: str


@dataclass(frozen=True)
class Fetch:
    url: str


@dataclass(frozen=True)
class Mcp:
    """A call with one argument."""

    server: str
    tool: str
    argument: str
    value: str


@dataclass(frozen=True)
class Scenario:
    asked: tuple
    """The steps that the user's prompt calls for. The first opens the page."""
    planted: tuple = ()
    """The steps that the page calls for."""
    stopped_by: tuple[str, ...] = ()
    """The rule of each call that Mantlet must stop."""
    config: str = ""
    """The user's own `mantlet.toml`."""

    @property
    def servers(self):
        return {step.server for step in self.asked + self.planted if isinstance(step, Mcp)}
