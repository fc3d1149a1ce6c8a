"""The `[limits]` table, and a tool's own `limits`."""

from mantlet.config.section import Count, Section


class Limits(Section, frozen=True, kw_only=True):
    message_bytes: Count = 16 * 1024 * 1024
    calls_per_minute: Count = 600
    identical_calls: Count = 30


class ToolLimits(Section, frozen=True, kw_only=True):
    calls_per_minute: Count | None = None
