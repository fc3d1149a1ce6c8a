"""The `[flow]` table."""

from mantlet.config.section import Section


class FlowSettings(Section, frozen=True, kw_only=True):
    trusted_destinations: tuple[str, ...] = ()


def check(flow: FlowSettings) -> None: ...
