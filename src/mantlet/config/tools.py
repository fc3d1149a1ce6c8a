"""A server's `tools` tables. The keys of each guard are with the guard: see `guards.registry`."""

from mantlet.config.flow import Label
from mantlet.config.limits import ToolLimits
from mantlet.config.records import FilterSettings
from mantlet.config.sandbox import TierName
from mantlet.config.section import Section
from mantlet.guards.contract import Exposure, GuardSettings

Destructive = bool | dict[str, tuple[str | bool, ...]]


class PlainArgument(Section, frozen=True, kw_only=True):
    """An entry of a tool's `args` that names no guard."""

    restore: tuple[str, ...] = ()
    """The kinds of private data, such as `"email"`, whose tokens may be turned back into their
    values in this argument once a person approves. An entry with only this key needs no guard."""
    expose: Exposure | None = None
    """The type as which the policy reads this argument, in `context.args`. A call with a value of
    another type is refused. `"domains"` is the set of domains in one or more e-mail addresses."""

    @property
    def only_exposes(self) -> bool:
        """Whether it leaves the argument's guard and `restore` as they would be without it."""
        return self.expose is not None and not self.restore


class ToolSettings(Section, frozen=True, kw_only=True):
    """The guards, labels and limits of one tool."""

    labels: tuple[Label, ...] | None = None
    """What flow control should know about the tool: it returns `"untrusted"` content, returns
    `"private"` content, or sends data `"outward"`."""
    destinations: tuple[str, ...] | None = None
    """The names of the arguments that say where an outward tool sends, such as `["to", "cc"]`."""
    only_gets: bool | None = None
    """Set this to `true` if the tool does nothing but GET the URL in its one argument with the URL
    guard. Where hooks name conversations, the flow rule then lets it fetch a URL that came from the
    user's prompt or from a fetched page."""
    destructive: Destructive | None = None
    """Set this to `true` to hold each call until a person approves it. A table such as
    `{ method = ["delete"] }` holds only the calls in which an argument has one of those values, in
    any letter case. `false` lifts what a profile says."""
    limits: ToolLimits | None = None
    """This table limits each caller's use of this tool, beside the top-level `limits`. Under `"*"`
    it counts all of the server's tools together."""
    args: dict[str, GuardSettings | PlainArgument] = {}
    """Each entry guards the argument that it names. A name such as `"options.file"` reaches into an
    object, and a list is checked item by item. An argument with no entry gets no guard."""
    filter: FilterSettings | None = None
    """This table makes Mantlet take the records that the caller may not read out of the tool's
    result."""
    sandbox: TierName | None = None
    """The sandbox tier for this tool of the `code` server. The default is the server's tier."""
