"""The `[limits]` table, and a tool's own `limits`. Each limit is for one caller."""

from mantlet.config.section import Count, Section


class Limits(Section, frozen=True, kw_only=True):
    message_bytes: Count = 16 * 1024 * 1024
    calls_per_minute: Count = 600
    concurrent_calls: Count = 64
    """In one gateway process."""
    identical_calls: Count = 30
    """With the same tool, arguments and result, in a minute, and nothing new in between."""
    bytes_per_minute: Count | None = None
    """Of results."""


class ToolLimits(Section, frozen=True, kw_only=True):
    """These hold beside the caller's. Those of "*" are for all of a server's tools together."""

    calls_per_minute: Count | None = None
    concurrent_calls: Count | None = None
    identical_calls: Count | None = None
    """This one takes the place of the caller's, so it can be higher."""
    bytes_per_minute: Count | None = None
