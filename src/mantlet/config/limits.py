"""The `[limits]` table, and a tool's own `limits`. Each limit is for one caller."""

from enum import IntEnum

from mantlet.config.section import Count, Section


class Unset(IntEnum):
    """A default that can be told from the same number in a config."""

    CONCURRENT_CALLS = 64


class Limits(Section, frozen=True, kw_only=True):
    """The limits that hold over all servers."""

    message_bytes: Count = 16 * 1024 * 1024
    """The size of the largest message that Mantlet accepts, in bytes."""
    calls_per_minute: Count = 600
    """How many calls one caller may make in any 60 seconds."""
    concurrent_calls: Count = Unset.CONCURRENT_CALLS
    """How many calls one caller may have under way, in all processes that share the state. If the
    key is left out, each process counts by itself."""
    identical_calls: Count = 30
    """How many times in a minute one caller may repeat a call with the same tool, arguments and
    result, with nothing new in between. This stops an agent that is stuck in a loop."""
    bytes_per_minute: Count | None = None
    """How many bytes of results one caller may receive in any 60 seconds. By default there is no
    limit."""


class ToolLimits(Section, frozen=True, kw_only=True):
    """These hold beside the caller's. Those of "*" are for all of a server's tools together."""

    calls_per_minute: Count | None = None
    """How many calls one caller may make to this tool in any 60 seconds."""
    concurrent_calls: Count | None = None
    """How many calls to this tool one caller may have under way, in all processes that share the
    state."""
    identical_calls: Count | None = None
    """How many times in a minute one caller may repeat the same call to this tool. It replaces the
    top-level limit, so it can be higher."""
    bytes_per_minute: Count | None = None
    """How many bytes of results one caller may receive from this tool in any 60 seconds."""
