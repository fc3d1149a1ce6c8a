"""The `[anomalies]` table."""

from mantlet.config.section import Section


class AnomalySettings(Section, frozen=True, kw_only=True):
    pass
